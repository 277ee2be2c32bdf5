"""The fewest cards that the waiting shares need, found by placing them all on a snapshot of the books."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import orjson

from cardshare.books.allocation import Allocation
from cardshare.books.books import Books
from cardshare.books.cards import Card, CardState
from cardshare.books.records import BasePod, Node, Pod
from cardshare.books.snapshot import Snapshot
from cardshare.books.usage import NodeUsage
from cardshare.deviceplugin.fleet import Fleet
from cardshare.k8s.eligibility import NodeConstraints
from cardshare.k8s.host import HostResources
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.needs import layout_of, reservation_cost
from cardshare.scheduling.planner import why_not_evicting
from cardshare.scheduling.scoring import allocate, fitting_nodes
from cardshare.scheduling.verdicts import fits_node

MOST_WAITING_ORDERS = 64
# With no node to go by, one card is ordered for all the shares that could share a card of any size.
_UNKNOWN_CARD_MIB = 1 << 20


class Order(NamedTuple):
    """Cards to get on one node for `pod`, and for the shares that will fit beside it.

    `node` has that many free now, or has them `held` for the pod. With None, the order must wait for a card
    or a new node.
    """

    pod: Pod
    cards: int
    node: str | None = None
    held: bool = False


class Orders:
    """Places shares one at a time: on reserved or ordered cards, or else on cards that it adds to the orders.

    `coming` counts each node's cards that are won and not yet published as reserved. `placeholders` are
    left out of the books, because they give their CPU and memory back before their shares are bound.
    `passed` gives the nodes that the scheduler's own filters let a share use.
    """

    def __init__(
        self,
        books: Books,
        fleet: Fleet,
        coming: Mapping[str, int],
        placeholders: Collection[BasePod],
        passed: Callable[[Pod], frozenset[str]],
    ) -> None:
        self._books = books
        self._fleet = fleet
        self._passed = passed
        self._ordered = Snapshot(books, placeholders)
        self._possible = Snapshot(books, placeholders)
        with_free = self._possible.open_free_cards(books.nodes(fleet.nodes))
        self._no_free_card: set[Hashable] = set()
        self._largest: dict[object, Card | None] = {}
        self._imagined: dict[bytes, list[str]] = {}
        self._hopeless: set[object] = set()
        for usage in books.nodes(coming):
            free = [s.usage for s in layout_of(usage, whole=False).slots if not (s.reserved or s.owner)]
            free.sort(key=lambda card: not any(not hold.pod.whole for hold in card.holds))
            self._open(usage.node.name, [card.ref.card for card in free[: coming[usage.node.name]]])
        self._ranks = {u.node.name: self._rank(u.node) for u in self._ordered.nodes(with_free)}
        self._with_room = {u.node.name: None for u in self._ordered.nodes() if u.most_unbooked.memory_mib}

    def order_for(self, pod: Pod) -> Order | None:
        """Place a share, and return the order that it needs, if any."""
        if held := self.held_for(pod):
            new = [card.ref.card for card in self._ordered.cards_of(held) if not card.open]
            self._open(held.node, new)
            return Order(pod, len(new), held.node, held=True) if new else None
        demand = Demand(self._ordered, pod)
        if demand.anchor:
            self._place(demand, list(self._ordered.nodes([demand.anchor.node])))
            return None
        if (key := self.key(demand)) not in self._no_free_card:
            usable = [usage.node.name for usage in self._usable(self._ordered, self._with_room, demand)]
            if self._place(demand, list(self._ordered.nodes(fitting_nodes(self._ordered, demand, usable)))):
                return None
            if order := self._order_free_cards(pod):
                return order
            self._no_free_card.add(key)
        return self._order_future_cards(demand)

    def key(self, demand: Demand) -> Hashable:
        """Return a value that is equal for shares that can use the same cards."""
        pod = demand.pod
        return (demand.shape, pod.priority, pod.host, orjson.dumps(pod.spec.selection), self._passed(pod))

    def is_refused(self, pod: Pod, name: str) -> bool:
        """Return whether a node is promised to another pod, or the scheduler keeps the share off it."""
        if self._books.waiting_whole and is_promised(self._books, pod, name):
            return True
        usage = self._books.node(name)
        return usage is not None and name not in self._passed(pod) and _may_use(pod, usage, pod.host)

    def held_for(self, pod: Pod) -> Allocation | None:
        """Return the room that the share is about to get. One that may not evict takes any card meanwhile."""
        hold, victims = self._books.holds.get(pod.uid), self._books.victims_of(pod.uid)
        return hold.allocation if hold and not why_not_evicting(self._books, pod, victims) else None

    def _open(self, name: str, uuids: Collection[str]) -> None:
        for usage in self._ordered.nodes([name] if uuids else []):
            self._ordered.put_node(usage.node.with_cards(uuids, CardState.SHARED))

    def _usable(
        self, view: Snapshot, names: Iterable[str], demand: Demand, cards: int = 0
    ) -> Iterator[NodeUsage]:
        """Yield the nodes that fit the share, and the reservations of so many cards."""
        passed, needed = (
            self._passed(demand.pod),
            demand.pod.host.plus(reservation_cost(view.settings, cards)),
        )
        nodes = view.nodes(name for name in names if name in passed)
        return (usage for usage in nodes if fits_node(demand, usage) and _may_use(demand.pod, usage, needed))

    def _place(self, demand: Demand, nodes: list[NodeUsage]) -> bool:
        """Put the share on the first of these nodes that it fits."""
        allocation = next(filter(None, (allocate(demand, usage) for usage in nodes)), None)
        if allocation:
            self._book(demand.pod, allocation)
        return allocation is not None

    def _book(self, pod: Pod, allocation: Allocation) -> None:
        self._ordered.add(pod, allocation)
        self._possible.add(pod, allocation)

    def _order_free_cards(self, pod: Pod) -> Order | None:
        """Order the cards that the share would get on the best node with free cards, if there is one."""
        demand = Demand(self._possible, pod)
        usage = next(
            self._usable(self._possible, sorted(self._ranks, key=self._ranks.__getitem__), demand, 1), None
        )
        if usage is None or (allocation := allocate(demand, usage)) is None:
            return None
        node = next(self._ordered.nodes([allocation.node])).node
        new = [card.uuid for card in node.obtainable() if card.uuid in allocation.uuids]
        self._ordered.put_node(node := node.with_cards(new))
        self._ranks[node.name], self._with_room[node.name] = self._rank(node), None
        self._book(pod, allocation)
        return Order(pod, len(new), node.name) if new else None

    def _rank(self, node: Node) -> tuple[bool, int, str]:
        """Rank first the node with the fewest free cards, so others stay whole; with `spread`, the most."""
        free = len(node.obtainable())
        return (node.last_resort, -free if self._books.settings.spread else free, node.name)

    def _order_future_cards(self, demand: Demand) -> Order | None:
        """Put the share on an imagined node, which only shares that select the same nodes may join."""
        pod, selection = demand.pod, orjson.dumps(demand.pod.spec.selection)
        names, total = self._imagined.setdefault(selection, []), sum(map(len, self._imagined.values()))
        if total >= MOST_WAITING_ORDERS or demand.shape in self._hopeless:
            return None
        if self._place(demand, [usage for usage in self._ordered.nodes(names) if fits_node(demand, usage)]):
            return None
        wanted_model = next((model for model in pod.share.models if not model.startswith("!")), "")
        if demand.shape not in self._largest:
            self._largest[demand.shape] = self._fleet.largest_card(self._books, demand)
        like = self._largest[demand.shape] or Card("", 0, wanted_model, _UNKNOWN_CARD_MIB)
        name = f"<new node {total}>"
        cards = tuple(replace(like, uuid=f"new-{index}", index=index) for index in range(pod.share.count))
        for snapshot in (self._ordered, self._possible):
            snapshot.put_node(Node(name, cards, NodeConstraints(name, {}, [])))
        if not self._place(demand, list(self._ordered.nodes([name]))):
            self._hopeless.add(demand.shape)
            return None
        names.append(name)
        return Order(pod, pod.share.count)


def coming_back(books: Books) -> list[tuple[Pod, Allocation]]:
    """Return the whole-card pods whose victims have gone, each with the cards that are held for it."""
    holds = ((books.waiting_whole.get(uid), hold) for uid, hold in books.holds.items())
    return [(pod, h.allocation) for pod, h in holds if pod and not books.victims_of(pod.uid)]


def is_promised(books: Books, share: Pod, node: str) -> bool:
    """Return whether a card of the node is coming back for a whole-card pod that the share must not pass."""
    own = books.holds.get(share.uid)
    return not (own and own.allocation.node == node) and any(
        held.node == node and pod.priority >= share.priority for pod, held in coming_back(books)
    )


def _may_use(pod: Pod, usage: NodeUsage, needed: HostResources) -> bool:
    return usage.host.free.covers(needed) and not usage.node.constraints.barred(pod.spec.selection)
