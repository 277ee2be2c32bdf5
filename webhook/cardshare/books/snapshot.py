"""The books as they would be with other pods. `why`, the forecast and preemption ask their questions here."""

from collections.abc import Iterable, Sequence

from cardshare.books.allocation import Allocation
from cardshare.books.groups import Group, GroupPlan
from cardshare.books.quotas import Quota, Spent
from cardshare.books.records import BasePod, GroupKey, Node, OtherPod, Pod
from cardshare.books.resources import Resources
from cardshare.books.usage import NodeUsage, node_usage
from cardshare.books.view import BooksView, spent_by


class Snapshot(BooksView):
    """The books without some pods, and with `plan` and `quotas` in place of those of their names.

    It copies nothing and never changes the books, so it is valid only until the books next change.
    """

    def __init__(
        self,
        books: BooksView,
        without: Iterable[BasePod] = (),
        plan: GroupPlan | None = None,
        quotas: Sequence[Quota] = (),
    ) -> None:
        super().__init__(books.settings, books.tables, books.memo)
        self._books = books
        self._plan = plan
        self._quotas = {(quota.namespace, quota.name): quota for quota in quotas}
        self._removed: dict[str, BasePod] = {}
        self._added: dict[str, list[Pod]] = {}
        self._joined: dict[GroupKey | None, list[Pod]] = {}
        # For each quota: what is spent, and that part of it on each node that has changed since.
        self._spent: dict[Quota, tuple[Spent, dict[str, Spent]]] = {}
        self._nodes: dict[str, Node] = {}
        self._touched: set[str] = set()
        self._usage: dict[str, NodeUsage] = {}
        for pod in without:
            self.remove(pod)
        # A group holds only as much room as its quota has.
        for namespace in {quota.namespace for quota in quotas}:
            self._touched.update(pod.node for pod in self.pods_in(namespace) if pod.group)

    def remove(self, pod: BasePod) -> None:
        """Take a pod of the books off its node."""
        if pod.uid not in self._removed:
            self._touch(pod)
            self._removed[pod.uid] = pod

    def add(self, pod: Pod, allocation: Allocation) -> None:
        """Book a pod that the books do not have on a node."""
        bound = pod.bound_to(allocation)
        self._touch(bound)
        self._added.setdefault(allocation.node, []).append(bound)
        self._joined.setdefault(bound.group, []).append(bound)

    def put_node(self, node: Node) -> None:
        """Add a node, or replace the record of the node of that name."""
        self._nodes[node.name] = node
        self._touched.add(node.name)
        self._usage.pop(node.name, None)

    def open_free_cards(self, nodes: Iterable[NodeUsage]) -> list[str]:
        """Count the nodes' free cards as reserved, and return the nodes that have any."""
        found = [usage.node for usage in nodes if usage.node.tenures and usage.node.obtainable()]
        for node in found:
            self.put_node(node.opened())
        return [node.name for node in found]

    def node(self, name: str) -> NodeUsage | None:
        real = self._books.node(name)
        if real is None and name in self._nodes:
            real = node_usage(self._nodes[name], (), (), (), ())
        if real is None or not (name in self._touched or self._replans(real)):
            return real
        if name not in self._usage:
            others = (pod for pod in real.host.others if pod.uid not in self._removed)
            served = self._removed.keys() | {pod.uid for pod in self._added.get(name, ())}
            waiting = (pair for pair in real.host.waiting if pair[0].uid not in served)
            node = self._nodes.get(name, real.node)
            self._usage[name] = self._add_up(node, self.pods_on(name), others, waiting)
        return self._usage[name]

    def node_names(self) -> list[str]:
        return list(dict.fromkeys([*self._books.node_names(), *self._nodes]))

    def group(self, key: GroupKey) -> Group:
        real, plan = self._books.group(key), self._plan
        members = [*self._staying(real.members), *self._joined.get(key, ())]
        plans = list(real.plans)
        if plan and plan.namespace == key.namespace:
            plans = [other for other in plans if other.name != plan.name]
            plans += [plan] if plan.ordinals_in(key.name) else []
        return Group.of(key, members, plans, real.departed)

    def pods_on(self, node: str) -> list[Pod]:
        return [*self._staying(self._books.pods_on(node)), *self._added.get(node, ())]

    def pods_in(self, namespace: str) -> list[Pod]:
        added = (pod for pods in self._added.values() for pod in pods if pod.namespace == namespace)
        return [*self._staying(self._books.pods_in(namespace)), *added]

    def quotas(self, namespace: str) -> list[Quota]:
        return [self._quotas.get((namespace, real.name), real) for real in self._books.quotas(namespace)]

    def quota_used(self, quota: Quota) -> Spent:
        """Only the nodes that have changed are counted again."""
        total, changed = self._spent.get(quota) or (
            self._books.quota_used(quota),
            {name: spent_by(self._books.pods_on(name), quota) for name in self._touched},
        )
        for name, before in changed.items():
            total += spent_by(self.pods_on(name), quota) - before
        self._spent[quota] = total, {}
        return total

    def held_before(self, group: Group) -> Resources:
        return self._books.held_before(group)

    def _staying(self, pods: Iterable[Pod]) -> list[Pod]:
        return [pod for pod in pods if pod.uid not in self._removed]

    def _replans(self, usage: NodeUsage) -> bool:
        plan = self._plan
        return plan is not None and (usage.has_holds or any(pod.share.group for pod in usage.pods))

    def _touch(self, pod: BasePod) -> None:
        """Before a change, invalidate the pod's node and the one on which its group has held room."""
        real = self._books.group(pod.group) if isinstance(pod, Pod) and pod.group else None
        relatives = (*real.members, real.departed, *self._joined.get(real.key, ())[:1]) if real else ()
        for name in (other.node for other in (pod, *relatives) if isinstance(other, Pod | OtherPod)):
            self._touched.add(name)
            self._usage.pop(name, None)
            for quota, (_, changed) in self._spent.items():
                if name not in changed:
                    changed[name] = spent_by(self.pods_on(name), quota)
