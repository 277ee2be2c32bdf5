"""What is booked, held and free on each card of a node."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import field, replace
from functools import lru_cache, reduce, wraps
from typing import Any, NamedTuple

from cardshare.books.allocation import Allocation, CardRef
from cardshare.books.cards import Card, CardState
from cardshare.books.faults import Fault
from cardshare.books.groups import Group
from cardshare.books.records import GroupKey, Node, OtherPod, Pod, Role, requested_by, surplus
from cardshare.books.resources import Resources, T, immutable
from cardshare.k8s.host import HostResources
from cardshare.share.model import WHOLE_CARD


@immutable
class Hold:
    """Room kept for the missing members of `group` or, with no group, for the waiting `pod`.

    For a group, `pod` is one of its members. The room is less than is needed when no more is left.
    `headroom_mib` is the largest headroom among the pods to come.
    """

    pod: Pod
    room: Resources
    priority: int
    group: GroupKey | None = None
    headroom_mib: int = 0


class GroupHold(NamedTuple):
    """A group that holds room on a node, and the most that its quota lets it hold on each card."""

    group: Group
    limit: Resources | None = None


class Host(NamedTuple):
    """What is true of a whole node. `free` is the CPU and memory that no pod has requested.

    `waiting` are the pods with a hold on the node, each with the allocation that is held for it.
    Where a pod has shrunk, `unrequested` is what the kubelet has left of each extended resource.
    """

    node: Node
    free: HostResources
    others: tuple[OtherPod, ...] = ()
    waiting: tuple[tuple[Pod, Allocation], ...] = ()
    unrequested: tuple[tuple[str, int], ...] = ()

    def ahead_of(self, pod: Pod) -> list[Pod]:
        """Return the waiting pods whose CPU and memory this one must leave. Among equal holds, age wins."""
        holds = any(other.uid == pod.uid for other, _ in self.waiting)
        return [
            other
            for other, _ in self.waiting
            if other.priority > pod.priority
            or (other.priority == pod.priority and (not holds or other.age < pod.age))
        ]

    def left_for(self, pod: Pod) -> HostResources:
        """Return the CPU and memory that is neither requested nor held against this pod."""
        return reduce(HostResources.minus, (other.host for other in self.ahead_of(pod)), self.free)


@immutable
class CardUsage:
    """One card. `headroom_mib` is the largest among its pods, and `free` is for a new pod with no more.

    Booked, untraced, held, that headroom and free add up to its size, unless it has shrunk under its pods.
    """

    ref: CardRef
    card: Card
    host: Host
    fault: Fault | None
    pods: tuple[Pod, ...]
    booked: Resources
    holds: tuple[Hold, ...]
    free: Resources
    unbooked: Resources
    headroom_mib: int
    borrowed_mib: int

    @property
    def open(self) -> bool:
        """Return whether the card takes new shares."""
        return self.card.state is CardState.SHARED and not self.fault

    @property
    def size(self) -> Resources:
        return Resources(self.card.memory_mib, WHOLE_CARD)

    @property
    def held(self) -> Resources:
        return Resources.total(hold.room for hold in self.holds)


@immutable
class NodeUsage:
    """A node's cards at one moment. It never changes; the books make a new one.

    `strays` are booked on the node, but do not name its cards: their annotation is damaged, or a card is no
    longer listed. Any card might be theirs, so they count on every one. `most_unbooked` may take its memory
    from one card and its time from another. `memo` keeps answers that depend on nothing but this usage.
    """

    host: Host
    cards: tuple[CardUsage, ...]
    pods: tuple[Pod, ...]
    strays: tuple[Pod, ...]
    most_unbooked: Resources
    has_holds: bool
    has_loans: bool
    memo: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def node(self) -> Node:
        return self.host.node

    def card(self, uuid: str) -> CardUsage | None:
        return next((card for card in self.cards if card.ref.card == uuid), None)


def memoized(compute: Callable[[NodeUsage], T]) -> Callable[[NodeUsage], T]:
    """Make a function of a node's usage keep its answer in that usage's `memo`."""

    @wraps(compute)
    def known(usage: NodeUsage) -> T:
        answer: T | None = usage.memo.get(compute)
        if answer is None:
            answer = usage.memo[compute] = compute(usage)
        return answer

    return known


def node_usage(
    node: Node,
    pods: Iterable[Pod],
    others: Iterable[OtherPod],
    groups: Iterable[GroupHold],
    waiting: Iterable[tuple[Pod, Allocation]],
) -> NodeUsage:
    """Add up a node from its share pods, its other pods, and the groups and pods that hold room on it."""
    pods, others = sorted(pods, key=lambda pod: pod.age), sorted(others, key=lambda pod: pod.age)
    free = node.host
    for any_pod in (*pods, *others):
        free = free.minus(any_pod.host)
    if not node.ready or any(other.role is Role.UNREADY_AGENT for other in others):
        pods = list(map(_as_busy, pods))
    in_order = tuple(sorted(waiting, key=lambda pair: pair[0].age))
    host = Host(node, free, tuple(others), in_order, _unrequested(node, pods))

    on_card, strays = _pods_by_card(node, pods)
    by_age = sorted(groups, key=lambda held: held.group.age)
    cards = tuple(_card_usage(card, host, on_card[card.uuid], by_age) for card in node.cards)
    unbooked = [card.unbooked for card in cards if card.open]
    most = _shared_resources(
        max((room.memory_mib for room in unbooked), default=0),
        max((room.time for room in unbooked), default=0),
    )
    has_holds = bool(in_order) or any(card.holds for card in cards)
    return NodeUsage(host, cards, tuple(pods), strays, most, has_holds, any(c.borrowed_mib for c in cards))


def emptied(node: Node) -> NodeUsage:
    """Return the node as it would be with no pod, no fault, and every card open to shares."""
    cards = tuple(replace(card.shared(), fault=None) for card in node.cards)
    return node_usage(replace(node, cards=cards, fault=None), (), (), (), ())


def _pods_by_card(node: Node, pods: Iterable[Pod]) -> tuple[dict[str, list[Pod]], tuple[Pod, ...]]:
    """Return the pods that count on each card of the node, and the strays among them."""
    on_card: dict[str, list[Pod]] = {card.uuid: [] for card in node.cards}
    strays = []
    for pod in pods:
        uuids = set(pod.allocation.uuids if pod.allocation else ())
        stray = len(uuids) != pod.share.count or not uuids <= on_card.keys()
        strays += [pod] if stray else []
        for uuid in on_card if stray else uuids:
            on_card[uuid].append(pod)
    return on_card, tuple(strays)


def _card_usage(card: Card, host: Host, pods: list[Pod], groups: Sequence[GroupHold]) -> CardUsage:
    ref, fault = CardRef(host.node.name, card.uuid), card.fault or host.node.fault
    memory_mib = time = headroom = borrowed = 0
    for pod in pods:
        given = pod.given(card)
        memory_mib, time = memory_mib + given.memory_mib, time + given.request
        if given.memory_limit_mib:
            headroom = max(headroom, given.headroom_mib)
        borrowed += pod.borrowed_on(card.uuid)
    booked, unbooked = _split(card.memory_mib - card.untraced_mib, memory_mib, time)
    free, holds = unbooked - Resources(headroom) if headroom else unbooked, []
    if groups or host.waiting:
        # No hold gets more than is free and the order is fixed, so two cannot wait for each other's room.
        for need in sorted(_needs(ref, card, host, pods, groups), key=lambda need: -need.priority):
            room = need.room.within(free)
            # A pod's hold counts even while it is empty, because it keeps pods with clashing tags away.
            if room or not need.group:
                holds.append(replace(need, room=room))
                free -= room
        free -= Resources(max([headroom, *(hold.headroom_mib for hold in holds)]) - headroom)
    return CardUsage(
        ref, card, host, fault, tuple(pods), booked, tuple(holds), free, unbooked, headroom, borrowed
    )


@lru_cache(maxsize=1024)
def _split(size_mib: int, booked_mib: int, booked_time: int) -> tuple[Resources, Resources]:
    """Return what is booked of a card, and what is not. Like cards share the two objects."""
    booked = Resources(booked_mib, booked_time)
    return booked, Resources(size_mib, WHOLE_CARD) - booked


def _as_busy(pod: Pod) -> Pod:
    """A report that no agent keeps current may be out of date, and doubt counts as busy."""
    return (
        replace(pod, report=pod.report._replace(idle_since="", loan_wanted=False)) if pod.idle_since else pod
    )


def _unrequested(node: Node, pods: list[Pod]) -> tuple[tuple[str, int], ...]:
    """Elsewhere the kubelet has room for whatever fits a card, since no pod requests more than it books."""
    if not any(pod.first_share for pod in pods):
        return ()
    requests = requested_by(pods).by_resource()
    shrunk = (name for name, amount in surplus(pods).items() if amount and name in node.extra)
    return tuple((name, node.extra[name] - requests[name]) for name in shrunk)


def _needs(ref: CardRef, card: Card, host: Host, pods: list[Pod], groups: Sequence[GroupHold]) -> list[Hold]:
    """Return the full holds on a card: those of groups and then those of pods, each oldest first."""
    of_pods = [
        Hold(pod, pod.lacks(given), pod.priority, None, given.headroom_mib)
        for pod, allocation in host.waiting
        if (given := allocation.on(ref))
    ]
    of_groups = []
    for group, limit in groups:
        holder = group.holder
        if not (holder and holder.allocation and holder.allocation.on(ref)):
            continue
        if not group.anchor and (not card.open or host.node.fault):
            continue
        # The group's hold covers its planned members, and rises to the priority of those that wait.
        members = [
            h for h in of_pods if h.pod.group == group.key and group.plan_for(h.pod.name) and not h.pod.node
        ]
        of_pods = [hold for hold in of_pods if hold not in members]
        missing = group.missing_on(card, pods)
        priority = max([group.priority, *(hold.priority for hold in members)])
        room = missing if limit is None else missing.scaled_into(limit)
        of_groups.append(Hold(holder, room, priority, group.key, group.headroom_on(card.memory_mib)))
    return of_groups + of_pods


# Filtering reads this for every node. Shared between like nodes, it stays in the processor's cache.
_shared_resources = lru_cache(maxsize=1024)(Resources)
