"""Sends a pod to a free card of the device plugin, when on a reserved one it would end a borrower.

A free card fits no share until it is reserved, and it is reserved only for a share that has been refused. So
for a short time such a pod fits no card on which a loan is in its way.
"""

from collections.abc import Callable, Sequence

from cardshare.books.books import Books
from cardshare.books.snapshot import Snapshot
from cardshare.books.usage import NodeUsage
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.scoring import allocate, fitting_nodes

# A reservation takes a second or two. If there is none after this long, the guarantee outranks the loan.
DETOUR_SECONDS = 20.0


class Detours:
    """A pod makes at most one detour."""

    def __init__(self, books: Books, clock: Callable[[], float]) -> None:
        self._books = books
        self._clock = clock
        self._ends: dict[str, float] = {}

    def begin(self, demand: Demand, chosen: str, offered: Sequence[str]) -> bool:
        """Return whether the pod is to wait for a free card, instead of going to the chosen node."""
        books, uid = self._books, demand.pod.uid
        if uid in self._ends or not books.plugin_nodes() or not _recalls_a_loan(demand, books.node(chosen)):
            return False
        opened = Snapshot(books)
        names = [chosen, *opened.open_free_cards(books.nodes(offered))]
        there = Demand(opened, demand.pod)
        if _recalls_a_loan(there, opened.node(fitting_nodes(opened, there, names)[0])):
            return False
        self._ends[uid] = self._clock() + DETOUR_SECONDS
        books.set_detours({*books.tables.detours, uid})
        return True

    def expire(self) -> None:
        books = self._books
        self._ends = {uid: end for uid, end in self._ends.items() if uid in books.waiting}
        books.set_detours({uid for uid, end in self._ends.items() if end > self._clock()})


def _recalls_a_loan(demand: Demand, node: NodeUsage | None) -> bool:
    if node is None or not node.has_loans:
        return False
    allocation = allocate(demand, node, spread=demand.books.settings.spread)
    return any(allocation and allocation.on(card.ref) and demand.recalls_a_loan(card) for card in node.cards)
