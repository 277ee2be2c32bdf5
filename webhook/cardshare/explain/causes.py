"""What rules out the cards of some nodes, grouped by the filter that rejects them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cardshare.books.allocation import Allocation
from cardshare.books.snapshot import Snapshot
from cardshare.books.usage import CardUsage, NodeUsage
from cardshare.books.view import BooksView
from cardshare.explain.likeness import like_cards
from cardshare.explain.quotas import lifted
from cardshare.k8s.objects import quote, some_names
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.filters import Rejection, main_rejection
from cardshare.scheduling.verdicts import CARD_COUNT, fits_node, fitting_cards, too_few_cards, verdicts

QUOTA = "quota"
_CAUSES_IN_BRIEF = 2
_NODES_EXPLAINED = 100


class Cause(NamedTuple):
    """The `number` cards that are rejected with one message. `cards` lists them, each with its rejection."""

    reason: str
    cards: list[tuple[CardUsage, Rejection]]
    number: int

    @property
    def phrase(self) -> str:
        """Return the message with the best that any of the cards offers. It completes "the card ..."."""
        message = self.cards[0][1].message
        if self.reason == "model":
            return f"{message} (there is {models_of(card for card, _ in self.cards)})"
        offers = [rejection.at_most for _, rejection in self.cards if rejection.at_most]
        return f"{message} (at most {max(offers)[1]})" if offers else message

    def __str__(self) -> str:
        return f"{each_card(self.number)} {self.phrase}"


def each_card(count: int) -> str:
    return "1 card" if count == 1 else f"each of {count} cards"


def models_of(cards: Iterable[CardUsage]) -> str:
    return some_names({quote(card.card.model) for card in cards}, ", ")


def has_room(demand: Demand, node: NodeUsage) -> bool:
    return bool(usable_cards(demand, node)) if demand.pod.whole else fits_node(demand, node)


def usable_cards(demand: Demand, node: NodeUsage) -> list[CardUsage]:
    """Return the node's cards that the pod could have now, or none if they are fewer than it needs."""
    if demand.pod.whole:
        return [card for card, rejection in verdicts(demand, node) if rejection is None]
    return fitting_cards(demand, node) if fits_node(demand, node) else []


def causes(demand: Demand, nodes: Iterable[NodeUsage]) -> list[Cause]:
    """Return each card that the pod cannot have under its main reason, with the commonest reason first."""
    judged = (verdict for node in nodes for verdict in verdicts(demand, node))
    return _grouped((card, rejection, 1) for card, rejection in judged if rejection)


def causes_in_brief(demand: Demand, cards: Iterable[tuple[CardUsage, int]]) -> list[Cause]:
    """Return the same from `like_cards`, for a pod that fits none of their nodes."""
    too_few = too_few_cards(demand) if demand.share.count > 1 else None
    judged = ((card, main_rejection(demand, card) or too_few, n) for card, n in cards)
    return _grouped((card, rejection, number) for card, rejection, number in judged if rejection)


def main_cause(demand: Demand, nodes: Sequence[NodeUsage]) -> str:
    """Return in brief why a pod fits none of the nodes that are open to it: its quota, the cards, or both."""
    found = _main_causes(demand, nodes)
    if over := next((cause for cause in found if cause.reason == QUOTA), None):
        unlimited = Snapshot(demand.books, quotas=[lifted(left.quota) for left in demand.quotas])
        demand, nodes = Demand(unlimited, demand.pod), list(unlimited.nodes(n.node.name for n in nodes))
        if any(fits_node(demand, node) for node in nodes):
            return f"it {over.phrase}"
        return f"it {over.phrase}; also, {_in_brief(demand, _main_causes(demand, nodes))}"
    return _in_brief(demand, found)


def _main_causes(demand: Demand, nodes: Sequence[NodeUsage]) -> list[Cause]:
    found = causes(demand, nodes) if demand.pod.whole else causes_in_brief(demand, like_cards(demand, nodes))
    return [cause for cause in found if cause.reason != "card_fault"] or found


def _in_brief(demand: Demand, found: list[Cause]) -> str:
    if demand.anchor:
        of_its_cards = (c.phrase for c in found if c.reason not in ("group_elsewhere", CARD_COUNT))
        phrase = next(of_its_cards, "is not open to the pod")
        return (
            f"the card of shared_device {quote(demand.share.group)} {phrase}"
            if demand.group
            else f"its card {phrase}"
        )
    return "; ".join(map(str, found[:_CAUSES_IN_BRIEF])) or "no card is open to the pod"


def cause_among(demand: Demand, nodes: Sequence[NodeUsage]) -> str:
    """Return in brief why a pod fits none of the nodes, which need not be open to it.

    In a large cluster the cause is taken from the nodes with the most room.
    """
    if demand.resizes:
        return main_cause(demand, [usage for usage in nodes if usage.node.name == demand.pod.node])
    bars = [usage.node.constraints.barred(demand.pod.spec.selection) for usage in nodes]
    allowed = [usage for usage, bar in zip(nodes, bars, strict=True) if not bar]
    if nodes and not allowed:
        return f"every node with shared cards {' or '.join(sorted(set(filter(None, bars))))}"
    if any(has_room(demand, usage) for usage in allowed):
        return (
            "each node with room on its cards is short of CPU, memory or a port, or has a pod that repels it"
        )
    if demand.anchor:
        return main_cause(demand, [usage for usage in allowed if usage.node.name == demand.anchor.node])
    if len(allowed) <= _NODES_EXPLAINED:
        return main_cause(demand, allowed)
    closest = sorted(allowed, key=lambda node: -node.most_unbooked.memory_mib)[:_NODES_EXPLAINED]
    return f"on the {_NODES_EXPLAINED} nodes with the most room, {main_cause(demand, closest)}"


def indexes_of(books: BooksView, allocation: Allocation) -> list[int]:
    return [usage.card.index for usage in books.cards_of(allocation)]


def place_name(node: str, cards: Sequence[int]) -> str:
    return f"{node} card{'s' if len(cards) > 1 else ''} {', '.join(map(str, cards))}"


def _grouped(rejected: Iterable[tuple[CardUsage, Rejection, int]]) -> list[Cause]:
    cards, numbers = defaultdict(list), Counter[str]()
    for card, rejection, number in rejected:
        cards[rejection.message].append((card, rejection))
        numbers[rejection.message] += number
    found = (Cause(alike[0][1].reason, alike, numbers[message]) for message, alike in cards.items())
    return sorted(found, key=lambda cause: (cause.reason == "group_elsewhere", -cause.number))
