"""Why a pod waits when the cause is not a lack of cards: a gate, a queue, or a preemption under way."""

from collections.abc import Iterable

from cardshare.books.books import Books
from cardshare.books.cards import CardState
from cardshare.books.records import BasePod, Pod
from cardshare.books.usage import CardUsage, NodeUsage
from cardshare.k8s.objects import quote
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.planner import Restraint, why_not_evicting
from cardshare.scheduling.verdicts import fitting_cards
from cardshare.share.names import QUEUE_LABEL

RESERVING = "it fits a free card, which must first be reserved from NVIDIA's device plugin"
_QUEUE_GATES = "kueue.x-k8s.io/"
_RESTRAINTS = {
    Restraint.SETTING_OFF: "the setting preemption is off",
    Restraint.POLICY_NEVER: "its preemptionPolicy is Never",
    Restraint.BUDGET: "a PodDisruptionBudget does not allow it",
    Restraint.UNSURE: "its pod affinity, spread constraints or claims might still keep it waiting",
}


def gate_cause(pod: Pod) -> str | None:
    """Return why the scheduler does not yet try the pod, or None if it does."""
    if any(gate.startswith(_QUEUE_GATES) for gate in pod.spec.gates):
        return queue_cause(pod.labels.get(QUEUE_LABEL))
    return f"it waits behind the scheduling gate {quote(pod.spec.gates[0])}" if pod.spec.gates else None


def queue_cause(queue: str | None) -> str:
    name = f" {quote(queue)}" if queue else ""
    return f"it waits for its queue{name} to admit it, and books nothing until then"


def needs_reservation(demand: Demand, nodes: Iterable[NodeUsage]) -> bool:
    """Return whether the pod, which fits these nodes, fits none of them with reserved cards alone."""

    def is_ours(card: CardUsage) -> bool:
        holder = card.host.node.tenure_of(card.card)
        return holder is None or holder.state is CardState.SHARED

    return not demand.pod.whole and all(
        sum(map(is_ours, fitting_cards(demand, node))) < demand.share.count for node in nodes
    )


def restraint_on(books: Books, pod: Pod, victims: Iterable[BasePod]) -> str | None:
    """Return why the pods that this one waits for are left to end by themselves, or None if they are not."""
    restraint = why_not_evicting(books, pod, victims)
    return _RESTRAINTS[restraint] if restraint else None


def preemption_cause(books: Books, pod: Pod) -> str | None:
    if not (victims := books.victims_of(pod.uid)):
        return None
    node = books.holds[pod.uid].allocation.node
    cause = f"room is held for it on {node}, where it waits for {len(victims)} pod(s) to end"
    reason = restraint_on(books, pod, victims)
    return f"{cause}; it evicts none, because {reason}" if reason else cause
