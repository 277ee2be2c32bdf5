"""Finds the PodDisruptionBudgets that would keep a group from ever leaving its node.

An evicted member comes back only on its group's card, so on a drained node it waits until every other member
has been evicted too. A budget must therefore allow all the members that it selects to be down at once.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

from cardshare.admission import kinds
from cardshare.admission.shapes import shape_problems
from cardshare.books.budgets import Budget, read_budget
from cardshare.books.records import Pod
from cardshare.k8s.objects import Json, labels_of, quote
from cardshare.k8s.selectors import selects
from cardshare.settings import Settings
from cardshare.share.live import template_share
from cardshare.share.names import ORDINAL

# A Job's pods end by themselves, and a drain leaves a DaemonSet's pods alone.
_NEVER_IN_THE_WAY = ("Job", "CronJob", "DaemonSet", "PodTemplate")
# Groups with {ordinal} are alike, so the first few stand for the rest.
_ORDINALS_TRIED = 16
_ENDLESS = "so a drain of the group's node would never end"


class Name(NamedTuple):
    """Identifies an object in one namespace."""

    kind: str
    name: str

    @classmethod
    def of(cls, obj: Json) -> "Name":
        return cls(obj["kind"], (obj.get("metadata") or {}).get("name") or "")


@dataclass(frozen=True, slots=True, eq=False)
class Replicas:
    """The pods of one workload. `group` may hold `{ordinal}`."""

    labels: Mapping[str, str]
    group: str | None
    ordinals: range

    def groups(self) -> Iterator[tuple[str, int]]:
        """Yield each group that the pods join, with the number that join it."""
        if self.group and ORDINAL in self.group:
            for ordinal in islice(self.ordinals, _ORDINALS_TRIED):
                yield self.group.replace(ORDINAL, str(ordinal)), 1
        elif self.group and self.ordinals:
            yield self.group, len(self.ordinals)


def is_budget(obj: Json) -> bool:
    return obj.get("kind") == "PodDisruptionBudget" and str(obj.get("apiVersion")).startswith("policy/")


class Drains:
    """The workloads and budgets of one namespace. An object replaces an earlier one of its name."""

    def __init__(self, settings: Settings, check_time: Callable[[], None] = lambda: None) -> None:
        self.budgets: dict[Name, Budget] = {}
        self._workloads: dict[Name, Replicas] = {}
        self._settings = settings
        self._check_time = check_time
        self._coverage: _Coverage | None = None

    def add(self, obj: Json) -> None:
        """Take note of a budget or a workload. Other kinds, and malformed objects, are ignored."""
        self._coverage = None
        if is_budget(obj):
            try:
                name = Name.of(obj)
                metadata = {"namespace": "", "name": name.name}
                self.budgets[name] = read_budget({"metadata": metadata, "spec": obj.get("spec")})
            except (AttributeError, KeyError, TypeError, ValueError):
                return  # The API server refuses such a budget in its own words.
            return
        path = kinds.pod_path(obj, self._settings)
        if path is None or obj["kind"] in _NEVER_IN_THE_WAY or shape_problems(obj, path):
            return
        template = kinds.part_at(obj, path)
        share = template_share(template, self._settings)
        ordinals = kinds.ordinals_of(obj)[: 2**31] if path else range(1)
        self._workloads[Name.of(obj)] = Replicas(labels_of(template), share and share.group, ordinals)

    def add_pods(self, pods: Iterable[Pod]) -> None:
        """Take note of the share pods that no Deployment or StatefulSet accounts for."""
        self._coverage = None
        counts: Counter[Name] = Counter()
        for pod in pods:
            owner = Name(*pod.controller[:2]) if pod.controller else Name(kinds.POD, pod.name)
            of_deployment = owner.kind == "ReplicaSet" and "pod-template-hash" in pod.labels
            if pod.terminating or of_deployment or owner.kind in (kinds.STATEFUL_SET, *_NEVER_IN_THE_WAY):
                continue
            counts[owner] += 1
            self._workloads[owner] = Replicas(pod.labels, pod.share.group, range(counts[owner]))

    def warnings(self, about: Name) -> list[str]:
        """Return the warning that a budget earns, or those of the budgets that pin a workload's groups."""
        if self._coverage is None:
            self._coverage = _Coverage(
                list(self._workloads.values()), self.budgets.values(), self._check_time
            )
        if subject := self._workloads.get(about):
            own = {group for group, _ in subject.groups()}
            found = [self._coverage.warning(budget, frozenset(own)) for budget in self.budgets.values()]
        else:
            found = [self._coverage.warning(self.budgets[about])] if about in self.budgets else []
        return list(dict.fromkeys(filter(None, found)))


class _Pinned(NamedTuple):
    """The `members` of a group that a selector covers: `needed` of the `expected` pods that it selects."""

    group: str
    members: list[Replicas]
    needed: int
    expected: int


class _Coverage:
    """Which budgets select which workloads. Each distinct selector is tried once, on the likely workloads."""

    def __init__(
        self, workloads: Sequence[Replicas], budgets: Iterable[Budget], check_time: Callable[[], None]
    ) -> None:
        self._check_time = check_time
        self._sizes: Counter[str] = Counter()
        self._by_label: dict[tuple[str, ...], list[Replicas]] = defaultdict(list, {(): list(workloads)})
        for workload in workloads:
            self._sizes.update(dict(workload.groups()))
            for key, value in workload.labels.items():
                self._by_label[key,].append(workload)
                self._by_label[key, str(value)].append(workload)
        alike: dict[str, list[Budget]] = defaultdict(list)
        for budget in budgets:
            alike[repr(budget.selector)].append(budget)
        self._selected = {text: self._select(same[0].selector) for text, same in alike.items()}
        self._budgets: dict[Replicas, list[Budget]] = defaultdict(list)
        for text, selected in self._selected.items():
            for workload in selected:
                self._budgets[workload] += alike[text][:2]
        self._most_pinned = cache(self._find_most_pinned)

    def warning(self, budget: Budget, groups: frozenset[str] | None = None) -> str | None:
        """Return the warning for the group, of these or of all, with the most members under the budget."""
        if (pinned := self._most_pinned(repr(budget.selector), groups)) is None:
            return None
        group, members, needed, expected = pinned
        others = (other for member in members for other in self._budgets[member] if other is not budget)
        if other := next(others, None):
            first, second = sorted((budget.name, other.name))
            return (
                f"the PodDisruptionBudgets {quote(first)} and {quote(second)} both select pods of the group "
                f"{quote(group)}, and Kubernetes evicts no such pod, {_ENDLESS}; keep one of the two"
            )
        # Kubernetes allows no eviction under a budget that states neither number.
        is_blank = budget.min_available is None and budget.max_unavailable is None
        allowed = 0 if is_blank else budget.allowed_of(expected)
        if allowed >= needed:
            return None
        instead = "" if budget.min_available is None else " in place of minAvailable"
        return (
            f"the PodDisruptionBudget {quote(budget.name)} lets {allowed} of {needed} pod(s) of the group "
            f"{quote(group)} be evicted at once, and a group moves only as a whole, {_ENDLESS}; "
            f"write maxUnavailable: {needed}{instead}, or delete the budget"
        )

    def _find_most_pinned(self, selector: str, groups: frozenset[str] | None) -> _Pinned | None:
        selected = self._selected[selector]
        covered: dict[str, dict[Replicas, int]] = defaultdict(dict)
        for workload in selected:
            self._check_time()
            for group, count in workload.groups():
                if self._sizes[group] > 1 and (groups is None or group in groups):
                    covered[group][workload] = count
        if not covered:
            return None
        group, members = max(covered.items(), key=lambda pair: sum(pair[1].values()))
        return _Pinned(
            group, list(members), sum(members.values()), sum(len(each.ordinals) for each in selected)
        )

    def _select(self, selector: Json | None) -> list[Replicas]:
        def is_selected(workload: Replicas) -> bool:
            self._check_time()
            return selects(selector, workload.labels)

        try:
            return list(filter(is_selected, self._candidates(selector))) if selector is not None else []
        except (AttributeError, KeyError, TypeError):
            return []  # Only a file can hold such a selector.

    def _candidates(self, selector: Json) -> Iterable[Replicas]:
        """Return the workloads that meet the selector's rarest demand for a label."""
        demands: list[list[tuple[str, ...]]] = [
            [()],
            *([pair] for pair in (selector.get("matchLabels") or {}).items()),
        ]
        for rule in selector.get("matchExpressions") or ():
            if rule["operator"] == "In":
                demands.append([(rule["key"], value) for value in dict.fromkeys(rule["values"])])
            elif rule["operator"] == "Exists":
                demands.append([(rule["key"],)])
        rarest = min(demands, key=lambda labels: sum(len(self._by_label[label]) for label in labels))
        return chain.from_iterable(self._by_label[label] for label in rarest)
