"""Applies a remedy to a snapshot of the books, and finds out whether the pod would then run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

from cardshare.books.allocation import Allocation
from cardshare.books.books import Books
from cardshare.books.cards import CardState
from cardshare.books.quotas import Quota, Spent
from cardshare.books.records import BasePod, OtherPod, Pod
from cardshare.books.resources import Resources
from cardshare.books.snapshot import Snapshot
from cardshare.books.usage import CardUsage
from cardshare.explain.quotas import excess, existing, lifted, requested
from cardshare.explain.trial import Trial
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.planner import plan
from cardshare.share.model import Share

# So many of the waiting pods of higher priority are given the first try at the room that a remedy frees.
_MOST_AHEAD = 16
_ANY_NODE = {"tolerations": [{"operator": "Exists"}]}


@dataclass(frozen=True, slots=True)
class Remedy:
    """Some changes that belong together, and what comes of them.

    The pod asks for another `share`, these `quotas` replace those of their names, the pods in `ends` go for
    good, and those in `moves` are made again. A `bar` is what keeps the pod off a node, and is set aside.
    The pod then gets `allocation`, once its `victims` have gone.
    """

    share: Share | None = None
    quotas: tuple[Quota, ...] = ()
    ends: tuple[BasePod, ...] = ()
    moves: tuple[Pod, ...] = ()
    bar: str | None = None
    allocation: Allocation = Allocation("", ())  # noqa: RUF009 - it is immutable
    victims: tuple[BasePod, ...] = ()


class Rehearsal:
    """Tries remedies for a pod that asks for room. A pod that `is_new` must also get past the API server.

    `present_plan` is the planner's with no remedy, and `ahead` are the waiting pods of higher priority.
    """

    def __init__(self, books: Books, pod: Pod, *, is_new: bool = False) -> None:
        self.books = books
        self.pod = pod
        self.demand = Demand(books, pod)
        self.quotas = [left.quota for left in self.demand.quotas]
        self.is_new = is_new
        waiting = (*books.waiting.values(), *books.waiting_whole.values())
        ahead = (
            each
            for each in waiting
            if each.priority > pod.priority and each.spec.plain and not each.spec.gates
        )
        self.ahead = sorted(ahead, key=lambda each: each.queue_order)
        self.present_plan = plan(books, pod)

    def run(self, remedy: Remedy, node: str | None = None) -> Remedy | None:
        """Return the remedy with what comes of it, or None if the pod would still wait."""
        trial, pod = self.trial(remedy, node), self.pod_with(remedy)
        if (found := trial.plan(pod, preempt=True)) is None:
            return None
        if node is None:
            return self.run(remedy, found.allocation.node)
        if remedy.moves and not all(
            trial.start(each, preempt=True) for each in (pod, *self._successors(remedy))
        ):
            return None
        if any(self._refused(remedy, quota) != Spent() for quota in trial.snapshot.quotas(pod.namespace)):
            return None
        return replace(
            remedy,
            allocation=found.allocation,
            victims=tuple(trial.victims) if remedy.moves else found.victims,
        )

    def trial(self, remedy: Remedy, node: str | None) -> Trial:
        """Apply the remedy. On a given node, the pods that are ahead of this one then take what they can."""
        demand, replicas = self.demand, None
        if remedy.share and demand.plan and demand.starts_group:
            # The first of a group needs room for all its replicas, changed alike.
            replicas = replace(demand.plan, share=remedy.share._replace(group=demand.plan.share.group))
        members = demand.group.members if demand.group and remedy.moves else ()
        bound = (pod for pod in (*remedy.ends, *members) if self.books.bound_pod(pod.uid))
        trial = Trial(Snapshot(self.books, bound, replicas, remedy.quotas), node=node)
        for whole in remedy.ends:
            if isinstance(whole, OtherPod) and whole.gpus and (usage := trial.snapshot.node(whole.node)):
                freed = [uuid for uuid, it in (usage.node.tenures or {}).items() if it.pod == whole.full_name]
                trial.snapshot.put_node(usage.node.with_cards(freed, CardState.FREE))
        hopeless, ended = set[object](), {pod.uid for pod in remedy.ends}
        hopeful = (pod for pod in self.ahead if pod.uid not in ended and _kind(pod) not in hopeless)
        for pod in islice(hopeful, _MOST_AHEAD if node else 0):
            if not trial.start(pod, preempt=True):
                hopeless.add(_kind(pod))
        return trial

    def pod_with(self, remedy: Remedy) -> Pod:
        pod = replace(self.pod, share=remedy.share) if remedy.share else self.pod
        return pod.with_spec(selection=_ANY_NODE) if remedy.bar else pod

    def lacking(self, remedy: Remedy) -> dict[Quota, Spent]:
        """Return by how much each quota is too small for a remedy that has run, and for the whole group."""
        trial = self.trial(replace(remedy, quotas=tuple(map(lifted, self.quotas))), remedy.allocation.node)
        demand, cards = Demand(trial.snapshot, self.pod), trial.snapshot.cards_of(remedy.allocation)
        rest = self._rest_of_the_group(demand, remedy, cards)
        found = {quota: self.lacking_on(demand, cards, quota, remedy, rest) for quota in self.quotas}
        return {quota: lacks for quota, lacks in found.items() if lacks != Spent()}

    def lacking_on(
        self, unlimited: Demand, cards: Sequence[CardUsage], quota: Quota, remedy: Remedy, more: Spent
    ) -> Spent:
        """Return by how much the pod would pass the quota on these cards, given its demand with no limit."""
        left = next(left for left in unlimited.quotas if left.quota.name == quota.name)
        used = left.quota.hard - left.left
        share, has = unlimited.share, self.pod.allocation
        each = Spent(
            max((unlimited.charge(card, quota) for card in cards), default=0),
            max((unlimited.room(card).time for card in cards), default=0),
            share.fraction - (has.granted(self.pod.stated).fraction if has else 0),
        )
        wanted = sum([each] * share.count, more)
        ours, theirs = excess(used, wanted, quota), self._refused(remedy, quota)
        return Spent(*map(max, ours, theirs))

    def _refused(self, remedy: Remedy, quota: Quota) -> Spent:
        """Return by how much the pods that must be created would pass the quota, as the API server counts."""
        if self.pod.allocation or not (self.is_new or remedy.share or remedy.moves):
            return Spent()
        gone = {self.pod.uid, *(pod.uid for pod in (*remedy.ends, *remedy.moves))}
        staying = (pod for pod in existing(self.books, self.pod.namespace) if pod.uid not in gone)
        created = [self.pod_with(remedy), *self._successors(remedy)]
        return excess(requested(staying, quota), requested(created, quota), quota)

    def _successors(self, remedy: Remedy) -> list[Pod]:
        """A bound pod's record has no node selection, so each is given that of the pod that waits."""
        successors = []
        for pod in remedy.moves:
            replicas = self.demand.group.plan_for(pod.name) if self.demand.group else None
            share = replicas.share._replace(group=pod.share.group) if replicas else pod.stated
            fresh = replace(pod, uid=f"after {pod.uid}", allocation=None, first_share=None, wanted=None)
            successors.append(replace(fresh, share=share).with_spec(selection=self.pod.spec.selection))
        return successors

    def _rest_of_the_group(self, demand: Demand, remedy: Remedy, cards: Sequence[CardUsage]) -> Spent:
        if (group := demand.group) is None:
            return Spent()
        room = Resources.total(pod.total for pod in remedy.moves if not group.plan_for(pod.name))
        for card in cards:
            room += group.missing_on(card.card, card.pods) - (
                demand.room(card) if demand.plan else Resources()
            )
        own = Resources.total(map(demand.room, cards)).memory_mib
        return Spent(
            room.memory_mib,
            room.time,
            -(-demand.share.fraction * len(cards) * room.memory_mib // max(own, 1)),
        )


def _kind(pod: Pod) -> object:
    return pod.namespace, pod.priority, pod.share, pod.host, pod.controller or pod.uid
