"""The filters' verdicts on a whole node, where a pod needs `gpu_count` cards that fit, or takes none."""

from collections.abc import Callable
from typing import TypeVar

from cardshare.books.cards import CardState
from cardshare.books.usage import CardUsage, NodeUsage
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.filters import FILTERS, Rejection, fits, main_rejection

T = TypeVar("T")

NO_CARDS = "no_cards"
CARD_COUNT = "card_count"
_MEMO_ENTRIES = 64


def reasons() -> list[str]:
    """Return every reason for which a pod may wait, in the order in which messages list them."""
    return [NO_CARDS, *(entry.reason for entry in FILTERS), CARD_COUNT]


def fitting_cards(demand: Demand, node: NodeUsage) -> list[CardUsage]:
    """Return the node's cards that fit the pod, or none if they are fewer than it needs."""
    cards = [card for card in node.cards if _may_fit(demand, card) and fits(demand, card)]
    return cards if len(cards) >= demand.share.count else []


def fits_node(demand: Demand, node: NodeUsage) -> bool:
    """Return whether the node has enough cards that fit. A full node is rejected without a look at them."""
    most, share = node.most_unbooked, demand.share
    if (most.memory_mib < share.memory_mib or most.time < share.request) and not demand.resizes:
        return False
    known = None if node.has_holds else node.memo.get(demand.shape)
    return remembered(node, demand.shape, lambda: _enough_fit(demand, node)) if known is None else bool(known)


def has_relatives(demand: Demand, node: NodeUsage) -> bool:
    """Return whether a pod on the node has the same affinity tag or group, or is about to join that."""
    ties: set[object] | None = node.memo.get(has_relatives)
    if ties is None:
        ties = {tie for pod in node.pods for tie in (pod.share.affinity, pod.group, pod.statefulset) if tie}
        node.memo[has_relatives] = ties
    if demand.share.affinity in ties:
        return True
    group = demand.group
    return group is not None and (group.key in ties or any(plan.uid in ties for plan in group.plans))


def verdicts(demand: Demand, node: NodeUsage) -> list[tuple[CardUsage, Rejection | None]]:
    """Return each card with its main rejection, or with None if the pod could have it."""
    found = [
        (card, _taken(card) if demand.pod.whole else main_rejection(demand, card)) for card in node.cards
    ]
    if sum(rejection is None for _, rejection in found) >= demand.share.count:
        return found
    return [(card, rejection or too_few_cards(demand)) for card, rejection in found]


def too_few_cards(demand: Demand) -> Rejection:
    """Return the rejection of a card that fits, on a node that does not."""
    count = demand.share.count
    if demand.pod.whole:
        return Rejection(f"is on a node with fewer than {count} free cards", reason=CARD_COUNT)
    return Rejection(f"is on a node with too few cards that fit for gpu_count {count}", reason=CARD_COUNT)


def remembered(node: NodeUsage, key: object, compute: Callable[[], T]) -> T:
    """Return `compute()`, which depends only on the node's usage and on a key made from a demand's shape."""
    if node.has_holds:
        return compute()
    if key not in node.memo:
        if len(node.memo) >= _MEMO_ENTRIES:
            node.memo.clear()
        node.memo[key] = compute()
    answer: T = node.memo[key]
    return answer


def _taken(card: CardUsage) -> Rejection | None:
    """No filter judges a whole-card pod. It needs cards that the device plugin has free."""
    tenure = card.host.node.tenure_of(card.card)
    if tenure is None or tenure.state is CardState.NOT_OFFERED:
        return Rejection("is not offered by NVIDIA's device plugin", reason="not_offered")
    if tenure.state is CardState.WHOLE:
        return Rejection("is held by a whole-card pod", reason="whole_card_pod")
    if tenure.state is not CardState.FREE:
        return Rejection("is reserved for shares", card.pods, reason="shares")
    return None


def _may_fit(demand: Demand, card: CardUsage) -> bool:
    """Return False for a full card, for which the filters would spend their time on a message."""
    return card.unbooked.memory_mib >= demand.share.memory_on(card.card.memory_mib) or demand.resizes


def _enough_fit(demand: Demand, node: NodeUsage) -> bool:
    needed = demand.share.count
    for card in node.cards:
        needed -= _may_fit(demand, card) and fits(demand, card)
        if not needed:
            return True
    return False
