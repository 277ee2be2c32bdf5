"""The least that making room on a node can cost, so that only the most promising nodes are searched."""

from collections.abc import Collection

from cardshare.books.usage import NodeUsage
from cardshare.scheduling.needs import Layout, MayGo, Need, Needs, largest_first, layout_of, stake_of
from cardshare.scheduling.victims import NO_PRIORITY, Cost


def least_cost(needs: Needs, usage: NodeUsage, may_go: MayGo, proposed: Collection[str] = ()) -> Cost | None:
    """Return a cost that no plan on the node is below, or None if the node has no plan."""
    budgets, layout = needs.demand.books.budgets, layout_of(usage, whole=needs.pod.whole)

    def among(allowed: MayGo) -> Cost | None:
        cost = _least(needs, usage, layout, allowed, proposed)
        if not (cost and cost.pods and layout.idle):
            return cost
        idle = _least(
            needs, usage, layout, lambda p: bool(p.deleted or p.idle_since) and allowed(p), proposed
        )
        if idle and idle.highest_priority == cost.highest_priority:
            return idle._replace(busy=0, idle_since=layout.idle[min(idle.pods, len(layout.idle)) - 1])
        return cost._replace(busy=max(1, cost.pods - len(layout.idle)))

    if not any(map(budgets, layout.namespaces)):
        return among(may_go)
    if cost := among(lambda pod: may_go(pod) and not needs.is_protected(pod)):
        return cost
    return (cost := among(may_go)) and cost._replace(violations=1)


def _least(
    needs: Needs, usage: NodeUsage, layout: Layout, may_go: MayGo, proposed: Collection[str]
) -> Cost | None:
    """Find the lowest priority at which there are victims enough, and how few of them could do."""
    count, on_cards = needs.pod.share.count, list(needs.on_cards(layout, may_go))
    if len(on_cards) < count or (on_host := _on_host(needs, usage, layout, may_go, proposed)) is None:
        return None
    for level in layout.levels:
        by_card: dict[str, int] = {}
        for slot, need in on_cards:
            if (pods := _fewest(need, level)) is not None and pods < by_card.get(
                slot.usage.ref.card, 1 << 30
            ):
                by_card[slot.usage.ref.card] = pods
        if len(by_card) < count or (for_host := _fewest(on_host, level)) is None:
            continue
        if level == NO_PRIORITY:
            return Cost()
        fewest = sorted(by_card.values())[:count]
        pods = max(1, for_host, fewest[-1], -(-sum(fewest) // layout.widest))
        return Cost(0, level, pods, pods, level + layout.levels[1] * (pods - 1))
    return None


def _on_host(
    needs: Needs, usage: NodeUsage, layout: Layout, may_go: MayGo, proposed: Collection[str]
) -> Need | None:
    forced = needs.clashing(usage, layout, proposed)
    if not all(map(may_go, forced)):
        return None
    # At best a share needs no new reservation, and a whole-card pod ends one for each of its cards.
    cpu, memory, *_ = needs.on_host(usage, layout, -needs.pod.share.count if needs.pod.whole else 0)
    for pod in forced:
        cpu, memory = cpu - pod.host.cpu_milli, memory - pod.host.memory_bytes
    pods = (pod for pod in layout.pods if may_go(pod) and pod not in forced) if max(cpu, memory) > 0 else ()
    return Need(forced, largest_first(stake_of(pod, *pod.host) for pod in pods), cpu, memory)


def _fewest(need: Need, level: int) -> int | None:
    """Return how few running pods up to this priority could meet the need, or None if all could not."""
    forced, optional, first, second = need
    pods = 0
    for pod in forced:
        if not pod.deleted:
            if pod.priority > level:
                return None
            pods += 1
    for_first = pods
    for stake in optional:
        if first <= 0:
            break
        if stake.level <= level:
            first -= stake.first
            for_first += stake.level != NO_PRIORITY
    if second > 0:
        for running, amount in sorted(
            (s.level != NO_PRIORITY, -s.second) for s in optional if s.level <= level
        ):
            if second > 0:
                second, pods = second + amount, pods + running
    return max(pods, for_first) if first <= 0 and second <= 0 else None
