"""What a waiting pod lacks on one node, and which pods could free it.

This is arithmetic, so that it can be done for every node of a cluster. It never overstates a need, and the
filters have the last word on any set of victims that it leads to.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from operator import sub
from typing import NamedTuple

from cardshare.books.budgets import protected
from cardshare.books.cards import CardState
from cardshare.books.quotas import tightest
from cardshare.books.records import BasePod, OtherPod, Role
from cardshare.books.resources import Resources
from cardshare.books.usage import CardUsage, NodeUsage
from cardshare.k8s.host import HostResources, amounts_in
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.filters import FILTERS
from cardshare.scheduling.topology import clash
from cardshare.scheduling.victims import NO_PRIORITY
from cardshare.settings import Settings
from cardshare.share.model import WHOLE_CARD, selects

MayGo = Callable[[BasePod], bool]

# The filters for which every pod that they name has to go. Only the last judges a resize.
_CLASHES = [each.check for each in FILTERS if each.reason in ("anti_affinity", "exclusion", "pacing")]
OWN_ROLES = (Role.RESERVATION, Role.PLACEHOLDER)


class Stake(NamedTuple):
    """What a pod has of two things: a card's memory and time, or a node's CPU and memory.

    `level` is its priority, or less than any if it is Terminating.
    """

    level: int
    first: int
    second: int
    pod: BasePod
    headroom_mib: int = 0


class Slot(NamedTuple):
    """A sound card as it would be if it were `reserved`. `stakes` are largest first, after those that leave.

    `owner` has the whole card from the device plugin. A `picky` card has a pod that not every pod may join.
    """

    usage: CardUsage
    reserved: bool
    stakes: list[Stake]
    owner: OtherPod | None = None
    picky: bool = False


class Need(NamedTuple):
    """One way to make room: the `forced` pods go, and enough of the `optional` to free the two amounts."""

    forced: Sequence[BasePod]
    optional: list[Stake]
    first: int = 0
    second: int = 0


class Layout(NamedTuple):
    """What is true of a node for any pod of one kind. It is worked out once for each usage of the node.

    `passing` are cardshare's own pods on their way to or from a card. They are left out of `left`, which is
    the CPU, memory and number of pods that are free, and each card to reserve is charged for instead.
    """

    slots: list[Slot]
    pods: list[BasePod]
    passing: list[OtherPod]
    left: tuple[int, int, int]
    levels: list[int]
    idle: list[str]
    namespaces: set[str]
    repelling: bool
    widest: int


def layout_of(usage: NodeUsage, *, whole: bool) -> Layout:
    if (known := usage.memo.get((Layout, whole))) is None:
        known = usage.memo[Layout, whole] = _layout(usage, whole)
    layout: Layout = known
    return layout


def reservation_cost(settings: Settings, cards: int = 1) -> HostResources:
    """Return the CPU and memory that the reservations of so many cards request."""
    cpu_milli, memory_bytes = amounts_in(settings.reservation_requests).host
    return HostResources(cpu_milli * cards, memory_bytes * cards)


class Needs:
    """The needs of one pod. `may_reserve` says whether it can get cards from the device plugin."""

    def __init__(self, demand: Demand, *, may_reserve: bool = True) -> None:
        self.demand = demand
        self.pod = pod = demand.pod
        self._may_reserve = may_reserve
        self._reservation = (*reservation_cost(demand.books.settings), 1)
        share = pod.share
        self._picky = bool(share.anti_affinity or share.exclusion or share.affinity or not share.paced)
        self._has_pods_on_cards = demand.resizes or bool(demand.group and demand.group.members)
        self._protected: dict[object, bool] = {}
        self._by_kind: dict[tuple[str, int], tuple[int, int, int] | None] = {}

    def on_cards(self, layout: Layout, may_go: MayGo) -> Iterator[tuple[Slot, Need]]:
        """Yield each way to make room on each card."""
        for slot in layout.slots:
            if slot.owner and not may_go(slot.owner):
                continue
            if self.pod.whole:
                everyone = [slot.owner] if slot.owner else slot.usage.pods
                if all(map(may_go, everyone)) and not self.demand.holds_against(slot.usage):
                    yield slot, Need(everyone, [])
            elif (slot.reserved or self._may_reserve) and (wanted := self.wanted(slot.usage)):
                for need in self._on_card(slot, may_go, *wanted):
                    yield slot, need

    def clashing(self, usage: NodeUsage, layout: Layout, proposed: Collection[str]) -> list[BasePod]:
        """Return the pods that must leave the node whatever the cards. They may include a pod with a hold.

        The scheduler has `proposed` its victims. Only it knows which of them a pod that is not plain needs.
        """
        pod, labels = self.pod, usage.node.constraints.labels
        if pod.node or not (pod.ports or pod.repels or layout.repelling or proposed):
            return []
        return [
            other
            for other in (*layout.pods, *usage.host.ahead_of(pod))
            if clash(pod, other, labels, in_doubt=other.uid in proposed)
            or (other.uid in proposed and not (pod.spec.plain or pod.whole))
        ]

    def on_host(self, usage: NodeUsage, layout: Layout, reservations: int) -> list[int]:
        """Return what the pod lacks of each thing in `requests`, if the node gains so many reservations."""
        pod = self.pod
        if pod.node:
            return [0, 0, 0]
        ahead, left = usage.host.ahead_of(pod) if usage.host.waiting else [], [*layout.left]
        for name, _ in pod.extra:
            left.append(usage.node.extra.get(name, 0) - sum(dict(p.extra).get(name, 0) for p in layout.pods))
        for other in ahead:
            left = [*map(sub, left, self.requests(other))] if not other.node else left
        wanted = self.requests(pod)
        for position, each in enumerate(self._reservation):
            wanted[position] += each * max(reservations, 0)
            left[position] += each * max(-reservations, 0)
        return [want and want - have for want, have in zip(wanted, left, strict=True)]

    def requests(self, other: BasePod) -> list[int]:
        """Return a pod's CPU and memory, its place among the node's pods, and what else this one asks for."""
        return [*other.host, 1, *(dict(other.extra).get(name, 0) for name, _ in self.pod.extra)]

    def is_protected(self, other: BasePod) -> bool:
        """Return whether a budget would refuse even this one eviction. Replicas get one answer."""
        budgets = self.demand.books.budgets
        if other.deleted or not budgets(other.namespace):
            return False
        if (key := (other.namespace, *other.labels.items())) not in self._protected:
            self._protected[key] = bool(protected([other], budgets))
        return self._protected[key]

    def wanted(self, card: CardUsage) -> tuple[int, int, int] | None:
        """Return the memory, time and headroom that the pod wants of a card, or None if it will not do."""
        demand, kind = self.demand, (card.card.model, card.card.memory_mib)
        if kind not in self._by_kind or self._has_pods_on_cards:
            room, models = demand.wanted(card), demand.share.models
            suits = not models or selects(models, card.card.model)
            if demand.quotas and not demand.resizes:
                left = tightest(demand.quotas)
                suits &= demand.room(card).memory_mib * demand.share.count <= left.memory_mib
            self._by_kind[kind] = (room.memory_mib, room.time, demand.headroom(card)) if suits else None
        return self._by_kind[kind]

    def _on_card(self, slot: Slot, may_go: MayGo, memory: int, time: int, headroom: int) -> Iterator[Need]:
        card = slot.usage
        held = self._held(card) if card.holds else None
        memory += card.booked.memory_mib + card.card.untraced_mib - card.card.memory_mib
        memory += held.memory_mib if held else 0
        time = time and time + card.booked.time + (held.time if held else 0) - WHOLE_CARD
        optional = [stake for stake in slot.stakes if may_go(stake.pod)]
        if card.headroom_mib <= headroom and not (self._picky or slot.picky):
            yield Need([slot.owner] if slot.owner else (), optional, memory + headroom, time)
            return
        # The card must keep the largest headroom among the pods that stay, so each is tried as the largest.
        removable = {stake.pod.uid for stake in optional}
        larger = [s for s in slot.stakes if s.headroom_mib > headroom and s.pod.uid != self.pod.uid]
        for largest in sorted({headroom, *(stake.headroom_mib for stake in larger)}):
            for clashing, kept in self._for_tags(card):
                gone = clashing | {stake.pod.uid for stake in larger if stake.headroom_mib > largest}
                if gone <= removable and kept not in gone:
                    forced = [stake for stake in optional if stake.pod.uid in gone]
                    yield Need(
                        [slot.owner] if slot.owner else [stake.pod for stake in forced],
                        [stake for stake in optional if stake.pod.uid not in gone and stake.pod.uid != kept],
                        memory + largest - sum(stake.first for stake in forced),
                        time and time - sum(stake.second for stake in forced),
                    )

    def _for_tags(self, card: CardUsage) -> Iterator[tuple[set[str], str]]:
        """Yield the UIDs of the pods that must go, each time with that of a pod that must stay, if any.

        A pod with an affinity needs a neighbour with the same one, or an empty card.
        """
        demand, tag = self.demand, self.pod.share.affinity
        checks = _CLASHES[-1:] if demand.resizes else _CLASHES
        gone = {pod.uid for check in checks if (found := check(demand, card)) for pod in found.pods}
        if not tag or demand.anchor:
            yield gone, ""
            return
        neighbours = demand.neighbours(card)
        yield {pod.uid for pod in neighbours}, ""
        for pod in neighbours:
            if pod.share.affinity == tag:
                yield gone, pod.uid

    def _held(self, card: CardUsage) -> Resources:
        """Return the room that is held against the pod. A hold ahead of it grows as its victims leave."""
        ahead = {pod.uid for pod in card.host.ahead_of(self.pod)}
        full = {
            pod.uid: pod.lacks(given)
            for pod, allocation in card.host.waiting
            if pod.uid in ahead and (given := allocation.on(card.ref))
        }
        holds = self.demand.holds_against(card)
        return Resources.total(
            hold.room if hold.group else full.get(hold.pod.uid, hold.room) for hold in holds
        )


def stake_of(pod: BasePod, first: int, second: int, headroom_mib: int = 0) -> Stake:
    return Stake(NO_PRIORITY if pod.deleted else pod.priority, first, second, pod, headroom_mib)


def largest_first(stakes: Iterator[Stake]) -> list[Stake]:
    return sorted(stakes, key=lambda stake: (stake.level != NO_PRIORITY, -stake.first))


def _layout(usage: NodeUsage, whole: bool) -> Layout:
    node, others = usage.node, usage.host.others
    in_use = {tenure.pod for tenure in (node.tenures or {}).values() if tenure.state is CardState.SHARED}
    passing = [pod for pod in others if pod.role in OWN_ROLES and pod.full_name not in in_use]
    pods: list[BasePod] = [*usage.pods, *(pod for pod in others if pod.role not in OWN_ROLES)]
    cpu, memory = usage.host.free
    for pod in passing:
        cpu, memory = cpu + pod.host.cpu_milli, memory + pod.host.memory_bytes
    places = node.extra.get("pods", 1 << 20) - len(usage.pods) - len(others) + len(passing)
    return Layout(
        list(_slots(usage, whole)),
        pods,
        passing,
        (cpu, memory, places),
        levels=sorted({NO_PRIORITY, *(pod.priority for pod in pods)}),
        idle=sorted(pod.idle_since for pod in usage.pods if pod.idle_since),
        namespaces={pod.namespace for pod in pods},
        repelling=any(pod.repels for pod in pods) or any(pod.repels for pod, _ in usage.host.waiting),
        widest=max([1, *(pod.share.count for pod in usage.pods), *(pod.gpus for pod in others)]),
    )


def _slots(usage: NodeUsage, whole: bool) -> Iterator[Slot]:
    """Yield the cards that a share, or a whole-card pod, could get. Only a ready agent opens a new card."""
    node = usage.node
    if whole and node.tenures is None:
        return
    owners, unknown = _owners(usage, whole) if node.tenures else ({}, set())
    has_agent = whole or all(pod.role is not Role.UNREADY_AGENT for pod in usage.host.others)
    for card in usage.cards:
        tenure = node.tenure_of(card.card)
        if card.fault or (tenure and tenure.state is CardState.NOT_OFFERED):
            continue
        if card.pods or (card.open and (tenure is None or tenure.state is CardState.SHARED)):
            if whole or card.open:
                given = ((pod, pod.given(card.card)) for pod in card.pods)
                stakes = largest_first(
                    stake_of(pod, g.memory_mib, g.request, g.headroom_mib) for pod, g in given
                )
                picky = any(pod.share.exclusion or not pod.share.paced for pod in card.pods)
                yield Slot(card, True, stakes, picky=picky or bool(card.holds))
        elif tenure and has_agent and card.ref.card not in unknown:
            opened = replace(card, card=card.card.shared())
            yield Slot(opened, False, [], owners.get(card.ref.card), picky=bool(card.holds))


def _owners(usage: NodeUsage, whole: bool) -> tuple[dict[str, OtherPod], set[str]]:
    """Return the pod that has each card, and the cards whose pod is unknown.

    To a share, cardshare's own pods are no obstacle. The agent's word lags behind the pods, so a pod that it
    does not list yet is taken to have the cards that nobody else has. A card that is held has been freed for
    that, and counts as free before the agent says so.
    """
    pods = {
        pod.full_name: pod for pod in usage.host.others if pod.gpus and (whole or pod.role not in OWN_ROLES)
    }
    tenures = usage.node.tenures or {}
    listed = Counter(tenure.pod for tenure in tenures.values())
    unlisted = [pod for name, pod in pods.items() for _ in range(pod.gpus - listed[name])]
    owners, unknown, free = {}, [], []
    for card in sorted(usage.cards, key=lambda card: bool(card.holds)):
        state, name = tenures.get(card.ref.card, (None, None))
        if state in (CardState.WHOLE, CardState.RESERVING) and name in pods:
            owners[card.ref.card] = pods[name]
        elif state is CardState.WHOLE and not card.holds:
            unknown.append(card.ref.card)
        elif state in (CardState.WHOLE, CardState.RESERVING, CardState.FREE):
            free.append(card.ref.card)
    owners.update(zip([*unknown, *free], unlisted, strict=False))
    return owners, set(unknown) - owners.keys()
