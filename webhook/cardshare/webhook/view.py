"""What the webhook knows of the cluster: a pod on request, and enough from watches to forecast."""

import asyncio
import logging
import time

from cardshare.explain.forecast import Forecast, OutOfTime, resize_warnings
from cardshare.explain.quotas import existing
from cardshare.explain.workload import Priority, Workload
from cardshare.k8s import api
from cardshare.k8s.objects import Json, quote
from cardshare.k8s.pods import may_preempt
from cardshare.kube.backoff import Backoff
from cardshare.kube.books import LiveBooks
from cardshare.kube.client import Kube, KubeError
from cardshare.kube.reader import Reader
from cardshare.kube.store import Store, by_name
from cardshare.settings import Settings
from cardshare.share.live import template_share
from cardshare.share.model import Share, selects
from cardshare.webhook.drains import DrainCheck

log = logging.getLogger(__name__)

FORECAST_CPU_SECONDS = 0.1
_BEHIND = "no forecast: the webhook has not caught up with the cluster; try again"
_SUMS_SECONDS = 2
_POD_SECONDS = 3  # well inside the time that the API server gives a webhook


class LiveView:
    """What the webhook knows of the cluster. Forecasts need `run`, but admission never depends on them.

    `live` is replaced after a crash.
    """

    def __init__(self, kube: Kube, settings: Settings) -> None:
        self._kube = kube
        self._settings = settings
        self._drains = DrainCheck(kube, settings)
        self._forget()

    def _forget(self) -> None:
        reader = Reader(self._kube, "cardshare-webhook")
        self.live = LiveBooks(self._kube, self._settings)
        self._priority_classes = Store(reader, api.PRIORITY_CLASSES, _read_priority_class, key=by_name)
        self._runtime_classes = Store(reader, api.RUNTIME_CLASSES, bool, key=by_name)
        self._watches = (self.live, self._priority_classes, self._runtime_classes)

    async def run(self) -> None:
        """A crash here must not end the process, as other tasks' do: every replica would meet its cause."""
        backoff = Backoff(first=1, longest=300)
        while True:
            try:
                async with asyncio.TaskGroup() as tasks:
                    for watch in self._watches:
                        tasks.create_task(watch.run())
                    await self._keep_sums_ready()
            except Exception:
                log.exception("following the cluster crashed; no forecasts until it has caught up again")
            self._forget()
            await backoff.wait()

    async def _keep_sums_ready(self) -> None:
        """The books add a node up when first asked. Done here, between reviews, no forecast pays for it."""
        books, summed = self.live.books, 0
        while True:
            await asyncio.sleep(_SUMS_SECONDS)
            if books.revision != summed:
                summed = books.revision
                for _ in books.nodes():
                    await asyncio.sleep(0)

    async def pod(self, namespace: str, name: str) -> Json | None:
        """Read afresh, because a Binding can follow its pod faster than any watch. None if it cannot be."""
        path = api.PODS.path(namespace, name)
        try:
            return await asyncio.wait_for(self._kube.find(path), _POD_SECONDS)
        except (KubeError, TimeoutError) as error:
            log.warning("cannot read a binding's pod", extra={"path": path, "error": str(error)})
            return None

    async def limit_ranges(self, namespace: str) -> list[Json]:
        """Return the namespace's LimitRanges, or none if they cannot be read."""
        try:
            listed = await asyncio.wait_for(self._kube.get(api.LIMIT_RANGES.path(namespace)), _POD_SECONDS)
        except (KubeError, TimeoutError) as error:
            log.warning("cannot list LimitRanges", extra={"namespace": namespace, "error": str(error)})
            return []
        return listed["items"] or []

    async def drain_warnings(self, obj: Json, namespace: str) -> list[str]:
        """Return a warning for each budget that, with this object applied, would keep a group on its node."""
        return await self._drains.warnings(obj, namespace, existing(self.live.books, namespace))

    def workload(self, obj: Json, namespace: str, share: Share | None = None) -> Workload | None:
        """Read an object that makes pods with this share, or else with the one that its template asks for."""
        classes = {name: priority for name, (priority, _) in self._priority_classes.items()}
        defaults = [priority for priority, is_default in self._priority_classes.values() if is_default]
        share = share or template_share(obj["spec"]["template"], self._settings)
        classes[""] = min(defaults, default=Priority())
        return Workload.of(self.live.books, obj, share, namespace, classes) if share else None

    def largest_card_mib(self, share: Share) -> int:
        """Return the largest card that the share selects, or any that its limit fits. 0 means unknown."""
        nodes, largest = self.live.books.tables.nodes.values() if self.live.synced else (), 0
        for card in (card for node in nodes for card in node.cards):
            if (
                card.memory_mib > largest
                and selects(share.models, card.model)
                and selects(share.uuids, card.uuid)
            ):
                largest = card.memory_mib
                if largest >= share.memory_limit_mib:
                    break
        return largest

    def resize_forecast(self, old: Json, share: Share) -> list[str]:
        """Return the warnings for a change of a running pod's share."""
        pod = self.live.books.booked.get(old["metadata"]["uid"])
        if pod is None or not self.live.synced:
            return [_BEHIND]
        return resize_warnings(self.live.books, pod.with_spec(may_preempt=may_preempt(old["spec"])), share)

    def forecast(self, obj: Json, share: Share, namespace: str, old: Json | None = None) -> list[str]:
        """Return the warnings. Silence means that everything fits, so having no forecast is a warning too."""
        books, deadline = self.live.books, time.thread_time() + FORECAST_CPU_SECONDS
        if not (
            all(watch.synced for watch in self._watches)
            and (workload := self.workload(obj, namespace, share))
        ):
            return [_BEHIND]
        try:
            warnings = Forecast(books, workload, lambda: time.thread_time() > deadline).warnings(old)
        except OutOfTime:
            warnings = ["no forecast: it took too long; try again, or see `cardshare status`"]
        name = workload.spec.get("runtimeClassName") or self._settings.runtime_class_name
        if name and name not in self._runtime_classes:
            warnings.append(
                f"the RuntimeClass {quote(name)} is missing, so the API server will refuse the pods; "
                "create it, or change runtimeClassName"
            )
        return warnings


def _read_priority_class(obj: Json) -> tuple[Priority, bool]:
    """Return what the class gives a pod, and whether it is the default."""
    return Priority(int(obj["value"]), may_preempt(obj)), bool(obj.get("globalDefault"))
