"""The books as plain data: what `status -o json` prints, and what its text is drawn from."""

from collections.abc import Collection, Iterable, Sequence

import orjson

from cardshare.admission.quotas import quota_warnings
from cardshare.books.books import Books
from cardshare.books.cards import Card, CardState, Tenure
from cardshare.books.quotas import scopes_of
from cardshare.books.records import Pod, named
from cardshare.books.resources import Resources
from cardshare.books.usage import CardUsage, Hold, NodeUsage
from cardshare.explain.causes import cause_among, has_room
from cardshare.explain.likeness import like_cards
from cardshare.explain.quotas import quota_entry
from cardshare.explain.reports import (
    VERSION,
    Amounts,
    CardEntry,
    HoldEntry,
    HolderEntry,
    LargestFit,
    ModelFit,
    NodeEntry,
    PlacedPod,
    PodEntry,
    Position,
    Room,
    Status,
    Totals,
    WaitingPod,
)
from cardshare.explain.waiting import RESERVING, gate_cause, needs_reservation, preemption_cause
from cardshare.k8s.objects import Json, quote
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.filters import fits
from cardshare.share.model import Share


def report(books: Books, namespace: str | None = None, node_names: Collection[str] = ()) -> Status:
    """Report the named nodes, or all. A `namespace` narrows the pods listed, and the amounts count all."""
    nodes = sorted(books.nodes(), key=lambda usage: usage.node.name)
    shown = [usage for usage in nodes if not node_names or usage.node.name in node_names]
    offers = _offers(books, shown)
    return {
        "version": VERSION,
        **_totals([card for usage in shown for card in usage.cards], open_cards(shown)),
        "largestFit": _largest_fit(offers),
        "largestFitByModel": _largest_by_model(books, offers, namespace),
        "nodes": [_node(usage, namespace) for usage in shown],
        "waiting": _waiting(books, nodes, namespace),
    }


def position(books: Books, namespace: str, quotas: Iterable[Json]) -> Position:
    """Report what a namespace has and could have. `quotas` are its ResourceQuotas, as they are written."""
    nodes = list(books.nodes())
    booked = books.pods_in(namespace)
    # A node's usage has each pod with the idleness that can be trusted.
    trusted = {pod.uid: pod for usage in books.nodes({pod.node for pod in booked}) for pod in usage.pods}
    return {
        "version": VERSION,
        "namespace": namespace,
        "pods": [_placed(books, trusted.get(pod.uid, pod)) for pod in sorted(booked, key=lambda p: p.name)],
        "waiting": _waiting(books, nodes, namespace),
        "largestFitByModel": _largest_by_model(books, _offers(books, nodes), namespace),
        "quotas": [
            quota_entry(books, each) for each in sorted(books.quotas(namespace), key=lambda q: q.name)
        ],
        "quotaWarnings": [
            f"the ResourceQuota {quote(obj['metadata']['name'])}: {problem}"
            for obj in quotas
            for problem in quota_warnings(
                {**obj, "apiVersion": "v1", "kind": "ResourceQuota"}, books.settings
            )
        ],
    }


def pod_entry(pod: Pod, card: Card | None = None) -> PodEntry:
    """Describe a pod, with what it has of `card` or else of its first card."""
    share, given = pod.share, pod.given(card) if card else next(iter(pod.cards), None)
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "memoryMiB": given.memory_mib if given else share.memory_mib,
        "timeMilli": given.request if given else share.request,
        "timeLimitMilli": share.limit,
        "memoryPercent": share.fraction / 10 or None,
        "memoryLimitMiB": (given.memory_limit_mib if given else share.memory_limit_mib) or None,
        "memoryLimitPercent": share.fraction_limit / 10 or None,
        "borrowedMiB": pod.borrowed_on(given.uuid) if given else 0,
        "idleSince": pod.idle_since or None,
        "resizePending": pod.resize_pending[0] if pod.resize_pending else None,
        "count": share.count,
        "whole": pod.whole,
        "models": list(share.models),
        "uuids": list(share.uuids),
        "paced": share.paced,
        "priority": pod.priority,
        "group": share.group,
        "affinity": share.affinity,
        "antiAffinity": share.anti_affinity,
        "exclusion": share.exclusion,
        "terminating": pod.terminating,
    }


def card_entry(usage: CardUsage, namespace: str | None = None) -> CardEntry:
    card, holder = usage.card, usage.host.node.tenure_of(usage.card)
    totals = _totals([usage], [usage] if card.state is CardState.SHARED else [])
    return {
        "index": card.index,
        "uuid": card.uuid,
        "model": card.model,
        "fault": str(usage.fault) if usage.fault else None,
        "holder": _holder(holder, namespace) if holder else None,
        "memoryMiB": totals["memoryMiB"],
        "timeMilli": totals["timeMilli"],
        "headroomMiB": usage.headroom_mib,
        "borrowedMiB": usage.borrowed_mib,
        "untracedMiB": card.untraced_mib,
        "podCount": len(usage.pods),
        "pods": [pod_entry(pod, card) for pod in usage.pods if namespace in (None, pod.namespace)],
        "holds": [_hold(hold) for hold in usage.holds if namespace in (None, hold.pod.namespace)],
    }


def open_cards(nodes: Sequence[NodeUsage]) -> list[CardUsage]:
    """Return the cards that take new pods. Only their room counts as free in a sum."""
    return [card for usage in nodes if not usage.node.closed for card in usage.cards if card.open]


def _placed(books: Books, pod: Pod) -> PlacedPod:
    cards = books.cards_of(pod.allocation) if pod.allocation else []
    return {
        **pod_entry(pod),
        "node": pod.node,
        "cards": [usage.card.index for usage in cards],
        "model": cards[0].card.model if cards else None,
        "fault": next((str(usage.fault) for usage in cards if usage.fault), None),
    }


def _holder(holder: Tenure, namespace: str | None) -> HolderEntry:
    visible = namespace is None or (holder.pod or "").startswith(f"{namespace}/")
    return {"state": holder.state.value, "pod": holder.pod if visible else None}


def _hold(hold: Hold) -> HoldEntry:
    return {
        "namespace": hold.pod.namespace,
        "group": hold.group.name if hold.group else None,
        "pod": None if hold.group else hold.pod.name,
        "priority": hold.priority,
        **_room(hold.room),
    }


def _node(usage: NodeUsage, namespace: str | None) -> NodeEntry:
    return {
        "name": usage.node.name,
        "closed": usage.node.closed,
        **_totals(usage.cards, open_cards([usage])),
        "cards": [card_entry(card, namespace) for card in usage.cards],
    }


def _totals(cards: Sequence[CardUsage], usable: Sequence[CardUsage]) -> Totals:
    size = Resources.total(card.size for card in cards)
    booked = Resources.total(card.booked for card in cards)
    held = Resources.total(card.held for card in cards)
    free = Resources.total(card.free for card in usable)
    return {
        "memoryMiB": Amounts(
            total=size.memory_mib, booked=booked.memory_mib, held=held.memory_mib, free=free.memory_mib
        ),
        "timeMilli": Amounts(total=size.time, booked=booked.time, held=held.time, free=free.time),
    }


def _room(room: Resources) -> Room:
    return {"memoryMiB": room.memory_mib, "timeMilli": room.time}


def _offers(books: Books, nodes: list[NodeUsage]) -> list[tuple[Resources, CardUsage]]:
    """Return, for one of each set of like cards, the most that a share with no tag or group could have."""
    unit = books.settings.memory_unit_mib
    least, timed = (Demand(books, Pod(*named("", "", ""), Share(unit, request))) for request in (0, 1))

    def offer(card: CardUsage) -> Resources:
        if card.host.node.closed or not fits(least, card):
            return Resources()
        return Resources(card.free.memory_mib // unit * unit, card.free.time if fits(timed, card) else 0)

    kinds = (
        like_cards(least, (n for n in nodes if bool(n.node.closed) == closed)) for closed in (False, True)
    )
    return [(offer(card), card) for cards in kinds for card, _ in cards]


def _largest_fit(offers: list[tuple[Resources, CardUsage]]) -> list[LargestFit]:
    """Return the share that has the most memory and, if it is another, the one that has the most time."""
    cards = {room: card for room, card in reversed(offers) if room.memory_mib}
    if not cards:
        return []
    most_memory = max(cards, key=lambda room: (room.memory_mib, room.time))
    most_time = max(cards, key=lambda room: (room.time, room.memory_mib))
    return [
        {**_room(room), "node": cards[room].ref.node, "card": cards[room].card.index}
        for room in dict.fromkeys((most_memory, most_time))
    ]


def _largest_by_model(
    books: Books, offers: list[tuple[Resources, CardUsage]], namespace: str | None
) -> list[ModelFit]:
    """The quotas counted are those of a pod that has no PriorityClass, and asks for nothing else."""
    scopes = scopes_of({}, best_effort=True)
    quotas = (quota_entry(books, q) for q in books.quotas(namespace or "") if q.applies_to(scopes))
    left = min((quota["memoryMiB"]["left"] for quota in quotas if quota["memoryMiB"]), default=None)
    ascending = sorted(offers, key=lambda offer: (offer[0].memory_mib, offer[0].time))
    largest = {card.card.model: room if room.memory_mib else Resources() for room, card in ascending}
    return [{**_room(largest[model]), "model": model, "quotaMiB": left} for model in sorted(largest)]


def _waiting(books: Books, nodes: list[NodeUsage], namespace: str | None) -> list[WaitingPod]:
    """List the oldest first. Replicas wait for the same reason, so each demand is tried on the cards once."""
    known: dict[object, str | None] = {}
    entries: list[WaitingPod] = []
    for pod in sorted([*books.waiting.values(), *books.waiting_whole.values()], key=lambda pod: pod.age):
        if namespace in (None, pod.namespace):
            cause = gate_cause(pod) or preemption_cause(books, pod)
            if not cause:
                demand = Demand(books, pod)
                alike = (demand.shape, pod.whole, pod.priority, orjson.dumps(pod.spec.selection))
                if alike not in known:
                    known[alike] = _card_cause(demand, nodes)
                cause = known[alike]
            entries.append({**pod_entry(pod), "created": pod.created, "cause": cause})
    return entries


def _card_cause(demand: Demand, nodes: list[NodeUsage]) -> str | None:
    """Return why the pod fits none of the nodes that it may use, or None if it fits one."""
    selection = demand.pod.spec.selection
    if fitting := [n for n in nodes if has_room(demand, n) and not n.node.constraints.barred(selection)]:
        return RESERVING if needs_reservation(demand, fitting) else None
    return cause_among(demand, nodes)
