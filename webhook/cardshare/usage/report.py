"""Sets each pod's figures beside its booking, sums them by namespace, and sorts by what is wasted."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from cardshare.books.allocation import CardShare
from cardshare.books.records import Pod
from cardshare.share.model import WHOLE_CARD
from cardshare.usage.advice import SECONDS_TO_GROW, Evidence, Number, advise, all_known
from cardshare.usage.answers import Amounts, NamespaceEntry, PodEntry, Report
from cardshare.usage.history import Figures, History

VERSION = 1

_NOTHING_KNOWN = History().figures(None)
_NOT_STARTED = "its agent has no figures for it, as before a pod starts"
_NO_TIME = "the hook does not time it, and its agent gets no figures for its processes from the driver"


def report(
    pods: Iterable[Pod], figures: Mapping[str, Mapping[str, Figures]], silent_nodes: Mapping[str, str]
) -> Report:
    """Return the report on the bound pods.

    `figures` are by pod UID and card UUID. `silent_nodes` says why each of those nodes gave none.
    """
    entries = [
        _pod_entry(pod, figures.get(pod.uid, {}), silent_nodes.get(pod.node)) for pod in pods if pod.cards
    ]
    by_namespace = defaultdict(list)
    for entry in entries:
        by_namespace[entry["namespace"]].append(entry)
    namespaces = [_namespace_entry(name, members) for name, members in by_namespace.items()]
    return {
        "version": VERSION,
        "pods": sorted(entries, key=lambda entry: (*_rank(entry), entry["namespace"], entry["name"])),
        "namespaces": sorted(namespaces, key=lambda entry: (*_rank(entry), entry["name"])),
    }


def _rank(entry: Amounts) -> tuple[bool, int, int]:
    """The most wasted come first. Those whose waste is unknown come last, with the largest booking first."""
    return entry["wastedMilli"] is None, -(entry["wastedMilli"] or 0), -entry["memoryMiB"]["booked"]


def _pod_entry(pod: Pod, by_card: Mapping[str, Figures], silence: str | None) -> PodEntry:
    shares = pod.cards
    cards = [by_card.get(share.uuid, _NOTHING_KNOWN) for share in shares]
    seen = Evidence(min(shares, key=lambda share: share.memory_mib), cards)
    timed = all(card["usedMilli"] is not None for card in cards)
    observed = seen.least(lambda card: card["observedSeconds"])
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "node": pod.node,
        "cards": [share.uuid for share in shares],
        "memoryMiB": {
            "booked": sum(share.memory_mib for share in shares),
            "used": _whole(card["usedMiB"] for card in cards),
            "peak": _whole(card["peakMiB"] for card in cards),
        },
        "memoryLimitMiB": sum(share.most_mib for share in shares),
        "borrowedMiB": _whole(map(_borrowed_mib, shares, cards)),
        "missedMiB": _whole(card.get("missedMiB") for card in cards),
        "timeMilli": {
            "requested": sum(share.request for share in shares),
            "used": _whole(card["usedMilli"] for card in cards),
            "mean": _whole(card["meanMilli"] for card in cards),
            "peak": _whole(card["peakMilli"] for card in cards),
        },
        "timeLimitMilli": sum(share.limit for share in shares),
        "throttledSeconds": seen.most(lambda card: card["throttledSeconds"]),
        "refusedAllocations": _whole(card["refusals"] for card in cards),
        "idleSeconds": seen.least(lambda card: card["idleSeconds"]) if timed else None,
        "idleSince": pod.report.idle_since or None,
        "wastedMilli": _whole(map(_wasted_milli, shares, cards)),
        "observedSeconds": observed if by_card else None,
        "advice": advise(seen, pod),
        "unknown": silence or (None if timed else _NO_TIME if observed else _NOT_STARTED),
    }


def _borrowed_mib(share: CardShare, card: Figures) -> int | None:
    return None if card["usedMiB"] is None else max(card["usedMiB"] - share.memory_mib, 0)


def _wasted_milli(share: CardShare, card: Figures) -> int | None:
    """Return the larger of the unused memory and the unused request. An idle pod wastes all its memory."""
    if card["usedMiB"] is None or not card["cardMiB"]:
        return None
    used_mib = 0 if (card["idleSeconds"] or 0) >= SECONDS_TO_GROW else card["usedMiB"]
    memory = round(WHOLE_CARD * (share.memory_mib - used_mib) / card["cardMiB"])
    return max(memory, 0 if card["meanMilli"] is None else share.request - card["meanMilli"], 0)


def _namespace_entry(name: str, pods: Sequence[PodEntry]) -> NamespaceEntry:
    memory, time = [pod["memoryMiB"] for pod in pods], [pod["timeMilli"] for pod in pods]
    idle = [pod["idleSeconds"] for pod in pods if pod["idleSeconds"] is not None]
    return {
        "name": name,
        "pods": len(pods),
        "unknownPods": sum(None in (pod["memoryMiB"]["used"], pod["timeMilli"]["used"]) for pod in pods),
        "memoryMiB": {
            "booked": sum(each["booked"] for each in memory),
            "used": _known(each["used"] for each in memory),
            "peak": _known(each["peak"] for each in memory),
        },
        "borrowedMiB": _known(pod["borrowedMiB"] for pod in pods),
        "missedMiB": _known(pod["missedMiB"] for pod in pods),
        "timeMilli": {
            "requested": sum(each["requested"] for each in time),
            "used": _known(each["used"] for each in time),
            "mean": _known(each["mean"] for each in time),
            "peak": _known(each["peak"] for each in time),
        },
        "throttledSeconds": _known(pod["throttledSeconds"] for pod in pods),
        "refusedAllocations": _known(pod["refusedAllocations"] for pod in pods),
        "idleSeconds": min(idle) if len(idle) == len(pods) else None,
        "wastedMilli": _known(pod["wastedMilli"] for pod in pods),
    }


def _whole(values: Iterable[int | None]) -> int | None:
    """Return the sum, or None if any value is unknown."""
    return _known(all_known(values))


def _known(values: Iterable[Number | None]) -> Number | None:
    """Return the sum of the values that are known, or None if none is."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None
