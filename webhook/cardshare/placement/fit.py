"""Whether a pod fits a card, what is in the way if not, and which card it gets."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from cardshare.placement.books import Books
from cardshare.placement.groups import Group
from cardshare.placement.records import Place, Pod
from cardshare.placement.room import Room
from cardshare.placement.usage import CardUsage, NodeUsage

# A group of unknown size starts where up to this many pods like its first would fit.
_HEADROOM_PODS = 8


class Reason(Enum):
    """Why a pod does not fit. The values are metric labels. For one card, the earliest is the main one."""

    NO_CARDS = "no_cards"
    UNKNOWN_PLAN = "unknown_plan"
    GROUP_ELSEWHERE = "group_elsewhere"
    FAULT = "card_fault"
    TOO_SMALL = "card_too_small"
    MEMORY = "memory"
    TIME = "time"
    HELD = "held"
    GROUP_ROOM = "group_room"
    ANTI_AFFINITY = "anti_affinity"
    EXCLUSION = "exclusion"
    AFFINITY = "affinity"


class Demand:
    """What a pod needs of a card, given the state of its group. Make one with `demand_of`."""

    __slots__ = ("anchor", "group", "plan_known", "planned", "pod", "room", "share")

    def __init__(self, pod: Pod, group: Group | None = None, *, plan_known: bool = True) -> None:
        self.pod = pod
        self.share = pod.share
        self.room = pod.room
        self.group = group
        self.anchor = group.place if group else None
        self.planned = group.planned_for(pod.name) if group else Room()
        self.plan_known = plan_known or self.anchor is not None

    @property
    def starts_group(self) -> bool:
        return self.group is not None and self.anchor is None

    @property
    def has_preference(self) -> bool:
        return self.anchor is None and (self.group is not None or self.share.affinity is not None)

    def available(self, card: CardUsage) -> Room:
        """The card's free room and, for a planned member, what is held there for its group."""
        if self.anchor and self.planned:
            for hold in card.holds:
                if hold.group == self.pod.group:
                    return card.free + hold.room
        return card.free

    def wanted(self, place: Place | None = None) -> Room:
        """The pod's own room or, for the first of a group, that of all who are planned to follow."""
        if self.group is None or self.anchor:
            return self.room
        missing = self.group.missing_on(place) if place else self.group.planned
        return (missing - self.planned.within(self.room)) + self.room

    def fits(self, card: CardUsage) -> bool:
        if card.free.memory_mib < self.room.memory_mib and not card.holds:
            return False  # a full card, told at a tenth of the cost
        return not self.reasons(card)

    def reasons(self, card: CardUsage) -> list[Reason]:
        """Every reason why the card will not do, the main one first."""
        if not self.plan_known:
            return [Reason.UNKNOWN_PLAN]
        if self.anchor and self.anchor != card.place:
            return [Reason.GROUP_ELSEWHERE]
        found = [Reason.FAULT] if card.fault else []
        if not self.available(card).covers(self.room):
            found += self._shortages(card)
        elif self.group and not self.anchor and not card.free.covers(self.wanted(card.place)):
            found.append(Reason.GROUP_ROOM)
        if card.pods:
            found += self._clashes(card)
        return found

    def preference(self, card: CardUsage) -> tuple[bool, bool, int]:
        """Higher is better. It outranks packing, and the scheduler's own scores."""
        tagged = self.share.affinity is not None and self.share.affinity in card.affinities
        if self.group is None or self.anchor:
            return (tagged, False, 0)
        was_here = any(pod.place == card.place for pod in self.group.members)
        sized = self.group.planned_count > 1
        return (tagged, was_here, 0 if sized else min(card.free.copies(self.room), _HEADROOM_PODS))

    def _shortages(self, card: CardUsage) -> list[Reason]:
        found = []
        if self.room.memory_mib > card.card.memory_mib:
            found.append(Reason.TOO_SMALL)
        elif self.room.memory_mib > card.card.memory_mib - card.booked.memory_mib:
            found.append(Reason.MEMORY)
        if self.room.time > (card.size - card.booked).time:
            found.append(Reason.TIME)
        return found or [Reason.HELD]

    def _clashes(self, card: CardUsage) -> list[Reason]:
        """The tags against a card in use. A group's card needs no affinity: there is no other to go to."""
        share, found = self.share, []
        if share.anti_affinity and share.anti_affinity in card.anti_affinities:
            found.append(Reason.ANTI_AFFINITY)
        if share.exclusion not in card.exclusions or len(card.exclusions) > 1:
            found.append(Reason.EXCLUSION)
        if share.affinity and not self.anchor and share.affinity not in card.affinities:
            found.append(Reason.AFFINITY)
        return found


@dataclass(frozen=True, slots=True)
class Obstacle:
    """A reason in detail: the amounts, the tag, fault or group (`name`), and the pods in the way."""

    reason: Reason
    wanted: Room
    available: Room
    name: str | None = None
    pods: tuple[Pod, ...] = ()


def demand_of(books: Books, pod: Pod) -> Demand:
    """A pod can be seen before its StatefulSet, and must not start a group until the size is known."""
    if (key := pod.group) is None:
        return Demand(pod)
    return Demand(pod, books.group(key), plan_known=pod.owner is None or books.knows_statefulset(pod.owner))


def obstacles(demand: Demand, card: CardUsage) -> list[Obstacle]:
    """`demand.reasons(card)`, with particulars."""
    wanted, available = demand.wanted(card.place), demand.available(card)
    return [
        Obstacle(reason, wanted, available, *_in_the_way(reason, demand, card))
        for reason in demand.reasons(card)
    ]


def fitting_nodes(books: Books, demand: Demand, names: Iterable[str]) -> list[str]:
    """Those of the named nodes that have a card for the pod; of these, only the ones it prefers most."""
    if demand.anchor:
        names = [name for name in names if name == demand.anchor.node]
    fits = demand.fits
    nodes = [usage for usage in map(books.node, names) if usage and any(map(fits, usage.cards))]
    if demand.has_preference and nodes:
        ranks = [max(map(demand.preference, filter(fits, usage.cards))) for usage in nodes]
        best = max(ranks)
        nodes = [usage for usage, rank in zip(nodes, ranks, strict=True) if rank == best]
    return [usage.node.name for usage in nodes]


def choose_card(demand: Demand, node: NodeUsage, *, spread: bool = False) -> CardUsage | None:
    """Among the preferred cards the tightest, so that whole cards stay free; with `spread`, the emptiest."""

    def merit(card: CardUsage) -> tuple[object, ...]:
        used, free = len(card.pods), card.free
        packing = (-used, free.time, free.memory_mib) if spread else (used > 0, -free.memory_mib, -free.time)
        return (demand.preference(card), packing, -card.card.index)

    return max(filter(demand.fits, node.cards), key=merit, default=None)


def _in_the_way(reason: Reason, demand: Demand, card: CardUsage) -> tuple[str | None, tuple[Pod, ...]]:
    share, pods = demand.share, card.pods
    match reason:
        case Reason.GROUP_ELSEWHERE:
            return share.group, demand.group.anchors if demand.group else ()
        case Reason.FAULT:
            return card.fault, ()
        case Reason.MEMORY:
            return None, pods
        case Reason.TIME:
            return None, tuple(pod for pod in pods if pod.share.request)
        case Reason.HELD:
            holders = [hold.group for hold in card.holds]
            first = next((key for key in holders if key != demand.pod.group), holders[0])
            return first.name, tuple(pod for pod in pods if pod.group == first)
        case Reason.GROUP_ROOM:
            return share.group, pods
        case Reason.ANTI_AFFINITY:
            return share.anti_affinity, tuple(p for p in pods if p.share.anti_affinity == share.anti_affinity)
        case Reason.EXCLUSION:
            return share.exclusion, tuple(pod for pod in pods if pod.share.exclusion != share.exclusion)
        case Reason.AFFINITY:
            return share.affinity, pods
        case _:
            return None, ()
