"""The books: what is booked and held on each card, derived from the cluster's live objects.

An event updates a small record and invalidates the usage of the nodes that it affects. A node is added up
again when somebody asks for it. So an event costs the same in any cluster, and no running total can drift.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from cardshare.books.allocation import Allocation, PodHold
from cardshare.books.budgets import read_budget
from cardshare.books.groups import Group, GroupPlan, index_key, index_keys, read_plan
from cardshare.books.quotas import Quota, Spent, read_quota
from cardshare.books.readers import read_node, read_other_pod, read_pod, unreadable_pod
from cardshare.books.records import BasePod, GroupKey, OtherPod, Pod
from cardshare.books.resources import Resources
from cardshare.books.tables import Index, Tables, Tally
from cardshare.books.usage import NodeUsage
from cardshare.books.view import BooksView, T, spent_by
from cardshare.k8s.objects import Json
from cardshare.settings import Settings
from cardshare.share.names import ORDINAL

# How long a planned group keeps its cards after its last member has gone.
GROUP_GRACE_SECONDS = 30


class Books(BooksView):
    """`put_*` takes an object that is new or changed, and `drop_*` needs only its metadata.

    A `put_*` that raises has freed nothing. `revision` rises with every change that could affect a
    placement, and `usage_revision` with those that affect a node's usage.
    With a `clock`, an empty group keeps its cards for a while, and the owner must call `expire`.
    With `as_if_reserved`, a device plugin's free cards count as open: right for a forecast, never for a bind.
    """

    def __init__(
        self, settings: Settings, clock: Callable[[], float] | None = None, *, as_if_reserved: bool = False
    ) -> None:
        super().__init__(settings, Tables(), {})
        self.usage_revision = 0
        self.budget_revision = 0
        self._clock = clock
        self._agents_namespace = settings.agent_user.split(":")[-2]
        self._as_if_reserved = as_if_reserved
        self._assumed: dict[str, Pod] = {}
        self._unsettled: dict[str, Pod] = {}
        # These are all by the pod's UID. `others` are the bound pods that have no share.
        self.booked: Mapping[str, Pod] = self.tables.booked
        self.others: Mapping[str, OtherPod] = self.tables.others
        self.holds: Mapping[str, PodHold] = self.tables.holds.in_force
        # The pods whose Binding or resize has been sent but not yet seen, as they were then. They are booked.
        self.assumed: Mapping[str, Pod] = self._assumed
        # The bound pods whose resize needs a decision, a report or a change of their condition.
        self.unsettled: Mapping[str, Pod] = self._unsettled
        self._lenders = Tally[str]()  # the nodes that have pods whose loan is wanted
        self._plugin_nodes: set[str] = set()

        self._pods_on = Index[str, Pod]()
        self._pods_in = Index[str, Pod]()
        self._others_on = Index[str, OtherPod]()
        self._members = Index[GroupKey, Pod]()
        self._groups_in = Index[str, GroupKey]()
        self._plans = Index[GroupKey, GroupPlan]()

        self._usage: dict[str, NodeUsage] = {}
        # For each way to summarize a node: the summaries, and the nodes that have changed since.
        self._summaries: dict[object, tuple[dict[str, Any], set[str]]] = {}
        self._spent_in: dict[str, dict[Quota, Spent]] = {}
        self._held_before: dict[str, dict[GroupKey | None, Resources]] = {}

    @property
    def revision(self) -> int:
        return self.tables.revision

    @property
    def unwritten_holds(self) -> Mapping[str, PodHold | None]:
        """What `set_hold` has decided and a waiting share's annotation does not yet say, by the pod's UID."""
        return {uid: hold for uid, hold in self.tables.holds.unwritten.items() if uid in self.waiting}

    @property
    def loans_wanted(self) -> Mapping[str, Pod]:
        """The idle pods whose loan a neighbour wants, by UID."""
        pods = (pod for usage in self.nodes(list(self._lenders)) for pod in usage.pods)
        return {
            pod.uid: pod for pod in pods if pod.idle_since and pod.report.loan_wanted and not pod.terminating
        }

    def bound_pod(self, uid: str) -> BasePod | None:
        """Return the pod with this UID if it is on a node, whether or not it has a share."""
        return self.tables.booked.get(uid) or self.tables.others.get(uid)

    def victims_of(self, uid: str) -> list[BasePod]:
        """Return the pods whose room is held for this one and that have not yet gone."""
        return [*filter(None, map(self.bound_pod, self.holds[uid].victims))] if uid in self.holds else []

    def node(self, name: str) -> NodeUsage | None:
        usage = self._usage.get(name)
        if usage is None and name in self.tables.nodes:
            pods, others = self._pods_on.of(name), self._others_on.of(name)
            waiting = self._holding(self.tables.holds.on(name))
            usage = self._usage[name] = self._add_up(self.tables.nodes[name], pods, others, waiting)
        return usage

    def nodes(self, names: Iterable[str] | None = None) -> Iterator[NodeUsage]:
        summed = self._usage.get
        return filter(
            None, (summed(n) or self.node(n) for n in (list(self.tables.nodes) if names is None else names))
        )

    def summaries(self, names: Iterable[str], summarize: Callable[[NodeUsage], T]) -> list[T | None]:
        if summarize not in self._summaries:
            self._summaries[summarize] = {}, set(self.tables.nodes)
        known, stale = self._summaries[summarize]
        known.update((usage.node.name, summarize(usage)) for usage in self.nodes(stale))
        stale.clear()
        return list(map(known.get, names))

    def plugin_nodes(self) -> set[str]:
        """Return the names of the nodes with NVIDIA's device plugin."""
        return self._plugin_nodes

    def node_names(self) -> list[str]:
        return list(self.tables.nodes)

    def group(self, key: GroupKey) -> Group:
        indexed = (plan for name in index_keys(key) for plan in self._plans.of(name))
        plans = (plan for plan in indexed if plan.ordinals_in(key.name))
        departed = self.tables.departed[key][0] if key in self.tables.departed else None
        return Group.of(key, self._members.of(key), plans, departed)

    def pods_on(self, node: str) -> list[Pod]:
        return self._pods_on.of(node)

    def pods_in(self, namespace: str) -> list[Pod]:
        return self._pods_in.of(namespace)

    def quota_used(self, quota: Quota) -> Spent:
        known = self._spent_in.setdefault(quota.namespace, {})
        if quota not in known:
            known[quota] = spent_by(self._pods_in.of(quota.namespace), quota)
        return known[quota]

    def held_before(self, group: Group) -> Resources:
        namespace = group.key.namespace
        if namespace not in self._held_before:
            sums: dict[GroupKey | None, Resources] = {}
            total = Resources()
            for older in sorted(map(self.group, self._groups_in.of(namespace)), key=lambda other: other.age):
                sums[older.key], total = total, total + self._missing(older)
            self._held_before[namespace] = sums | {None: total}
        before = self._held_before[namespace]
        return before.get(group.key, before[None])

    def put_pod(self, obj: Json) -> None:
        """Update a share pod. It stays assumed while it is unchanged, because its Binding may yet succeed."""
        uid = obj["metadata"]["uid"]
        try:
            pod = read_pod(obj)
        except Exception:
            # An unreadable pod never frees room. If it is on a node and was never read, it closes that node.
            if uid not in self.tables.booked:
                self._set_pod(uid, unreadable_pod(obj))
            raise
        if uid not in self._assumed or pod != self._assumed[uid]:
            self._set_pod(uid, pod)

    def drop_pod(self, obj: Json) -> None:
        self._set_pod(obj["metadata"]["uid"], None)

    def keep_pods(self, uids: set[str]) -> None:
        """Drop every share pod but these, which a fresh LIST has shown."""
        for uid in (self.tables.waiting.keys() | self.tables.booked.keys()) - uids:
            self._set_pod(uid, None)

    def put_other_pod(self, obj: Json) -> None:
        self._set_other_pod(obj["metadata"]["uid"], read_other_pod(obj, self._agents_namespace))

    def drop_other_pod(self, obj: Json) -> None:
        self._set_other_pod(obj["metadata"]["uid"], None)

    def put_node(self, obj: Json) -> None:
        name = obj["metadata"]["name"]
        try:
            node = read_node(obj)
        except Exception:
            self.drop_node(obj)
            raise
        if node and self._as_if_reserved:
            node = node.opened()
        if node is None:
            self.drop_node(obj)
        elif node != self.tables.nodes.get(name):
            self.tables.nodes[name] = node
            (self._plugin_nodes.add if node.tenures else self._plugin_nodes.discard)(name)
            self._node_changed(name)

    def drop_node(self, obj: Json) -> None:
        name = obj["metadata"]["name"]
        self._node_changed(name)
        self.tables.nodes.pop(name, None)
        for known, stale in self._summaries.values():
            known.pop(name, None)
            stale.discard(name)
        self._plugin_nodes.discard(name)

    def put_statefulset(self, obj: Json) -> None:
        uid, plan = obj["metadata"]["uid"], read_plan(obj, self.settings)
        if uid in self.tables.statefulsets and self.tables.statefulsets[uid] == plan:
            return
        self.drop_statefulset(obj)
        self.tables.statefulsets[uid] = plan
        if plan:
            self._plans.put(index_key(plan), uid, plan)
            self._plan_changed(plan)

    def drop_statefulset(self, obj: Json) -> None:
        self.tables.revision += 1
        if plan := self.tables.statefulsets.pop(obj["metadata"]["uid"], None):
            self._plans.drop(index_key(plan), plan.uid)
            self._plan_changed(plan)

    def put_quota(self, obj: Json) -> None:
        quota = read_quota(obj)
        if quota is None:
            self.drop_quota(obj)
        elif quota not in self.tables.quotas.of(quota.namespace):
            self.tables.quotas.put(quota.namespace, quota.name, quota)
            self._namespace_changed(quota.namespace)
            self._groups_changed(quota.namespace)

    def drop_quota(self, obj: Json) -> None:
        namespace = obj["metadata"]["namespace"]
        if namespace in self.tables.quotas:
            self._namespace_changed(namespace)
            self._groups_changed(namespace)
            self.tables.quotas.drop(namespace, obj["metadata"]["name"])

    def put_budget(self, obj: Json) -> None:
        budget = read_budget(obj)
        if budget not in self.tables.budgets.of(budget.namespace):
            self.tables.budgets.put(budget.namespace, budget.name, budget)
            self.tables.revision += 1
            self.budget_revision += 1

    def drop_budget(self, obj: Json) -> None:
        self.tables.budgets.drop(obj["metadata"]["namespace"], obj["metadata"]["name"])
        self.tables.revision += 1
        self.budget_revision += 1

    def assume(self, pod: Pod, allocation: Allocation) -> None:
        """Book an allocation ahead of the write that records it, which must carry `pod.version`."""
        self._set_pod(pod.uid, pod.bound_to(allocation))
        self._assumed[pod.uid] = pod

    def forget(self, pod: Pod) -> None:
        """Undo `assume` for a pod whose write was refused."""
        if self._assumed.get(pod.uid) is pod:
            self._set_pod(pod.uid, pod)

    def set_hold(self, uid: str, hold: PodHold | None) -> None:
        """Give a pod that asks for room a hold, or end the one that it has, whatever its annotation says."""
        if (pod := self.asking(uid)) and self.tables.holds.decide(pod, hold):
            self._hold_changed(pod, self.tables.holds.release(pod))
            self._hold_changed(pod, self.tables.holds.apply(pod))

    def set_detours(self, uids: set[str]) -> None:
        self.tables.revision += uids != self.tables.detours
        self.tables.detours = uids

    def expire(self) -> None:
        """Free the cards of the groups that have been empty for too long."""
        for key, (_, deadline) in list(self.tables.departed.items()):
            if self._clock and self._clock() >= deadline:
                self._group_changed(key)
                del self.tables.departed[key]
                self._groups_in.drop(key.namespace, key)
                self._namespace_changed(key.namespace)

    def _set_pod(self, uid: str, pod: Pod | None) -> None:
        tables = self.tables
        self._assumed.pop(uid, None)
        old = tables.booked.get(uid) or tables.waiting.get(uid)
        if old is pod or (old and pod and old == pod):
            return
        tables.revision += 1
        if old:
            self._count(old, -1)
            if old.allocation:
                self._unbook(old, old.allocation.node, pod)
        if pod:
            self._count(pod, 1)
            if pod.allocation:
                self._book(pod, pod.allocation.node)
        if pod and not pod.allocation:
            self._set_asking(uid, pod, tables.waiting)
        elif (pod and pod.wanted) or (old and (old.wanted or not old.allocation)):
            self._set_asking(uid, pod.asking() if pod else None, tables.resizing)

    def _set_other_pod(self, uid: str, pod: OtherPod | Pod | None) -> None:
        old = self.tables.others.get(uid) or self.tables.waiting_whole.get(uid)
        if old == pod:
            return
        if isinstance(old, OtherPod):
            del self.tables.others[uid]
            self._others_on.drop(old.node, uid)
        if isinstance(pod, OtherPod):
            self.tables.others[uid] = pod
            self._others_on.put(pod.node, uid, pod)
        for record, change in ((old, -1), (pod, 1)):
            if isinstance(record, OtherPod):
                self.tables.priorities.change(record.priority, change)
                self._invalidate(record.node)
        if isinstance(old, Pod) or isinstance(pod, Pod):
            self.tables.revision += 1
            self._set_asking(uid, pod if isinstance(pod, Pod) else None, self.tables.waiting_whole)

    def _set_asking(self, uid: str, pod: Pod | None, table: dict[str, Pod]) -> None:
        """Replace the record with which a pod asks for room. Its hold stays while it asks for the same."""
        if old := self.asking(uid):
            self._hold_changed(old, self.tables.holds.release(old))
            for each in (self.tables.waiting, self.tables.waiting_whole, self.tables.resizing):
                each.pop(uid, None)
            if pod is None or (pod.share, pod.node) != (old.share, old.node):
                self.tables.holds.unwritten.pop(uid, None)
        if pod:
            table[uid] = pod
            self._hold_changed(pod, self.tables.holds.apply(pod))

    def _count(self, pod: Pod, change: int) -> None:
        report = pod.report
        self.tables.priorities.change(pod.priority - 1 if report.idle_since else pod.priority, change)
        for controller in pod.displaced:
            self.tables.displaced.change(controller, change)
        if report.loan_wanted:
            self._lenders.change(pod.node, change)

    def _book(self, pod: Pod, node: str) -> None:
        self.tables.booked[pod.uid] = pod
        if pod.version:
            self._unsettled[pod.uid] = pod
        self._pods_on.put(node, pod.uid, pod)
        self._pods_in.put(pod.namespace, pod.uid, pod)
        if pod.share.group:
            key = GroupKey(pod.namespace, pod.share.group)
            self._group_changed(key)
            self.tables.departed.pop(key, None)
            self._members.put(key, pod.uid, pod)
            self._groups_in.put(key.namespace, key, key)
        self._invalidate(node)
        self._namespace_changed(pod.namespace)

    def _unbook(self, pod: Pod, node: str, successor: Pod | None) -> None:
        del self.tables.booked[pod.uid]
        if pod.version:
            del self._unsettled[pod.uid]
        self._pods_on.drop(node, pod.uid)
        self._pods_in.drop(pod.namespace, pod.uid)
        if pod.share.group:
            key = GroupKey(pod.namespace, pod.share.group)
            self._group_changed(key)
            self._members.drop(key, pod.uid)
            if key not in self._members and not successor and self._clock and self.group(key).plans:
                self.tables.departed[key] = (pod, self._clock() + GROUP_GRACE_SECONDS)
            elif key not in self._members:
                self._groups_in.drop(key.namespace, key)
        self._invalidate(node)
        self._namespace_changed(pod.namespace)

    def _hold_changed(self, pod: Pod, hold: PodHold | None) -> None:
        if hold:
            self._invalidate(hold.allocation.node)
            self._namespace_changed(pod.namespace)

    def _missing(self, group: Group) -> Resources:
        """Return what a group lacks on all its cards together."""
        home = group.holder and group.holder.allocation
        if not home or home.node not in self.tables.nodes:
            return Resources()
        here = [
            pod for pod in self.pods_on(home.node) if pod.allocation and pod.allocation.uuids == home.uuids
        ]
        cards = (card for card in self.tables.nodes[home.node].cards if card.uuid in home.uuids)
        return Resources.total(group.missing_on(card, here) for card in cards)

    def _invalidate(self, node: str) -> None:
        if node in self.tables.nodes:
            self.tables.revision += 1
            self.usage_revision += 1
            self._usage.pop(node, None)
            for _, stale in self._summaries.values():
                stale.add(node)

    def _node_changed(self, name: str) -> None:
        self._invalidate(name)
        groups = [*filter(None, (pod.group for pod in self._pods_on.of(name))), *self.departed_from(name)]
        for namespace in {key.namespace for key in groups}:
            self._namespace_changed(namespace)

    def _group_changed(self, key: GroupKey) -> None:
        for pod in self._members.of(key) or self.tables.departed.get(key, ())[:1]:
            self._invalidate(pod.node)

    def _plan_changed(self, plan: GroupPlan) -> None:
        """Find the plan's groups by its ordinals or among those that exist, whichever are fewer."""
        if ORDINAL not in plan.key.name:
            keys = [plan.key]
        elif len(plan.ordinals) <= len(self._groups_in.get(plan.namespace, ())):
            keys = [GroupKey(plan.namespace, plan.key.name.replace(ORDINAL, str(n))) for n in plan.ordinals]
        else:
            keys = [key for key in self._groups_in.of(plan.namespace) if plan.ordinals_in(key.name)]
        for key in keys:
            self._group_changed(key)
        self._namespace_changed(plan.namespace)

    def _namespace_changed(self, namespace: str) -> None:
        """Under a quota, whatever the namespace books changes how much each of its groups may hold.

        Summing a node with such a group calls `held_before`. If nothing has called that since the last
        change, the groups' nodes are invalid already.
        """
        if self.tables.quotas.get(namespace):
            self.tables.revision += 1
            self._spent_in.pop(namespace, None)
            if self._held_before.pop(namespace, None):
                self._groups_changed(namespace)

    def _groups_changed(self, namespace: str) -> None:
        for key in self._groups_in.of(namespace):
            self._group_changed(key)
