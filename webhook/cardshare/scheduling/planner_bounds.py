"""A first bound on what making room on a node costs, quick enough to work out for every node of a cluster.

It looks only at budgets, priorities and amounts, in tables that are made once for each usage of a node.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from itertools import accumulate, chain, filterfalse
from operator import itemgetter
from typing import NamedTuple

from cardshare.books.cards import Card, CardState
from cardshare.books.records import BasePod, Pod
from cardshare.books.usage import NodeUsage, memoized
from cardshare.k8s.host import HostResources
from cardshare.scheduling.needs import OWN_ROLES, MayGo, Needs
from cardshare.scheduling.victims import NO_PRIORITY, Cost
from cardshare.share.model import WHOLE_CARD

# A pod's rank is its priority, with the idle pods before the busy ones. These two are below and above any.
_NOBODY, _NEVER = 2 * NO_PRIORITY, -2 * NO_PRIORITY


class _Stock(NamedTuple):
    """Something that pods have taken. `rooms[n]` is free once the pods up to `ranks[n]` have gone.

    Pods that are in the way whatever their size each take 1 of a stock of 0.
    """

    rooms: list[int]
    ranks: list[int]
    largest_first: list[tuple[int, int]]

    @classmethod
    def of(cls, size: int, takers: Iterable[tuple[BasePod, int]]) -> "_Stock":
        taken = sorted([(_rank(pod), amount) for pod, amount in takers if amount and not pod.deleted])
        amounts = [*map(itemgetter(1), taken)]
        rooms = [*accumulate(amounts, initial=size - sum(amounts))]
        ranks = [_NOBODY, *map(itemgetter(0), taken), _NEVER]
        return cls(rooms, ranks, sorted(taken, key=itemgetter(1), reverse=True))

    def rank_for(self, wanted: int) -> int:
        return self.ranks[bisect_left(self.rooms, wanted)]

    def fewest(self, wanted: int, highest_rank: int) -> int:
        """Return how few pods up to this rank could free enough."""
        lacking, pods = wanted - self.rooms[0], 0
        for rank, amount in self.largest_first:
            if lacking <= 0:
                break
            if rank <= highest_rank:
                lacking, pods = lacking - amount, pods + 1
        return pods


_Lacks = list[tuple[_Stock, int]]


class _Outline(NamedTuple):
    """A node's running pods by rank. `stocks` are those that have been asked for, card by card.

    `headrooms` has the least headroom on each card, which stays unless every pod goes.
    """

    pods: list[BasePod]
    ranks: list[int]
    idle: list[str]
    widest: int
    headrooms: list[int]
    exclusions: set[str | None]
    stocks: dict[object, list[_Stock]]


def rough_cost(needs: Needs, usage: NodeUsage, may_go: MayGo) -> Cost | None:
    """Return a cost that no plan on the node is below, or None if the node has no plan."""
    pod, count = needs.pod, needs.pod.share.count
    if pod.whole and usage.node.tenures is None:
        return None
    outline = _outline(usage)
    cards, on_host = _lacks_on_cards(needs, usage, outline), _lacks_on_host(pod, usage, outline)
    if len(cards) < count:
        return None
    rank = max([cards[count - 1][0], *(stock.rank_for(wanted) for stock, wanted in on_host)])
    if rank == _NOBODY:
        return Cost()
    # One of these pods has to go.
    candidates = filter(may_go, outline.pods[bisect_left(outline.ranks, rank) :])
    if (first := next(candidates, None)) is None:
        return None
    unprotected = next(filterfalse(needs.is_protected, chain([first], candidates)), None)
    highest, violations = unprotected or first, int(not unprotected)
    rank = _rank(highest)
    each = sorted([_fewest(lacks, rank) for least, lacks in cards if least <= rank])[:count]
    pods = max(1, each[-1], -(-sum(each) // outline.widest), _fewest(on_host, rank))
    priority_sum = highest.priority + outline.pods[0].priority * (pods - 1)
    if highest.idle_since:
        return Cost(violations, highest.priority, 0, pods, priority_sum, outline.idle[0])
    return Cost(violations, highest.priority, max(1, pods - len(outline.idle)), pods, priority_sum)


def _rank(pod: BasePod) -> int:
    return 2 * pod.priority + (not pod.idle_since)


def _fewest(lacks: _Lacks, highest_rank: int) -> int:
    most = 0
    for stock, wanted in lacks:
        most = max(most, stock.fewest(wanted, highest_rank))
    return most


def _lacks_on_cards(needs: Needs, usage: NodeUsage, outline: _Outline) -> list[tuple[int, _Lacks]]:
    """Return what the pod lacks on each card, with the rank up to which pods must go, lowest first."""

    def stocks(key: object, measure: Callable[[Pod, Card], int], size: int = 0) -> list[_Stock]:
        if key not in outline.stocks:
            takers = ([(pod, measure(pod, card.card)) for pod in card.pods] for card in usage.cards)
            outline.stocks[key] = [_Stock.of(size, on_card) for on_card in takers]
        return outline.stocks[key]

    share, is_new, found, in_the_way = needs.pod.share, not needs.pod.node, [], []
    own, apart = share.exclusion, share.anti_affinity
    if is_new and not outline.exclusions <= {own}:
        in_the_way.append(stocks(("exclusion", own), lambda pod, _: pod.share.exclusion != own))
    if is_new and apart:
        in_the_way.append(stocks(("apart", apart), lambda pod, _: pod.share.anti_affinity == apart))
    if is_new and not share.paced:
        in_the_way.append(stocks("guaranteed", lambda pod, _: pod.share.guaranteed))
    for position, (card, memory) in enumerate(zip(usage.cards, outline.stocks[_Outline], strict=True)):
        if wanted := needs.wanted(card):
            memory_mib, time, headroom = wanted
            room = memory_mib + headroom
            if is_new and outline.headrooms[position]:
                room = max(room, min(memory_mib + outline.headrooms[position], card.card.memory_mib))
            rank, lacks = memory.rank_for(room), [(memory, room)]
            if in_the_way or time > card.unbooked.time:
                lacks += [(each[position], 0) for each in in_the_way]
                lacks += [(stocks("time", _time, WHOLE_CARD)[position], time)] if time else []
                rank = max([stock.rank_for(amount) for stock, amount in lacks])
            found.append((rank, lacks))
    return sorted(found, key=itemgetter(0))


def _lacks_on_host(pod: Pod, usage: NodeUsage, outline: _Outline) -> _Lacks:
    """At best, cardshare's own pods take none of the node's CPU and memory."""
    if usage.host.free.covers(pod.host):
        return []
    if HostResources not in outline.stocks:
        outline.stocks[HostResources] = [
            _Stock.of(size, [(other, other.host[position]) for other in outline.pods])
            for position, size in enumerate(usage.node.host)
        ]
    return [pair for pair in zip(outline.stocks[HostResources], pod.host, strict=True) if pair[1]]


@memoized
def _outline(usage: NodeUsage) -> _Outline:
    others = [pod for pod in usage.host.others if pod.role not in OWN_ROLES]
    owners = {pod.full_name: pod for pod in others if pod.gpus}
    memory = []
    for card in usage.cards:
        takers: list[tuple[BasePod, int]] = [(pod, pod.given(card.card).memory_mib) for pod in card.pods]
        state, name = usage.node.tenure_of(card.card) or (None, None)
        if state is CardState.WHOLE and name in owners and not takers:
            takers = [(owners[name], card.card.memory_mib)]
        memory.append(_Stock.of(card.card.memory_mib, takers))
    pods = sorted((pod for pod in (*usage.pods, *others) if not pod.deleted), key=_rank)
    widths = [len(usage.cards) if usage.strays else 1, *(pod.share.count for pod in usage.pods)]
    widest = max(widths + [pod.gpus for pod in others])
    idle = sorted(pod.idle_since for pod in pods if pod.idle_since)
    headrooms = [
        card.headroom_mib and min(p.given(card.card).headroom_mib for p in card.pods) for card in usage.cards
    ]
    exclusions = {pod.share.exclusion for pod in usage.pods}
    return _Outline(pods, [*map(_rank, pods)], idle, widest, headrooms, exclusions, {_Outline: memory})


def _time(pod: Pod, card: Card) -> int:
    return pod.given(card).request
