"""The one planner: where a waiting pod could run, and which pods would have to go first.

It serves a share, a whole-card pod, and a running share that asks for more. Every node gets a rough bound on
its cost. The most promising node gets a closer one and is then searched, until none can beat the best plan.
"""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from heapq import heapify, heappop, heappush
from itertools import combinations, islice, product
from types import MappingProxyType
from typing import NamedTuple

from cardshare.books.allocation import Allocation, CardShare, PodHold
from cardshare.books.budgets import protected
from cardshare.books.cards import CardState
from cardshare.books.records import BasePod, GroupKey, OtherPod, Pod
from cardshare.books.snapshot import Snapshot
from cardshare.books.usage import NodeUsage
from cardshare.books.view import BooksView
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.estimates import least_cost
from cardshare.scheduling.filters import could_fit, fits
from cardshare.scheduling.needs import MayGo, Need, Needs, Slot, layout_of, reservation_cost
from cardshare.scheduling.planner_bounds import rough_cost
from cardshare.scheduling.scoring import allocate, allocation_of, fitting_nodes
from cardshare.scheduling.verdicts import fits_node
from cardshare.scheduling.victims import Choice, Cost, Option, Search, cost_of
from cardshare.share.model import WHOLE_CARD

# How many more nodes are searched for fewer victims of the same priority, and for smaller ones.
_NODES_FOR_FEWER, _NODES_FOR_SMALLER = 32, 4
# The sets of cards that are tried on one node, beginning with the cards that are cheapest alone.
_CARD_SETS = 32
_AFTER_ANY_TIME = "~"

_Cards = Sequence[tuple[Slot, Need]]


class Plan(NamedTuple):
    """The pod can run on `allocation` once the `victims` have gone. Some may be Terminating already.

    The cards in `to_reserve` must first be reserved from the device plugin. For a whole-card pod, the
    reservations of those in `to_release` must end.
    """

    allocation: Allocation
    victims: tuple[BasePod, ...]
    cost: Cost
    to_reserve: tuple[str, ...] = ()
    to_release: tuple[str, ...] = ()

    @property
    def hold(self) -> PodHold:
        return PodHold(self.allocation, tuple(victim.uid for victim in self.victims))

    @property
    def to_evict(self) -> list[BasePod]:
        return [victim for victim in self.victims if not victim.terminating]

    @property
    def rank(self) -> tuple[Cost, bool, int]:
        """Return a key that sorts the cheapest plan first, and then the one that can start soonest."""
        return (self.cost, bool(self.victims), len(self.to_reserve) + len(self.to_release))


class Restraint(Enum):
    """Why the victims of a plan are left to end by themselves."""

    SETTING_OFF = auto()
    POLICY_NEVER = auto()
    BUDGET = auto()
    UNSURE = auto()
    """The pod asks for whole cards, and has a resource claim that only the default scheduler can judge."""


def plan(
    books: BooksView,
    pod: Pod,
    nodes: Iterable[str] | None = None,
    *,
    proposed: Mapping[str, Sequence[str]] = MappingProxyType({}),
    spared: Container[str] = (),
    overdue: str = "",
    may_reserve: bool = True,
    removable: MayGo | None = None,
) -> Plan | None:
    """Return the cheapest plan on the named nodes, or None if no eviction would let the pod run.

    `proposed` has the victims that the scheduler needs on a node, and `spared` the pods that must stay, by
    UID. A pod that should have been gone before `overdue` is not waited for. `removable` says which
    running pods may go, in place of their priority and idleness.
    """
    demand = Demand(books, pod)
    needs = Needs(demand, may_reserve=may_reserve)
    may_go = _who_may_go(books, pod, spared, overdue, removable)
    usable, search = _usable_nodes(demand, nodes), Search(books)

    def plan_on(name: str, allowed: MayGo, ceiling: Cost | None = None) -> Plan | None:
        return _NodeSearch(needs, usable[name], allowed, proposed.get(name, ()), search).best(ceiling)

    bounds = {name: least for name, usage in usable.items() if (least := rough_cost(needs, usage, may_go))}
    free = (name for name, least in bounds.items() if not (least.pods or pod.whole))
    roomy = {name: None for name in free if fits_node(demand, usable[name])}
    for name in fitting_nodes(books, demand, roomy)[:1] if len(roomy) > 1 else ():
        if at_once := plan_on(name, lambda _: False):
            return at_once

    queue = sorted((least, name not in roomy, name, False) for name, least in bounds.items())
    best, searched = None, 0
    while queue:
        least, full, name, estimated = heappop(queue)
        if best and _is_good_enough(best, least, searched):
            break
        if not estimated:
            if closer := least_cost(needs, usable[name], may_go, proposed.get(name, ())):
                heappush(queue, (max(least, closer), full, name, True))
            continue
        searched += best is not None
        found = plan_on(name, may_go, best.cost if best else None)
        if found and (best is None or found.rank < best.rank):
            best = found
    return best


def room_now(books: BooksView, pod: Pod, nodes: Iterable[str] | None = None) -> Plan | None:
    """Return a plan with no victim, which may take the device plugin's free cards."""
    return plan(books, pod, nodes, overdue=_AFTER_ANY_TIME, removable=lambda _: False)


def why_not_evicting(books: BooksView, pod: Pod, victims: Iterable[BasePod]) -> Restraint | None:
    """Return why these victims are not evicted for the pod, or None if they are, or have been."""
    if not (running := [victim for victim in victims if not victim.terminating]):
        return None
    if not books.settings.preemption:
        return Restraint.SETTING_OFF
    if not pod.spec.may_preempt:
        return Restraint.POLICY_NEVER
    if pod.whole and "resourceClaims" in pod.spec.selection:
        return Restraint.UNSURE
    return Restraint.BUDGET if protected(running, books.budgets) else None


def carry_out(snapshot: Snapshot, pod: Pod, plan: Plan) -> None:
    """Change the snapshot as a share's plan would change the cluster."""
    for victim in plan.victims:
        snapshot.remove(victim)
    if plan.to_reserve:
        node = next(snapshot.nodes([plan.allocation.node])).node
        host = node.host.minus(reservation_cost(snapshot.settings, len(plan.to_reserve)))
        snapshot.put_node(replace(node.with_cards(plan.to_reserve, CardState.SHARED), host=host))
    snapshot.add(pod, allocation_of(Demand(snapshot, pod), snapshot.cards_of(plan.allocation)))


def _who_may_go(
    books: BooksView, pod: Pod, spared: Container[str], overdue: str, removable: MayGo | None
) -> MayGo:
    """A pod may be evicted if its priority is lower, or equal while it is idle. One that leaves is awaited.

    A pod whose predecessor gave way evicts no idle equal, or two workloads would take turns for ever.
    A group never preempts itself, and the room of a planned member stays held for its successor.
    No share evicts a whole-card pod that outranks reservations, since its successor would take the card back.
    """
    priority, own_group, controller = pod.priority, pod.group, pod.controller
    reservations = books.settings.reservation_priority
    evicts_idle = books.settings.preemption and pod.spec.may_preempt
    evicts_idle &= not (controller and books.gave_way(controller.uid))

    def may_go(other: BasePod) -> bool:
        if other.deleted:
            if other.deleted < overdue:
                return False
        elif removable:
            if not removable(other):
                return False
        elif other.priority >= priority:
            is_idle_equal = evicts_idle and other.priority == priority and other.idle_since
            if not is_idle_equal or (
                controller and isinstance(other, Pod) and other.controller == controller
            ):
                return False
        elif not pod.whole and isinstance(other, OtherPod) and other.gpus and other.priority > reservations:
            return False
        if other.uid in spared or other.uid == pod.uid:
            return False
        if not isinstance(other, Pod):
            return isinstance(other, OtherPod) and other.role is None
        if other.allocation is None or not other.share.group:
            return other.allocation is not None
        group = books.group(GroupKey(other.namespace, other.share.group))
        return group.key != own_group and not (group.plan_for(other.name) and group.priority >= priority)

    return may_go


def _usable_nodes(demand: Demand, names: Iterable[str] | None) -> dict[str, NodeUsage]:
    """A running pod stays on its node whatever has become of that, and a group's pod joins its group."""
    pod, home = demand.pod, demand.anchor
    if home:
        names = [home.node] if names is None or home.node in names else []
    nodes = demand.books.nodes(names)
    return {u.node.name: u for u in nodes if pod.node or not u.node.constraints.barred(pod.spec.selection)}


def _is_good_enough(best: Plan, least: Cost, searched: int) -> bool:
    """Return whether to stop before a node that costs at least so much. A lower priority is never missed."""
    if not best.victims or least > best.cost:
        return True
    if not best.cost.pods:
        return searched >= _NODES_FOR_FEWER
    if least[:3] < best.cost[:3] and not least.violations and (least[:2] < best.cost[:2] or not least.busy):
        return False
    # Where a budget is in the way on every node, nobody is evicted, so the choice matters little.
    is_minor = least[:-1] == best.cost[:-1] or least.violations
    return searched >= (_NODES_FOR_SMALLER if is_minor else _NODES_FOR_FEWER)


class _NodeSearch:
    """Finds one node's best plan. The amounts propose victims, and the filters judge them on a snapshot."""

    def __init__(
        self, needs: Needs, usage: NodeUsage, may_go: MayGo, proposed: Collection[str], search: Search
    ) -> None:
        self._needs = needs
        self._books, self._pod = needs.demand.books, needs.pod
        self._usage = usage
        self._layout = layout_of(usage, whole=needs.pod.whole)
        self._may_go = may_go
        self._clashing = needs.clashing(usage, self._layout, proposed)
        self._search = search

    def best(self, ceiling: Cost | None) -> Plan | None:
        """Return the best plan, or None if every plan costs more than the `ceiling`."""
        if not all(map(self._may_go, self._clashing)):
            return None
        pod, ways = self._pod, self._needs.on_cards(self._layout, self._may_go)
        alone = [[way] for way in ways if pod.whole or could_fit(self._needs.demand, way[0].usage)]
        sets = self._sets_of_cards(alone) if pod.share.count > 1 else ((cards, []) for cards in alone)
        found = next(self._cheapest_first(sets, ceiling), None)
        return found and self._plan(*found)

    def _sets_of_cards(self, alone: Iterable[_Cards]) -> Iterator[tuple[_Cards, list[BasePod]]]:
        """Yield sets of cards, each with the victims that its cards need one by one."""
        by_card: dict[str, list[tuple[tuple[Slot, Need], list[BasePod]]]] = {}
        for (way,), victims in self._cheapest_first(((cards, []) for cards in alone), None):
            by_card.setdefault(way[0].usage.ref.card, []).append((way, victims))
        sets = (
            ways
            for cards in combinations(by_card.values(), self._pod.share.count)
            for ways in product(*cards)
        )
        for ways in islice(sets, _CARD_SETS):
            yield [way for way, _ in ways], [victim for _, victims in ways for victim in victims]

    def _cheapest_first(
        self, sets: Iterable[tuple[_Cards, list[BasePod]]], ceiling: Cost | None
    ) -> Iterator[tuple[_Cards, list[BasePod]]]:
        """Yield each set of cards with its victims. Snapshots are slow, so each is judged in its turn."""

        def entry(number: int, cards: _Cards, victims: list[BasePod], *, judged: bool) -> _Entry:
            changes = sum(slot.reserved is self._pod.whole for slot, _ in cards)
            held = sum(any(map(self._needs.demand.owns, slot.usage.holds)) for slot, _ in cards)
            return _Entry(
                cost_of(self._books, victims), len(victims), changes, -held, number, judged, cards, victims
            )

        queue = [
            entry(number, cards, victims, judged=self._pod.whole)
            for number, (cards, hint) in enumerate(sets)
            if (victims := self._search.cheapest(self._choice(cards), hint)) is not None
        ]
        heapify(queue)
        while queue and (ceiling is None or queue[0].cost <= ceiling):
            first = heappop(queue)
            if first.judged or self._fits(first.cards, first.victims):
                yield first.cards, first.victims
            elif (victims := self._search.cheapest(self._choice(first.cards, strict=True))) is not None:
                heappush(queue, entry(first.number, first.cards, victims, judged=True))

    def _choice(self, cards: _Cards, *, strict: bool = False) -> Choice:
        """Return what the cards and the node lack together. If `strict`, the filters judge every set."""
        needs, usage = self._needs, self._usage
        forced = {pod.uid: pod for pod in (*self._clashing, *(p for _, need in cards for p in need.forced))}
        stakes = [{stake.pod.uid: stake for stake in need.optional} for _, need in cards]

        def frees(pod: BasePod) -> list[int]:
            here = (on_card.get(pod.uid) for on_card in stakes)
            return [
                *needs.requests(pod),
                *(part for s in here for part in ((s.first, s.second) if s else (0, 0))),
            ]

        lacking = needs.on_host(usage, self._layout, self._new_reservations(cards))
        on_host = len(lacking)
        lacking += [amount for _, need in cards for amount in (need.first, need.second)]
        for pod in forced.values():
            lacking = [lacks - freed for lacks, freed in zip(lacking, frees(pod), strict=True)]
        # A pod that one of the cards needs to keep is not among that card's options.
        kept = {
            stake.pod.uid
            for (slot, _), on_card in zip(cards, stakes, strict=True)
            for stake in slot.stakes
            if stake.pod.uid not in on_card
        }
        if strict or max(lacking[:on_host]) > 0:
            pods = [pod for pod in self._layout.pods if self._may_go(pod)]
        else:
            pods = list({uid: stake.pod for on_card in stakes for uid, stake in on_card.items()}.values())
        options = [Option(pod, frees(pod)) for pod in pods if pod.uid not in forced and pod.uid not in kept]
        if strict:
            return Choice(list(forced.values()), options, lacking, lambda victims: self._fits(cards, victims))
        useful = [
            o for o in options if any(f and lacks > 0 for f, lacks in zip(o.frees, lacking, strict=True))
        ]
        return Choice(list(forced.values()), useful, lacking)

    def _new_reservations(self, cards: _Cards) -> int:
        """Return how many reservations the node gains, with those for the pods ahead of this one."""
        if self._pod.whole:
            return -sum(slot.reserved for slot, _ in cards)
        host = self._usage.host
        ahead = {pod.uid for pod in host.ahead_of(self._pod) if not pod.whole}
        wanted = {uuid for pod, allocation in host.waiting if pod.uid in ahead for uuid in allocation.uuids}
        wanted.update(slot.usage.ref.card for slot, _ in cards)
        return sum(not slot.reserved and slot.usage.ref.card in wanted for slot in self._layout.slots)

    def _after(self, cards: _Cards, victims: Sequence[BasePod]) -> tuple[Demand, NodeUsage]:
        """Return the pod's demand and the node as they would be without the victims, and with the cards."""
        snapshot = Snapshot(self._books, [*victims, *self._layout.passing])
        if new := [slot.usage.ref.card for slot, _ in cards if not slot.reserved]:
            snapshot.put_node(self._usage.node.with_cards(new, CardState.SHARED))
        return Demand(snapshot, self._pod), next(snapshot.nodes([self._usage.node.name]))

    def _fits(self, cards: _Cards, victims: Sequence[BasePod]) -> bool:
        (demand, usage), refs = self._after(cards, victims), [slot.usage.ref for slot, _ in cards]
        return all(fits(demand, card) for card in usage.cards if card.ref in refs)

    def _plan(self, cards: _Cards, victims: list[BasePod]) -> Plan:
        in_order = tuple(sorted(victims, key=lambda pod: (pod.priority, pod.uid)))
        slots = sorted((slot for slot, _ in cards), key=lambda slot: slot.usage.card.index)
        changed = tuple(slot.usage.ref.card for slot in slots if slot.reserved is self._pod.whole)
        cost = cost_of(self._books, in_order)
        if self._pod.whole:
            whole = (CardShare(s.usage.ref.card, s.usage.card.memory_mib, WHOLE_CARD) for s in slots)
            return Plan(Allocation(self._usage.node.name, tuple(whole)), in_order, cost, to_release=changed)
        return Plan(self._allocation(cards, victims, changed), in_order, cost, to_reserve=changed)

    def _allocation(self, cards: _Cards, victims: list[BasePod], to_reserve: Sequence[str]) -> Allocation:
        """Return the pod's allocation, which for the first member of a group also covers the other members.

        Among the cards that are open by then, it takes those that a bind would.
        """
        demand, usage = self._after(cards, victims)
        reserved = {slot.usage.ref.card for slot in self._layout.slots if slot.reserved}
        allocation = allocate(demand, usage, spread=self._books.settings.spread)
        if allocation is None or set(allocation.uuids) - reserved != set(to_reserve):
            refs = [slot.usage.ref for slot, _ in cards]
            allocation = allocation_of(demand, [card for card in usage.cards if card.ref in refs])
        held = (demand.to_hold(card) for card in usage.cards if allocation.on(card.ref))
        return Allocation(allocation.node, tuple(held))


class _Entry(NamedTuple):
    """A set of cards in the queue of a search. The fields up to `number` order it."""

    cost: Cost
    awaited: int
    changes: int
    minus_held: int
    number: int
    judged: bool
    cards: _Cards
    victims: list[BasePod]
