"""The reservations and placeholders as they are now, and the extender's writes to them."""

import time

from cardshare.deviceplugin.pods import is_own
from cardshare.k8s.api import PODS
from cardshare.k8s.objects import Json, full_name
from cardshare.kube.client import Kube, unless_overtaken
from cardshare.kube.reader import Reader
from cardshare.kube.store import Store, whole
from cardshare.kube.watch import Change

_WATCH_LAG_SECONDS = 30


class OwnPods(Store[Json]):
    """The pods of our namespace. Those that we create or delete show at once, ahead of the watch."""

    def __init__(self, kube: Kube, reader: Reader, namespace: str) -> None:
        super().__init__(reader, PODS, whole, namespace, labelSelector="app.kubernetes.io/name=cardshare")
        self.namespace = namespace
        self._kube = kube
        # By UID: a pod that we created, or None for one that was deleted, and when.
        self._written: dict[str, tuple[Json | None, float]] = {}

    def handle(self, change: Change, obj: Json) -> None:
        super().handle(change, obj)
        if change is Change.DELETE:
            self._written[obj["metadata"]["uid"]] = (None, time.monotonic())

    def of_kind(self, kind: str) -> dict[str, Json]:
        """Return each RESERVATION or each PLACEHOLDER, by name."""
        now = time.monotonic()
        self._written = {uid: it for uid, it in self._written.items() if now - it[1] < _WATCH_LAG_SECONDS}
        pods = {**self, **{uid: pod and self.get(uid, pod) for uid, (pod, _) in self._written.items()}}
        ours = (pod for pod in pods.values() if pod and is_own(full_name(pod), self.namespace, kind))
        return {pod["metadata"]["name"]: pod for pod in ours}

    def nodes_with_agent(self) -> set[str]:
        agents = (pod for pod in self.values() if pod["metadata"]["name"].startswith("cardshare-agent-"))
        return {pod["spec"].get("nodeName") for pod in agents}

    async def exists(self, name: str) -> bool:
        """Return whether the pod exists, according to the API server and not the watch's cache."""
        return await self._kube.find(PODS.path(self.namespace, name)) is not None

    async def try_out(self, pod: Json) -> None:
        """Raise ApiError if the pod would be refused."""
        await self._kube.create(PODS.path(self.namespace), pod, dryRun="All")

    async def create(self, pod: Json) -> None:
        with unless_overtaken():
            created = await self._kube.create(PODS.path(self.namespace), pod)
            self._written.setdefault(created["metadata"]["uid"], (created, time.monotonic()))
            self.revision += 1

    async def delete(self, pod: Json, grace_seconds: int = 0, *, unchanged: bool = False) -> None:
        """Delete a pod. With `unchanged` it is spared if it has been bound, or changed, since we saw it."""
        metadata = pod["metadata"]
        preconditions = {key: metadata[key] for key in ("uid", *(["resourceVersion"] if unchanged else []))}
        with unless_overtaken():
            options = {"gracePeriodSeconds": grace_seconds, "preconditions": preconditions}
            await self._kube.delete(PODS.path(self.namespace, metadata["name"]), options)
            if not grace_seconds:
                self._written[metadata["uid"]] = (None, time.monotonic())
            self.revision += 1

    async def nominate(self, name: str, node: str) -> None:
        await self.patch(f"{name}/status", {"status": {"nominatedNodeName": node}})

    async def annotate(self, pod: Json, annotations: dict[str, str | None]) -> None:
        """Set these annotations, or with None remove them, unless the pod has them so already."""
        present = pod["metadata"].get("annotations") or {}
        if any(present.get(key) != value for key, value in annotations.items()):
            await self.patch(pod["metadata"]["name"], {"metadata": {"annotations": annotations}})

    async def patch(self, name: str, patch: Json) -> None:
        with unless_overtaken():
            await self._kube.patch(f"{PODS.path(self.namespace)}/{name}", patch)
