"""Why a pod waits, or where it runs, as plain data: the part of `why` that follows from the books."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from cardshare.books.allocation import Allocation, CardRef
from cardshare.books.books import Books
from cardshare.books.cards import CardState
from cardshare.books.records import BasePod, Pod, ResizeReason
from cardshare.books.reports import NO_REPORT
from cardshare.books.usage import CardUsage, NodeUsage
from cardshare.explain.causes import Cause, causes, each_card, usable_cards
from cardshare.explain.changes import change_of
from cardshare.explain.edits import changed_annotations
from cardshare.explain.likeness import for_like_cards
from cardshare.explain.quotas import quota_entry
from cardshare.explain.rehearsal import Rehearsal
from cardshare.explain.remedies import Adviser
from cardshare.explain.reports import (
    Anchor,
    CardPlace,
    PodAnswer,
    Preempting,
    RejectedCard,
    Resizing,
    RuledOut,
    Waiting,
)
from cardshare.explain.status import card_entry, pod_entry
from cardshare.explain.waiting import gate_cause, needs_reservation, restraint_on
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.filters import Rejection, rejections
from cardshare.scheduling.planner import Plan
from cardshare.scheduling.resize import judge_resize

_UNTRIED = ("group_elsewhere", "unknown_plan")


def explain_booked(
    books: Books, pod: Pod, allocation: Allocation, *, own_pods_first: bool = False
) -> PodAnswer:
    """Return the pod's cards, each with its neighbours."""
    cards = [card_entry(card) for card in books.cards_of(allocation)]
    for entry in cards:
        entry["pods"] = [p for p in entry["pods"] if (p["namespace"], p["name"]) != (pod.namespace, pod.name)]
    return {
        "node": allocation.node,
        "uuid": ",".join(allocation.uuids),
        "card": next(iter(cards), None),
        "cards": cards,
        "resize": _resizing(books, pod, own_pods_first),
    }


def explain_waiting(books: Books, pod: Pod, *, own_pods_first: bool = False, is_new: bool = False) -> Waiting:
    """Return what rules out each card, and what to change, for a pod that asks for room.

    That is a waiting share, a waiting whole-card pod or a running pod's growth. One that `is_new` does not
    exist yet.
    """
    rehearsal = Rehearsal(books, pod, is_new=is_new)
    demand, (nodes, barred) = rehearsal.demand, _nodes_by_bar(books, pod)
    fitting = [card for node in nodes for card in usable_cards(demand, node)]
    adviser = Adviser(rehearsal, nodes)
    preempting = None if is_new else _preempting(books, pod, rehearsal.present_plan)
    remedies = []
    if not (preempting and preempting["victims"] and not preempting["notEvicting"]):
        remedies = [
            *adviser.remedies(own_pods_first=own_pods_first),
            *adviser.openings({} if fitting else barred),
        ]
    reasons = {card.ref: found for card, found in for_like_cards(demand, nodes, partial(_reasons, demand))}
    relevant = (cause for cause in causes(demand, nodes) if not (demand.resizes and cause.reason in _UNTRIED))
    return {
        "anchor": _anchor(demand),
        "blocked": gate_cause(pod),
        "preempting": preempting,
        "fits": [CardPlace(node=card.ref.node, card=card.card.index) for card in fitting],
        "reserving": bool(fitting) and needs_reservation(demand, nodes),
        "ruledOut": [
            *(_ruled_out(demand, cause, reasons) for cause in relevant),
            *(_on_barred_nodes(bar, usages) for bar, usages in barred.items()),
        ],
        "quotas": [quota_entry(books, quota) for quota in adviser.binding],
        "podsAhead": len(rehearsal.ahead),
        "changes": [change_of(books, pod, each, frees_quota=bool(adviser.binding)) for each in remedies],
    }


def _resizing(books: Books, pod: Pod, own_pods_first: bool) -> Resizing | None:
    verdict, asking = judge_resize(books, pod), pod.asking()
    if verdict.reason is None:
        return None
    is_refused = asking is not None and verdict.reason is not ResizeReason.IN_PROGRESS
    return {
        "reason": verdict.reason.value,
        "message": verdict.message,
        "wanted": pod_entry(_as_unbooked(asking or pod)),
        "takeBack": changed_annotations(asking, pod.share) if asking and is_refused else {},
        "waiting": explain_waiting(books, asking, own_pods_first=own_pods_first)
        if asking and verdict.rejections
        else None,
    }


def _as_unbooked(pod: Pod) -> Pod:
    return replace(pod, allocation=None, report=NO_REPORT, resize_pending=None)


def _nodes_by_bar(books: Books, pod: Pod) -> tuple[list[NodeUsage], dict[str, list[NodeUsage]]]:
    """Return the nodes that the pod may use, and the others by what bars them. A bound pod has one."""
    if pod.allocation:
        return list(books.nodes([pod.node])), {}
    tolerations = {"tolerations": pod.spec.selection.get("tolerations")}
    by_bar: dict[str, list[NodeUsage]] = {}
    for usage in sorted(books.nodes(), key=lambda usage: usage.node.name):
        if usage.cards:
            bars = (
                usage.node.constraints.unselected(pod.spec.selection),
                usage.node.constraints.barred(tolerations),
            )
            by_bar.setdefault(" and ".join(filter(None, bars)), []).append(usage)
    return by_bar.pop("", []), by_bar


def _anchor(demand: Demand) -> Anchor | None:
    if demand.group is None or demand.anchor is None:
        return None
    return {
        "node": demand.anchor.node,
        "uuid": ",".join(demand.anchor.uuids),
        "pods": _names(demand.group.anchors),
    }


def _preempting(books: Books, pod: Pod, found: Plan | None) -> Preempting | None:
    """Return the plan that is under way, or else the one that the extender's planner would make."""
    if hold := books.holds.get(pod.uid):
        allocation, victims = hold.allocation, books.victims_of(pod.uid)
    elif not pod.spec.gates and found and (found.to_evict or found.to_release):
        allocation, victims = found.allocation, list(found.victims)
    else:
        return None
    return {
        "node": allocation.node,
        "uuid": ",".join(allocation.uuids),
        "victims": _names(victims),
        "notEvicting": restraint_on(books, pod, victims),
    }


def _reasons(demand: Demand, card: CardUsage) -> list[str]:
    return [] if demand.pod.whole else [rejection.reason for rejection in rejections(demand, card)]


def _ruled_out(demand: Demand, cause: Cause, reasons: Mapping[CardRef, list[str]]) -> RuledOut:
    cards = [_rejected(demand, card, main, reasons[card.ref]) for card, main in cause.cards]
    cards.sort(key=lambda entry: (-entry["availableMemoryMiB"], -entry["availableTimeMilli"]))
    return {"reason": cause.reason, "message": str(cause), "cards": cards}


def _rejected(demand: Demand, card: CardUsage, main: Rejection, reasons: list[str]) -> RejectedCard:
    available, untried = demand.available(card), main.reason in _UNTRIED
    short_of_host = any(demand.pod.host) and not card.host.left_for(demand.pod).covers(demand.pod.host)
    tenure = card.host.node.tenure_of(card.card)
    whole = [tenure.pod] if tenure and tenure.pod and tenure.state is CardState.WHOLE else []
    return {
        "node": card.ref.node,
        "card": card.card.index,
        "reasons": [main.reason]
        if untried
        else [*(reasons or [main.reason]), *["node_cpu_or_memory"] * short_of_host],
        "availableMemoryMiB": available.memory_mib,
        "availableTimeMilli": available.time,
        "heldFor": ["/".join(hold.group) for hold in card.holds if hold.group],
        "heldForPods": _names(hold.pod for hold in demand.holds_against(card) if not hold.group),
        "exclusions": sorted({pod.share.exclusion for pod in card.pods if pod.share.exclusion}),
        "pods": [] if untried else _names(pod for pod in main.pods if pod.uid != demand.pod.uid) or whole,
    }


def _on_barred_nodes(bar: str, nodes: Sequence[NodeUsage]) -> RuledOut:
    cards: list[RejectedCard] = [
        {"node": card.ref.node, "card": card.card.index} for node in nodes for card in node.cards
    ]
    return {"reason": "node", "message": f"{each_card(len(cards))} is on a node that {bar}", "cards": cards}


def _names(pods: Iterable[BasePod]) -> list[str]:
    return sorted(pod.full_name for pod in pods)
