"""What can be asked of the books, or of a snapshot of them. The answers are derived here, once for both."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from cardshare.books.allocation import Allocation, CardRef
from cardshare.books.budgets import Budget
from cardshare.books.groups import Group
from cardshare.books.quotas import Quota, QuotaLeft, Spent, tightest
from cardshare.books.records import GroupKey, Node, OtherPod, Pod
from cardshare.books.resources import Resources
from cardshare.books.tables import Tables
from cardshare.books.usage import CardUsage, GroupHold, NodeUsage, node_usage
from cardshare.settings import Settings

T = TypeVar("T")


class BooksView(ABC):
    """`memo` keeps what others have learned from the books. A snapshot shares it, and the `tables`."""

    def __init__(self, settings: Settings, tables: Tables, memo: dict[object, Any]) -> None:
        self.settings = settings
        self.tables = tables
        self.memo = memo
        # The pods that ask for room, by UID: for a share, for whole cards, or for a change of their share.
        self.waiting: Mapping[str, Pod] = tables.waiting
        self.waiting_whole: Mapping[str, Pod] = tables.waiting_whole
        self.resizing: Mapping[str, Pod] = tables.resizing

    @abstractmethod
    def node(self, name: str) -> NodeUsage | None:
        """Return a node's usage, or None if it publishes no cards."""

    @abstractmethod
    def node_names(self) -> list[str]:
        """Return the names of the nodes that publish cards."""

    @abstractmethod
    def group(self, key: GroupKey) -> Group:
        """Return a group, which is empty if no pod or StatefulSet names it."""

    @abstractmethod
    def pods_on(self, node: str) -> list[Pod]:
        """Return the share pods that are booked on a node, whether or not it publishes cards."""

    @abstractmethod
    def pods_in(self, namespace: str) -> list[Pod]:
        """Return the namespace's booked pods."""

    @abstractmethod
    def quota_used(self, quota: Quota) -> Spent:
        """Return what the booked pods count against a quota."""

    @abstractmethod
    def held_before(self, group: Group) -> Resources:
        """Return what the older groups of the same namespace hold, which this one cannot also hold."""

    def asking(self, uid: str) -> Pod | None:
        """Return the pod with this UID if it asks for room. One that is resized asks for its new share."""
        return self.waiting.get(uid) or self.waiting_whole.get(uid) or self.resizing.get(uid)

    def gave_way(self, controller_uid: str) -> bool:
        """Return whether an idle pod of this controller gave way to a pod that is still there."""
        return controller_uid in self.tables.displaced

    def knows_statefulset(self, uid: str) -> bool:
        return uid in self.tables.statefulsets

    def quotas(self, namespace: str) -> list[Quota]:
        """Return the namespace's quotas on GPU memory or time."""
        return self.tables.quotas.of(namespace)

    def budgets(self, namespace: str) -> list[Budget]:
        return self.tables.budgets.of(namespace)

    def departed_from(self, node: str) -> list[GroupKey]:
        """Return the empty groups that still keep their cards on the node."""
        return [key for key, (pod, _) in self.tables.departed.items() if pod.node == node]

    def has_priority_below(self, priority: int) -> bool:
        """Return whether any pod, bound or waiting, has a lower priority, or is idle at this one."""
        return min(self.tables.priorities, default=priority) < priority

    def nodes(self, names: Iterable[str] | None = None) -> Iterator[NodeUsage]:
        """Yield the nodes that publish cards: all of them, or those named. Each is added up when reached."""
        return filter(None, map(self.node, self.node_names() if names is None else names))

    def summaries(self, names: Iterable[str], summarize: Callable[[NodeUsage], T]) -> list[T | None]:
        """Return a summary of each named node, or None for one that publishes no cards."""
        return [summarize(usage) if usage else None for usage in map(self.node, names)]

    def card(self, ref: CardRef) -> CardUsage | None:
        usage = self.node(ref.node)
        return usage.card(ref.card) if usage else None

    def cards_of(self, allocation: Allocation) -> list[CardUsage]:
        """Return the allocation's cards, but for any that their node no longer lists."""
        usage = self.node(allocation.node)
        return list(filter(None, map(usage.card, allocation.uuids))) if usage else []

    def quotas_left(self, pod: Pod) -> tuple[QuotaLeft, ...]:
        """Return what each of the pod's quotas leaves it.

        What is held for other pods is spent, unless their priority is lower.
        """
        if pod.whole or not (quotas := self.quotas(pod.namespace)):
            return ()
        ahead = [
            (other, allocation)
            for other, allocation in self._holding(self.tables.holds.in_force)
            if other.namespace == pod.namespace
            and other.uid != pod.uid
            and not other.whole
            and other.priority >= pod.priority
            and (pod.group is None or other.group != pod.group or pod.node or other.node)
        ]

        def left_of(quota: Quota) -> QuotaLeft:
            held = (_held(*pair) for pair in ahead if quota.applies_to(pair[0].scopes))
            return QuotaLeft(quota, quota.hard.beyond(sum(held, self.quota_used(quota))))

        return tuple(left_of(quota) for quota in quotas if quota.applies_to(pod.scopes))

    def _holding(self, uids: Iterable[str]) -> list[tuple[Pod, Allocation]]:
        holds = self.tables.holds.in_force
        return [(pod, holds[pod.uid].allocation) for pod in map(self.asking, uids) if pod]

    def _add_up(
        self,
        node: Node,
        pods: Iterable[Pod],
        others: Iterable[OtherPod],
        waiting: Iterable[tuple[Pod, Allocation]],
    ) -> NodeUsage:
        pods = list(pods)
        groups = map(self.group, {*self.departed_from(node.name), *filter(None, (pod.group for pod in pods))})
        holds = [GroupHold(group, self._hold_limit(group)) for group in groups if group.plans]
        return node_usage(node, pods, others, holds, waiting)

    def _hold_limit(self, group: Group) -> Resources | None:
        if group.holder is None or not (quotas := self.quotas_left(group.holder)):
            return None
        return (tightest(quotas) - self.held_before(group)) // group.holder.share.count


def spent_by(pods: Iterable[Pod], quota: Quota) -> Spent:
    """Return what the pods under a quota have booked, plus their largest headroom on each card."""
    memory_mib = time = fraction = 0
    headrooms: dict[tuple[str, str], int] = defaultdict(int)
    for pod in pods:
        if pod.namespace != quota.namespace or not quota.applies_to(pod.scopes):
            continue
        total = pod.total
        memory_mib, time = memory_mib + total.memory_mib, time + total.time
        fraction += pod.share.fraction * pod.share.count
        for card in pod.cards:
            if card.memory_limit_mib:
                headrooms[pod.node, card.uuid] = max(headrooms[pod.node, card.uuid], card.headroom_mib)
    return Spent(memory_mib + sum(headrooms.values()), time, fraction)


def _held(pod: Pod, allocation: Allocation) -> Spent:
    """Return what a hold adds to what its pod has booked."""
    room, fraction = Resources.total(map(pod.lacks, allocation.cards)), pod.share.fraction
    headroom = sum(card.headroom_mib for card in allocation.cards)
    if has := pod.allocation:
        headroom -= sum(card.headroom_mib for card in has.cards)
        fraction -= has.granted(pod.stated).fraction
    return Spent(room.memory_mib + max(headroom, 0), room.time, max(fraction, 0) * pod.share.count)
