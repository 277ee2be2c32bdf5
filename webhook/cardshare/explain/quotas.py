"""Quotas as cardshare counts them and as the API server does."""

from collections.abc import Iterable
from dataclasses import replace

from cardshare.books.quotas import UNLIMITED, Quota, Spent
from cardshare.books.records import Pod, requested_by
from cardshare.books.view import BooksView, spent_by
from cardshare.explain.reports import QuotaAmounts, QuotaEntry, QuotaUser
from cardshare.k8s.objects import Json

_OPERATORS = {"In": "{key} {values}", "NotIn": "{key} other than {values}", "DoesNotExist": "no {key}"}


def excess(used: Spent, wanted: Spent, quota: Quota) -> Spent:
    """Return by how much the two together pass the quota. As in Kubernetes, only wanted amounts count."""
    over = (used + wanted).beyond(quota.hard)
    return Spent(*(by if asked > 0 else 0 for by, asked in zip(over, wanted, strict=True)))


def lifted(quota: Quota) -> Quota:
    """Return the quota with no limit, so that it still counts and never refuses."""
    return replace(quota, hard=Spent(UNLIMITED, UNLIMITED, UNLIMITED))


def existing(books: BooksView, namespace: str) -> list[Pod]:
    """Return the namespace's share pods, booked or waiting."""
    return [*books.pods_in(namespace), *(pod for pod in books.waiting.values() if pod.namespace == namespace)]


def requested(pods: Iterable[Pod], quota: Quota) -> Spent:
    """Return what the API server counts for these pods. It refuses a new pod that would pass the quota."""
    return requested_by(pod for pod in pods if quota.applies_to(pod.scopes))


def quota_entry(books: BooksView, quota: Quota) -> QuotaEntry:
    """Describe a quota, with its largest users first."""
    pods = [pod for pod in existing(books, quota.namespace) if quota.applies_to(pod.scopes)]
    hard, used, stated = quota.hard, books.quota_used(quota), requested(pods, quota)

    def amounts(name: str) -> QuotaAmounts | None:
        limit, ours, theirs = (getattr(each, name) for each in (hard, used, stated))
        left = max(limit - max(ours, theirs), 0)
        return (
            None if limit == UNLIMITED else QuotaAmounts(hard=limit, used=ours, requested=theirs, left=left)
        )

    users = (_user(pod, quota) for pod in sorted(pods, key=lambda pod: pod.age))
    return {
        "name": quota.name,
        "scope": ", ".join(map(_rule_text, quota.rules)) or None,
        "memoryMiB": amounts("memory_mib"),
        "timeMilli": amounts("time"),
        "memoryFractionMilli": amounts("fraction"),
        "pods": sorted(users, key=lambda user: (user["waiting"], -user["memoryMiB"] - user["headroomMiB"])),
    }


def _user(pod: Pod, quota: Quota) -> QuotaUser:
    total = pod.total
    return {
        "name": pod.name,
        "memoryMiB": total.memory_mib,
        "headroomMiB": spent_by([pod], quota).memory_mib - total.memory_mib,
        "timeMilli": total.time,
        "priority": pod.priority,
        "waiting": pod.allocation is None,
    }


def _rule_text(rule: Json) -> str:
    text = _OPERATORS.get(rule["operator"], "{key}")
    return text.format(key=rule["key"], values=" or ".join(rule.get("values") or ()))
