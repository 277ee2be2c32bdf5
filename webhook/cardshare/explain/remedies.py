"""The changes that would let a pod run, least harmful first. Each is rehearsed before it is offered."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from cardshare.books.groups import Group
from cardshare.books.quotas import UNLIMITED, Quota, Spent
from cardshare.books.records import BasePod, Pod
from cardshare.books.snapshot import Snapshot
from cardshare.books.usage import NodeUsage
from cardshare.books.view import spent_by
from cardshare.explain.causes import has_room
from cardshare.explain.edits import fewer_cards, smaller_shares
from cardshare.explain.likeness import like_cards
from cardshare.explain.quotas import existing, lifted, requested
from cardshare.explain.rehearsal import Rehearsal, Remedy
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.filters import could_fit
from cardshare.scheduling.planner import plan
from cardshare.scheduling.victims import Choice, Option, Search, cost_of

MayEnd = Callable[[BasePod], bool]

# Each try costs a snapshot, so a search ends after so many.
_TRIES, _NODES_WITH_GROUPS, _ROUNDS = 16, 2, 4
_CLASS = "PriorityClass"


class Adviser:
    """Finds the remedies for a pod that fits none of the `nodes`, which are those that it may use.

    `binding` are the quotas that are too small for it.
    """

    def __init__(self, rehearsal: Rehearsal, nodes: Sequence[NodeUsage]) -> None:
        self._rehearsal, self._run = rehearsal, rehearsal.run
        self._books, self._pod, self._demand = rehearsal.books, rehearsal.pod, rehearsal.demand
        anchor = self._demand.anchor
        self._nodes = [usage for usage in nodes if not anchor or anchor.node == usage.node.name]
        self._unlimited = Remedy(quotas=tuple(map(lifted, rehearsal.quotas)))
        self.binding = self._binding_quotas()

    def remedies(self, *, own_pods_first: bool = False) -> list[Remedy]:
        """Return the remedies. If waiting for Terminating pods is enough, that is the only one.

        Nobody loses anything by a larger quota, only the pod by a smaller share, and a pod that moves comes
        back. With `own_pods_first`, other namespaces' pods are to end only if its own would not do.
        """
        if not self._demand.plan_known:
            return []
        if waiting := self._waiting():
            return [waiting] if waiting.ends else []
        raised = self._raised(Remedy()) if self.binding else None
        found = [raised, self._scoped(), *self._edits(), self._rollout(), self._move(may_raise=not raised)]
        return [*filter(None, found), *sorted(self._endings(raised, own_pods_first), key=self._harm)]

    def openings(self, barred: Mapping[str, Sequence[NodeUsage]]) -> Iterator[Remedy]:
        """For each reason that bars nodes, yield a remedy on one of those nodes that has room."""
        for bar, nodes in barred.items():
            roomy = (usage.node.name for usage in nodes if has_room(self._demand, usage))
            yield from islice(self._working((Remedy(bar=bar), name) for name in roomy), 1)

    def _binding_quotas(self) -> list[Quota]:
        if not self._unlimited.quotas:
            return []
        demand = Demand(Snapshot(self._books, quotas=self._unlimited.quotas), self._pod)
        suitable = [[card] for card, _ in like_cards(demand, self._nodes) if could_fit(demand, card)]

        def binds(quota: Quota) -> bool:
            lacks = (
                self._rehearsal.lacking_on(demand, c, quota, Remedy(), Spent()) for c in suitable or [[]]
            )
            return any(each != Spent() for each in lacks)

        return sorted(filter(binds, self._rehearsal.quotas), key=lambda quota: quota.name)

    def _waiting(self) -> Remedy | None:
        """Return a remedy if the pod will run as things are. It `ends` the Terminating pods in its way."""
        present = self._rehearsal.present_plan
        if present and (found := self._run(Remedy(), present.allocation.node)):
            return replace(
                found, ends=found.victims if all(p.terminating for p in found.victims) else (), victims=()
            )
        leaving = tuple(pod for pod in self._books.pods_in(self._pod.namespace) if pod.terminating)
        return self._run(Remedy(ends=leaving)) if leaving and self.binding else None

    def _raised(self, remedy: Remedy, node: str | None = None) -> Remedy | None:
        """Return the remedy together with quotas that are just large enough."""
        if (unlimited := self._run(replace(remedy, quotas=self._unlimited.quotas), node)) is None:
            return None
        lacking = self._rehearsal.lacking(unlimited)
        larger = tuple(replace(quota, hard=quota.hard + lacks) for quota, lacks in lacking.items())
        return self._run(replace(remedy, quotas=larger), unlimited.allocation.node) if larger else None

    def _scoped(self) -> Remedy | None:
        """Keep the namespace's pods of lower priority out of the quotas that they fill."""
        counted = (
            p
            for p in existing(self._books, self._pod.namespace)
            if any(q.applies_to(p.scopes) for q in self.binding)
        )
        lower = {dict(pod.scopes).get(_CLASS, "") for pod in counted if pod.priority < self._pod.priority}
        own = dict(self._pod.scopes).get(_CLASS, "")
        if not lower or own in lower:
            return None
        # A pod with no class can be left out only by naming the classes that stay in.
        operator, classes = ("In", [own]) if "" in lower else ("NotIn", sorted(lower))
        rule = {"key": _CLASS, "operator": operator, "values": classes}
        return self._run(Remedy(quotas=tuple(replace(q, rules=(*q.rules, rule)) for q in self.binding)))

    def _edits(self) -> Iterator[Remedy]:
        """Yield a smaller share, and one with fewer cards. A running pod keeps its cards."""
        if self._pod.whole:
            return
        smaller = smaller_shares(self._demand, self._nodes, self._quota_left())
        yield from islice(self._working((Remedy(share), node) for share, node in smaller), 1)
        if not self._demand.resizes:
            yield from islice(self._working((Remedy(share), None) for share in fewer_cards(self._demand)), 1)

    def _quota_left(self) -> Spent:
        """An edited pod is made again unless it runs, so it must also stay within the API server's count."""
        others = [pod for pod in existing(self._books, self._pod.namespace) if pod.uid != self._pod.uid]
        lefts = [Spent(UNLIMITED, UNLIMITED, UNLIMITED)]
        for quota, left in self._demand.quotas:
            lefts.append(left)
            if not self._demand.resizes:
                theirs = quota.hard - requested(others, quota)
                lefts.append(replace(theirs, memory_mib=UNLIMITED) if self._pod.share.fraction else theirs)
        return Spent(*(max(min(each), 0) for each in zip(*lefts, strict=True)))

    def _rollout(self) -> Remedy | None:
        """Let a Deployment's rolling update end one more of its old pods."""
        pods = (p for p in self._books.pods_in(self._pod.namespace) if is_predecessor(p, self._pod))
        youngest_first = sorted((p for p in pods if not p.terminating), key=lambda p: p.age, reverse=True)
        return self._run(Remedy(ends=(youngest_first[0],))) if youngest_first else None

    def _move(self, *, may_raise: bool) -> Remedy | None:
        if self._demand.group is None or self._demand.anchor is None:
            return None
        move = Remedy(moves=self._demand.group.anchors)
        return self._run(move) or (self._raised(move) if self._unlimited.quotas and may_raise else None)

    def _endings(self, raised: Remedy | None, own_pods_first: bool) -> Iterable[Remedy]:
        """End pods for their room or their quota. The namespace's own free both, so they are tried too."""
        if raised and (enough := self._within_quota(raised)):
            return [enough]
        found = list(self._ending(self._is_own)) if own_pods_first or self.binding else []
        if not (found and own_pods_first):
            found += self._ending(self._is_unrelated)
        return {(frozenset(pod.uid for pod in each.ends), each.quotas): each for each in found}.values()

    def _ending(self, may_end: MayEnd) -> Iterator[Remedy]:
        """End pods for their room and, if a quota binds too, either end more of them or raise it."""
        room = self._room(self._unlimited if self.binding else Remedy(), may_end)
        if room and self.binding:
            raised = self._raised(room, room.allocation.node) if room.ends else None
            yield from filter(None, (self._within_quota(room), raised))
        elif room:
            yield room

    def _room(self, base: Remedy, may_end: MayEnd) -> Remedy | None:
        """Return the cheapest pods to end. A StatefulSet's group gives up its room only if all of it ends."""
        keys = {pod.group for usage in self._nodes for pod in usage.pods if pod.share.group}
        groups = (group for group in map(self._books.group, filter(None, keys)) if group.plans)
        by_node: dict[str, list[Group]] = {}
        for group in sorted(groups, key=lambda group: (cost_of(self._books, group.members), group.key)):
            if all(map(may_end, group.members)):
                by_node.setdefault(group.members[0].node, []).append(group)
        tries = (self._without_groups(base, groups, may_end) for groups in islice(by_node.values(), _TRIES))
        found = (self._complete(base, None, may_end), *islice(filter(None, tries), _NODES_WITH_GROUPS))
        return min(filter(None, found), key=self._harm, default=None)

    def _without_groups(self, base: Remedy, groups: list[Group], may_end: MayEnd) -> Remedy | None:
        """End all these groups of one node, and then spare each that does less harm so, the dearest first."""

        def without(ended: Iterable[Group]) -> Remedy | None:
            members = tuple(pod for group in ended for pod in group.members)
            return self._complete(replace(base, ends=members), groups[0].members[0].node, may_end)

        best, ended = without(groups), groups
        for spared in reversed(groups):
            rest = [group for group in ended if group is not spared]
            if best and (found := without(rest)) and self._harm(found) <= self._harm(best):
                best, ended = found, rest
        return best

    def _complete(self, remedy: Remedy, node: str | None, may_end: MayEnd) -> Remedy | None:
        """Add the planner's victims, again and again while waiting pods that are ahead take their room."""
        priority = self._pod.priority

        def removable(pod: BasePod) -> bool:
            return bool(self._books.bound_pod(pod.uid)) and (may_end(pod) or pod.priority < priority)

        for _ in range(_ROUNDS):
            trial = self._rehearsal.trial(remedy, node)
            if (found := plan(trial.snapshot, self._pod, trial.nodes, removable=removable)) is None:
                return None
            # The pod evicts those of lower priority by itself, if it may.
            outranking = [pod for pod in found.to_evict if pod.priority >= priority]
            node, before = found.allocation.node, remedy
            for more in (outranking, list(filter(may_end, found.to_evict))):
                remedy = replace(before, ends=(*before.ends, *more))
                if done := self._run(remedy, node):
                    return done
        return None

    def _within_quota(self, remedy: Remedy) -> Remedy | None:
        """Add the cheapest of the namespace's pods that free enough of its quotas, which stay as they are."""
        rehearsal, books = self._rehearsal, self._books
        pods = (
            existing(books, self._pod.namespace) if rehearsal.is_new else books.pods_in(self._pod.namespace)
        )
        for _ in range(_ROUNDS):
            if not (lacking := rehearsal.lacking(remedy)):
                return self._run(replace(remedy, quotas=()), remedy.allocation.node)
            ended = {pod.uid for pod in remedy.ends}
            options = [
                Option(pod, [amount for quota in lacking for amount in spent_by([pod], quota)])
                for pod in pods
                if pod.uid not in ended and self._is_own(pod)
            ]
            amounts = [amount for lacks in lacking.values() for amount in lacks]
            if not (more := Search(books).cheapest(Choice((), options, amounts))):
                return None
            remedy = replace(remedy, ends=(*remedy.ends, *more))
        return None

    def _working(self, tries: Iterable[tuple[Remedy, str | None]]) -> Iterator[Remedy]:
        return filter(None, (self._run(remedy, node) for remedy, node in islice(tries, _TRIES)))

    def _harm(self, remedy: Remedy) -> tuple[object, ...]:
        return cost_of(self._books, remedy.ends), len(remedy.quotas), cost_of(self._books, remedy.victims)

    def _is_own(self, other: BasePod) -> bool:
        return other.namespace == self._pod.namespace and self._is_unrelated(other)

    def _is_unrelated(self, other: BasePod) -> bool:
        """Return False if ending the other pod would only trade one of a workload's pods for another."""
        pod = self._pod
        if not isinstance(other, Pod) or other.namespace != pod.namespace:
            return True
        same_group = pod.group is not None and other.group == pod.group
        same_controller = pod.controller is not None and other.controller == pod.controller
        return not (other.uid == pod.uid or same_group or same_controller or is_predecessor(other, pod))


def is_predecessor(other: BasePod, pod: Pod) -> bool:
    """Return whether the other pod is of an earlier ReplicaSet of the pod's Deployment."""
    theirs, ours = other.controller if isinstance(other, Pod) else None, pod.controller
    if not (
        theirs and ours and theirs.kind == ours.kind == "ReplicaSet" and other.namespace == pod.namespace
    ):
        return False
    same_deployment = theirs.name.rpartition("-")[0] == ours.name.rpartition("-")[0] != ""
    return same_deployment and theirs.uid != ours.uid and (not pod.created or other.created <= pod.created)
