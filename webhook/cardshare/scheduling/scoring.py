"""Which of the nodes and cards that fit a pod it is given."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from heapq import nsmallest
from itertools import islice
from operator import attrgetter, itemgetter
from typing import NamedTuple

from cardshare.books.allocation import Allocation, CardShare
from cardshare.books.usage import CardUsage, NodeUsage
from cardshare.books.view import BooksView
from cardshare.scheduling import replicas
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.packing import NO_ROOM, NodeState, Rank, cards_of, most_copies, packer_for, state_of
from cardshare.scheduling.verdicts import fits_node, fitting_cards, has_relatives, remembered
from cardshare.scheduling.workload import Ask

# The highest score that the scheduler takes from an extender.
MAX_SCORE = 10
# A group of unknown size starts where up to this many pods like its first would fit.
_GROWTH_PODS = 8
# A replica looks for a card with fewer of its kind on at most this many nodes.
_NODES_FOR_A_REPLICA = 32

Preference = tuple[bool, bool, int, bool, int]
_Liking = tuple[Preference, bool, int]
_has_holds = attrgetter("has_holds")


class _Offer(NamedTuple):
    """Some nodes, the state of each (None if it has no cards), and the number of nodes in each state."""

    names: list[str]
    states: list[NodeState | None]
    counts: dict[NodeState, int]

    @classmethod
    def of(cls, books: BooksView, names: Iterable[str]) -> "_Offer":
        names = list(names)
        states = books.summaries(names, state_of)
        return cls(names, states, Counter(filter(None, states)))


def preference(demand: Demand, card: CardUsage) -> Preference:
    """Rank a card by what matters more than packing and the scheduler's scores. Higher is better.

    In order: room is held there for the pod, the card has its affinity tag, its group's pods are there, no
    other pod's hold has to yield, and a group of unknown size has room to grow.
    """
    share, group = demand.share, demand.group if demand.starts_group else None
    return (
        any(map(demand.owns, card.holds)),
        share.affinity is not None and any(pod.share.affinity == share.affinity for pod in card.pods),
        len(group.present(card.pods)) if group else 0,
        not card.holds or card.free.covers(demand.wanted(card)),
        min(card.free.copies(demand.room(card)), _GROWTH_PODS) if _may_grow(demand) else 0,
    )


def fitting_nodes(books: BooksView, demand: Demand, names: Iterable[str]) -> list[str]:
    """Return the nodes to offer the scheduler, out of the named ones. It is empty only if none fits.

    When packing, that is the one node where the pod costs least, so that no other score can undo the choice.
    With `spread`, or for a pod with preferences of its own, it is all the nodes that it prefers most.
    """
    if demand.anchor:
        names = [name for name in names if name == demand.anchor.node]
    if books.settings.spread or demand.pod.spec.prefers_nodes:
        return _preferred(demand, names)
    offer = _Offer.of(books, names)
    if not (demand.starts_group or demand.share.affinity or any(map(_has_holds, offer.counts))):
        return _apart(demand, offer, _cheapest(demand, offer))
    # The nodes are tried in the order of what the pod may think of them, which can be more than it does.
    hopes = _hopes(demand, offer)
    levels = {*hopes.values(), *map(_with_growth, range(_GROWTH_PODS) if _may_grow(demand) else ())}
    for least in sorted(levels, reverse=True):
        hopeful = _Offer.of(books, (name for name, hope in hopes.items() if hope >= least))
        if found := _cheapest(demand, hopeful, least):
            return _apart(demand, hopeful, found, least)
    return []


def node_scores(books: BooksView, demand: Demand, names: Iterable[str]) -> dict[str, int]:
    """Score the named nodes by their cost or, with `spread`, by how empty they are.

    The best get `MAX_SCORE`, and the score falls by one each time that the place in the ranking doubles.
    """
    offer = _Offer.of(books, names)
    if books.settings.spread:
        ranks = {s: Rank(False, False, False, 0, False, s.fullness, -s.free_cards) for s in offer.counts}
    else:
        ranks = _estimated_ranks(demand, offer)
    places = {rank: place for place, rank in enumerate(sorted(set(ranks.values())))}
    scores = {
        state: 0 if rank.no_room else max(MAX_SCORE - places[rank].bit_length(), 0)
        for state, rank in ranks.items()
    }
    return {name: scores[state] for name, state in zip(offer.names, offer.states, strict=True) if state}


def allocate(demand: Demand, node: NodeUsage, *, spread: bool = False) -> Allocation | None:
    """Return the cards that the pod gets on this node, or None if it does not fit.

    Among the preferred cards where loans suffer least, it takes the one that costs least, and then the
    tightest. With `spread` it takes the emptiest. A replica moves to a card in use with fewer of its kind.
    """
    cards = _chosen_cards(demand, node, spread=spread)
    return allocation_of(demand, cards) if cards else None


def allocation_of(demand: Demand, cards: Sequence[CardUsage]) -> Allocation:
    """Return the pod's share of each of these cards, in the order of their indexes."""
    share, in_order = demand.share, sorted(cards, key=lambda card: card.card.index)
    given = tuple(CardShare.of(share, card.card) for card in in_order)
    return Allocation(cards[0].ref.node, given, fraction_limit=share.fraction_limit)


def _chosen_cards(demand: Demand, node: NodeUsage, *, spread: bool = False) -> list[CardUsage]:
    cards = _fitting_cards(demand, node)
    if len(cards) <= demand.share.count:
        return cards
    priced = not spread and demand.share.count == 1
    costs = {_priced_by(card): card for card in cards} if priced else {}
    worth = {key: _rank(demand, node, [card]).cost for key, card in costs.items()} if len(costs) > 1 else {}

    def merit(card: CardUsage) -> tuple[object, ...]:
        used, free = len(card.pods), card.free
        cost = worth[_priced_by(card)] if worth else 0
        packing = (-used, free.time, free.memory_mib) if spread else (used > 0, -free.memory_mib, -free.time)
        return (_liking(demand, card), -cost, packing, -card.card.index)

    def best_of(ranked: list[CardUsage]) -> list[CardUsage]:
        return ranked[:1] if demand.share.count == 1 else _closest_cards(demand, ranked)

    ranked = sorted(cards, key=merit, reverse=True)
    best, workload = best_of(ranked), replicas.workload_of(demand.pod)
    if not (together := replicas.on_cards(workload, best)):
        return best
    least = min(_liking(demand, card) for card in best)
    in_use = [card for card in ranked if card.pods and _liking(demand, card) >= least]
    apart = sorted(in_use, key=lambda card: replicas.on_cards(workload, [card]))[: demand.share.count]
    return apart if len(apart) == len(best) and replicas.on_cards(workload, apart) < together else best


def _priced_by(card: CardUsage) -> tuple[object, ...]:
    return card.card.model, card.card.memory_mib, card.free, card.headroom_mib


def _liking(demand: Demand, card: CardUsage) -> _Liking:
    return preference(demand, card), not demand.recalls_a_loan(card), -demand.contention(card)


def _apart(demand: Demand, offer: _Offer, cheapest: list[str], least: Preference | None = None) -> list[str]:
    """Return a node where fewer replicas share the pod's card, and then its node, or else the cheapest.

    Only cards that are in use count, so a replica never opens a card just to be apart.
    """
    workload = replicas.workload_of(demand.pod)
    home = next(demand.books.nodes(cheapest), None)
    if workload is None or home is None or not (on_home := replicas.on_node(home)[workload]):
        return cheapest
    cards = _chosen_cards(demand, home)
    best, worst = (replicas.on_cards(workload, cards), on_home), _rank(demand, home, cards).drawbacks()
    ranks = _estimated_ranks(demand, offer, in_use=True)
    with_room = demand.books.nodes(name for _, name in _best_first(offer, ranks))
    for node in islice(_fewest_first(workload, with_room), _NODES_FOR_A_REPLICA):
        cards = _chosen_cards(demand, node)
        crowding = (replicas.on_cards(workload, cards), replicas.on_node(node)[workload])
        usable = cards and all(c.pods and (not least or preference(demand, c) >= least) for c in cards)
        if usable and crowding < best and _rank(demand, node, cards).drawbacks() <= worst:
            best, cheapest = crowding, [node.node.name]
        if best <= (0, crowding[1]):
            break
    return cheapest


def _fewest_first(workload: str, nodes: Iterable[NodeUsage]) -> Iterator[NodeUsage]:
    """Yield the nodes by their number of replicas. Those with none come before the rest are looked at."""
    later = []
    for node in nodes:
        if replicas.on_node(node)[workload]:
            later.append(node)
        else:
            yield node
    yield from sorted(later, key=lambda node: replicas.on_node(node)[workload])


def _closest_cards(demand: Demand, ranked: list[CardUsage]) -> list[CardUsage]:
    """Choose several cards: the preferred ones, then those of one model, and then the most closely linked.

    A set is grown from each card in turn. Ties go to the cards that come first in `ranked`.
    """
    liking = {card.ref: _liking(demand, card) for card in ranked}

    def quality(cards: list[CardUsage]) -> tuple[list[_Liking], int, list[int]]:
        links = [a.card.link_to(b.card) for position, a in enumerate(cards) for b in cards[:position]]
        return (sorted(liking[c.ref] for c in cards), -len({c.card.model for c in cards}), sorted(links))

    def grown(first: CardUsage) -> list[CardUsage]:
        chosen = [first]
        while len(chosen) < demand.share.count:
            rest = (card for card in ranked if all(card is not taken for taken in chosen))
            chosen = max(([*chosen, card] for card in rest), key=quality)
        return chosen

    return ranked if len(ranked) == demand.share.count else max(map(grown, ranked), key=quality)


def _may_grow(demand: Demand) -> bool:
    """Return whether the pod starts a group of unknown size."""
    return demand.group is not None and demand.starts_group and demand.group.planned_count < 2


def _with_growth(pods: int) -> Preference:
    """Return the preference for a card that has no holds, and none of the pod's relatives."""
    return (False, False, 0, True, pods)


def _hopes(demand: Demand, offer: _Offer) -> dict[str, Preference]:
    """Return the highest preference that the pod may have for each node. For some nodes it is exact."""
    share, may_grow = demand.share, _may_grow(demand)
    ordinary = {
        state: _with_growth(min(most_copies(share, state), _GROWTH_PODS) if may_grow else 0)
        for state in offer.counts
    }
    has_ties, hopes = demand.starts_group or share.affinity, {}
    for name, state in zip(offer.names, offer.states, strict=True):
        if state is None:
            continue
        node = demand.books.node(name) if has_ties or state.has_holds else None
        if node is None or not (state.has_holds or has_relatives(demand, node)):
            hopes[name] = ordinary[state]
        elif fits_node(demand, node):
            hopes[name] = _node_preference(demand, node)
    return hopes


def _cheapest(demand: Demand, offer: _Offer, least: Preference | None = None) -> list[str]:
    """Return the best node that has cards of at least this preference, or none.

    The filters run only until no estimate promises a better node.
    """
    best: tuple[Rank, str] | None = None
    for estimate, name in _best_first(offer, _estimated_ranks(demand, offer)):
        if best and best[0] <= estimate:
            break
        node = demand.books.node(name)
        if node and (cards := _preferred_cards(demand, node, least)):
            # Where every node has borrowers, this spares pricing each of them.
            if best:
                strain = remembered(node, (demand.shape, least), partial(_strain, demand, node, cards))
                if best[0] <= estimate._replace(recalls=strain[0], contention=strain[1]):
                    continue
            found = (_rank(demand, node, cards), name)
            if found[0] <= estimate:
                return [name]
            best = min(best or found, found)
    return [best[1]] if best else []


def _best_first(offer: _Offer, ranks: dict[NodeState, Rank]) -> Iterator[tuple[Rank, str]]:
    """Yield the nodes that may have room, best first. They are sorted only if the first will not do."""
    first = min(ranks, key=ranks.__getitem__, default=None)
    if first is None or ranks[first].no_room:
        return
    yield ranks[first], offer.names[offer.states.index(first)]
    ranked = ((ranks[state], name) for name, state in zip(offer.names, offer.states, strict=True) if state)
    yield from sorted((pair for pair in ranked if pair[0] is not NO_ROOM), key=itemgetter(0))[1:]


def _estimated_ranks(demand: Demand, offer: _Offer, *, in_use: bool = False) -> dict[NodeState, Rank]:
    """Rank the states as if no tag or loan were in the way, and each card had its node's top headroom."""
    packer, ask = packer_for(demand.books), _ask(demand, in_use=in_use)
    if ask.borrower is None:
        ranks = packer.estimates(ask, offer.counts)
    else:
        ranks, by_headroom = {}, defaultdict[int, dict[NodeState, int]](dict)
        for state, number in offer.counts.items():
            by_headroom[state.headroom_mib][state] = number
        for kept_mib, states in by_headroom.items():
            ranks |= packer.estimates(ask._replace(kept_mib=kept_mib), states)
    if demand.resizes:
        return {state: Rank.of(state) for state in ranks}
    # The pod may own some held room. A quota, or members that are there, may let a group do with less.
    for state in offer.counts if demand.starts_group else filter(_has_holds, offer.counts):
        if ranks[state].no_room:
            ranks[state] = Rank.of(state, False, 0) if state.has_holds else Rank.of(state)
    return ranks


def _ask(demand: Demand, *, in_use: bool = False) -> Ask:
    """Return what to price: the pod itself or, for the first member of a planned group, all its members."""
    ask = Ask.of(demand.pod)
    if demand.group and demand.starts_group and demand.plan:
        name = demand.group.key.name
        ask = ask.for_group([(plan.share, len(plan.ordinals_in(name))) for plan in demand.group.plans])
    if demand.share.borrows or in_use:
        return ask._replace(borrower=demand.share if demand.share.borrows else None, in_use=in_use)
    return ask


def _rank(demand: Demand, node: NodeUsage, cards: list[CardUsage]) -> Rank:
    """Return the best rank that the pod can have on some of these cards."""
    ask, count = _ask(demand), demand.share.count
    recalls, contention = least = _strain(demand, node, cards)
    if node.has_loans or ask.borrower:
        cards = [card for card in cards if (demand.recalls_a_loan(card), demand.contention(card)) <= least]
    if ask.borrower:
        if count == 1 and len({card.headroom_mib for card in cards}) > 1:
            return min(_rank(demand, node, [card]) for card in cards)
        ask = ask._replace(kept_mib=min(card.headroom_mib for card in cards))
    rank = packer_for(demand.books).rank(ask, state_of(node), cards_of(cards))
    return rank._replace(recalls=recalls, contention=contention) if any(least) else rank


def _strain(demand: Demand, node: NodeUsage, cards: list[CardUsage]) -> tuple[bool, int]:
    """Return whether the best choice among these cards of the node recalls a loan, and its contention."""
    if not (node.has_loans or demand.share.borrows):
        return False, 0
    strains = ((demand.recalls_a_loan(card), demand.contention(card)) for card in cards)
    return nsmallest(demand.share.count, strains)[-1]


def _fitting_cards(demand: Demand, node: NodeUsage) -> list[CardUsage]:
    return remembered(node, (demand.shape, "cards"), lambda: fitting_cards(demand, node))


def _preferred_cards(demand: Demand, node: NodeUsage, least: Preference | None) -> list[CardUsage]:
    """Return the node's cards that fit and have at least this preference, or none if they are too few."""
    cards = _fitting_cards(demand, node)
    if least:
        cards = [card for card in cards if preference(demand, card) >= least]
    return cards if len(cards) >= demand.share.count else []


def _preferred(demand: Demand, names: Iterable[str]) -> list[str]:
    """Return the nodes that fit the pod and that it prefers most, and of those where loans suffer least."""
    fitting = [node for node in demand.books.nodes(names) if fits_node(demand, node)]
    if demand.starts_group or demand.share.affinity or any(node.has_holds for node in fitting):
        likings = [_node_preference(demand, node) for node in fitting]
        best = max(likings, default=None)
        fitting = [node for node, liking in zip(fitting, likings, strict=True) if liking == best]
    strains = [_node_strain(demand, node) for node in fitting]
    least = min(strains, default=None)
    return [node.node.name for node, strain in zip(fitting, strains, strict=True) if strain == least]


def _node_strain(demand: Demand, node: NodeUsage) -> tuple[bool, int]:
    if not (node.has_loans or demand.share.borrows):
        return False, 0
    return remembered(node, (demand.shape, None), lambda: _strain(demand, node, _fitting_cards(demand, node)))


def _node_preference(demand: Demand, node: NodeUsage) -> Preference:
    def compute() -> Preference:
        return sorted(preference(demand, card) for card in _fitting_cards(demand, node))[-demand.share.count]

    return remembered(node, (demand.shape, "preference"), compute)
