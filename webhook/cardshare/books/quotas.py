"""ResourceQuotas on GPU memory and time.

The API server counts only what a pod's resources state. It does not see what a percentage comes to, a resize,
headroom or what is held, so placement applies the same quotas to those.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from operator import add, sub
from typing import NamedTuple

from cardshare.books.resources import Resources, immutable
from cardshare.k8s.objects import Json
from cardshare.k8s.quantity import parse_quantity
from cardshare.k8s.selectors import meets
from cardshare.share.model import Share
from cardshare.share.names import RESOURCES

# The quota scopes that a pod is in, each with its value. Only PriorityClass has a value.
Scopes = tuple[tuple[str, str], ...]

UNLIMITED = 1 << 62


@immutable
class Spent:
    """What counts against a quota: MiB, and thousandths of a card's time and of its memory."""

    memory_mib: int = 0
    time: int = 0
    fraction: int = 0

    @classmethod
    def of(cls, share: Share) -> "Spent":
        """Return what a pod that is created with this share requests."""
        return cls(share.memory_mib * share.count, share.request * share.count, share.fraction * share.count)

    def __iter__(self) -> Iterator[int]:
        return iter((self.memory_mib, self.time, self.fraction))

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(*map(add, self, other))

    def __sub__(self, other: "Spent") -> "Spent":
        return Spent(*map(sub, self, other))

    def beyond(self, other: "Spent") -> "Spent":
        """Return by how much each amount is larger than the other's, or 0."""
        return Spent(*(max(amount, 0) for amount in self - other))

    def by_resource(self) -> dict[str, int]:
        return dict(zip(RESOURCES, self, strict=True))


@dataclass(frozen=True, slots=True)
class Quota:
    """The most that the pods of one namespace that meet the `rules` may book together."""

    namespace: str
    name: str
    hard: Spent
    rules: tuple[Json, ...] = field(default=(), hash=False)

    def applies_to(self, scopes: Scopes) -> bool:
        return not self.rules or _meets_all(self, scopes)


class QuotaLeft(NamedTuple):
    quota: Quota
    left: Spent


@lru_cache(maxsize=1024)
def _meets_all(quota: Quota, scopes: Scopes) -> bool:
    return all(meets(rule, dict(scopes)) for rule in quota.rules)


def read_quota(quota: Json) -> Quota | None:
    """Return the quota's record, or None if it limits neither GPU memory nor GPU time."""
    spec = quota.get("spec") or {}
    hard = [(spec.get("hard") or {}).get(f"requests.{name}") for name in RESOURCES]
    if all(value is None for value in hard):
        return None
    limits = Spent(*(UNLIMITED if value is None else int(parse_quantity(str(value)) or 0) for value in hard))
    rules = [{"key": str(scope), "operator": "Exists"} for scope in spec.get("scopes") or ()] + [
        {
            "key": str(rule["scopeName"]),
            "operator": rule["operator"],
            "values": list(rule.get("values") or ()),
        }
        for rule in (spec.get("scopeSelector") or {}).get("matchExpressions") or ()
    ]
    metadata = quota["metadata"]
    return Quota(metadata["namespace"], metadata["name"], limits, tuple(rules))


def tightest(quotas: Sequence[QuotaLeft]) -> Resources:
    """Return what these quotas leave together."""
    return reduce(Resources.within, (Resources(left.memory_mib, left.time) for _, left in quotas))


def scopes_of(spec: Json, best_effort: bool) -> Scopes:
    """Return the quota scopes of a pod with this spec."""
    return _scopes(
        spec.get("activeDeadlineSeconds") is not None,
        best_effort,
        "affinity" in spec and _crosses_namespaces(spec["affinity"] or {}),
        spec.get("priorityClassName"),
    )


def _crosses_namespaces(affinity: Json) -> bool:
    terms = (
        term.get("podAffinityTerm", term)
        for kind in ("podAffinity", "podAntiAffinity")
        for listed in (affinity.get(kind) or {}).values()
        for term in listed
    )
    return any(term.get("namespaces") or "namespaceSelector" in term for term in terms)


@lru_cache(maxsize=256)
def _scopes(deadline: bool, best_effort: bool, cross_namespace: bool, priority_class: str | None) -> Scopes:
    return (
        ("Terminating" if deadline else "NotTerminating", ""),
        ("BestEffort" if best_effort else "NotBestEffort", ""),
        *([("CrossNamespacePodAffinity", "")] if cross_namespace else []),
        *([("PriorityClass", priority_class)] if priority_class else []),
    )
