"""The extender's metrics. Only the quotas' series grow with the cluster."""

import time
from collections import Counter as Tally
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import chain
from typing import Literal, get_args

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cardshare.books.cards import CardState
from cardshare.books.quotas import UNLIMITED
from cardshare.books.records import Pod
from cardshare.books.resources import Resources
from cardshare.books.snapshot import Snapshot
from cardshare.books.usage import CardUsage, NodeUsage
from cardshare.books.view import BooksView
from cardshare.explain.status import open_cards
from cardshare.k8s.quantity import MIB
from cardshare.kube.books import LiveBooks
from cardshare.scheduling.verdicts import reasons
from cardshare.scheduling.waitlist import Waitlist
from cardshare.share.model import WHOLE_CARD
from cardshare.share.names import RESOURCES

Outcome = Literal["bound", "no_room", "conflict", "refused", "unknown"]
Beneficiary = Literal["waiting_pod", "neighbour"]


class PlacementMetrics(Collector):
    """The gauges are read from the books at each scrape, so they cannot disagree with them."""

    def __init__(self, live: LiveBooks, waitlist: Waitlist) -> None:
        self._live = live
        self._waitlist = waitlist
        self._counted = own = CollectorRegistry()
        self.request_seconds = Histogram(
            "cardshare_extender_request_seconds",
            "Time to answer the scheduler.",
            ["verb"],
            buckets=(0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
            registry=own,
        )
        self._wait_seconds = Histogram(
            "cardshare_placement_wait_seconds",
            "Time from a pod's creation, which is known to the second, to its bind.",
            buckets=(1, 2, 5, 15, 60, 300, 1800, 7200),
            registry=own,
        )
        self._binds = Counter(
            "cardshare_binds", "Tries to bind, by how they ended.", ["outcome"], registry=own
        )
        for outcome in get_args(Outcome):
            self._binds.labels(outcome)
        self._preemptions = Counter("cardshare_preemptions", "Plans that evicted pods.", registry=own)
        self._victims = Counter("cardshare_preemption_victims", "Pods that those evicted.", registry=own)
        self._gave_way = Counter("cardshare_idle_evictions", "Idle pods that gave way.", ["to"], registry=own)
        for beneficiary in get_args(Beneficiary):
            self._gave_way.labels(beneficiary)

    def evicted(self, *, first: bool) -> None:
        """Count a victim, which may be the `first` of its preemption."""
        self._preemptions.inc(first)
        self._victims.inc()

    def gave_way(self, to: Beneficiary) -> None:
        self._gave_way.labels(to).inc()

    def bind_ended(self, outcome: Outcome) -> None:
        self._binds.labels(outcome).inc()

    def bound(self, pod: Pod) -> None:
        self.bind_ended("bound")
        if pod.created:
            self._wait_seconds.observe(max(time.time() - datetime.fromisoformat(pod.created).timestamp(), 0))

    def collect(self) -> Iterator[Metric]:
        yield from self._counted.collect()
        books, waiting = self._live.books, self._waitlist.reasons()
        yield _gauge("books_synced", "1 while the books follow the cluster.", self._live.synced)
        yield _gauge("pending_pods", "Share pods with no node, for any cause.", len(books.waiting))
        by_reason = {reason: waiting[reason] for reason in reasons()}
        yield _gauges("waiting_pods", "Pods that this replica found no card for.", "reason", by_reason)
        snapshot = Snapshot(books)
        snapshot.open_free_cards(books.nodes())
        yield from _card_gauges(list(snapshot.nodes()))
        yield from _quota_gauges(books)


def _quota_gauges(books: BooksView) -> Iterator[Metric]:
    labels = ["namespace", "quota", "resource"]
    hard = GaugeMetricFamily("cardshare_quota_hard", "A ResourceQuota's limit, in its units.", labels=labels)
    used = GaugeMetricFamily("cardshare_quota_used", "What cardshare counts against it.", labels=labels)
    for quota in chain.from_iterable(map(books.quotas, books.tables.quotas)):
        for resource, most, amount in zip(RESOURCES, quota.hard, books.quota_used(quota), strict=True):
            if most != UNLIMITED:
                hard.add_metric([quota.namespace, quota.name, resource], most)
                used.add_metric([quota.namespace, quota.name, resource], amount)
    yield from (hard, used)


def _card_gauges(nodes: list[NodeUsage]) -> Iterator[Metric]:
    cards = [card for usage in nodes for card in usage.cards]
    states = Tally(map(_state, cards))
    counts = {state: states[state] for state in ("empty", "in_use", "whole", "closed", "faulty")}
    yield _gauges("cluster_cards", "Cards, by state.", "state", counts)

    healthy = open_cards(nodes)
    rooms = {
        "booked": Resources.total(card.booked for card in cards),
        "held": Resources.total(card.held for card in healthy),
        "free": Resources.total(card.free for card in healthy),
    }
    memory = {state: room.memory_mib * MIB for state, room in rooms.items()}
    yield _gauges("cluster_memory_bytes", "GPU memory on all cards.", "state", memory)
    times = {state: room.time / WHOLE_CARD for state, room in rooms.items()}
    yield _gauges("cluster_time_cards", "GPU time on all cards, in cards.", "state", times)

    largest = max((card.free.memory_mib for card in healthy), default=0)
    yield _gauge("largest_free_memory_bytes", "The most memory free on one card.", largest * MIB)
    scattered = sum(card.free.memory_mib for card in healthy if card.pods) / max(rooms["free"].memory_mib, 1)
    yield _gauge("fragmentation_ratio", "The part of the free memory that is on cards in use.", scattered)


def _state(card: CardUsage) -> str:
    if card.fault:
        return "faulty" if card.fault.needs_repair else "closed"
    if card.card.state is CardState.WHOLE:
        return "whole"
    return "in_use" if card.pods else "empty"


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"cardshare_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"cardshare_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
