"""The SharePod controller. Every webhook replica runs it, with no leader.

Replicas cannot conflict, because only one can create a Pod of a given name, and each status update names the
resourceVersion that it read.
"""

import asyncio
from http import HTTPStatus

from cardshare.books.readers import read_pod
from cardshare.k8s.api import PODS, SHARE_PODS
from cardshare.k8s.objects import Json, is_finished, is_terminating
from cardshare.kube.client import ApiError, Kube, KubeError
from cardshare.kube.queue import TryAgain, WorkQueue
from cardshare.kube.reader import Reader
from cardshare.kube.watch import Change
from cardshare.share import sharepods
from cardshare.share.model import Share

Key = tuple[str, str]


def _status(share_pod: Json, pod: Json) -> Json:
    """Return the SharePod's status, with what its Pod has booked now."""
    record = read_pod(pod)
    cards = record.cards if record else ()
    given = next(
        (Share(card.memory_mib, card.request, card.limit) for card in cards if card.memory_mib), None
    )
    return sharepods.status_from(share_pod, pod, given)


def _generation(obj: Json) -> tuple[str, int | None]:
    return obj["metadata"]["uid"], obj["metadata"].get("generation")


def _key(obj: Json) -> Key:
    return obj["metadata"]["namespace"], obj["metadata"]["name"]


class SharePodController:
    """Gives each SharePod a Pod, and keeps its status current."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._reader = Reader(kube, "cardshare-webhook")
        self._queue = WorkQueue("updating a SharePod", self._reconcile, first_retry=0.5, longest_retry=30)
        self._refused: dict[Key, tuple[str, int | None]] = {}
        # A Pod may be gone by the time that its end is handled.
        self._ended: dict[Key, Json] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._reader.follow(SHARE_PODS, self._on_share_pod))
            tasks.create_task(self._reader.follow(PODS, self._on_pod, labelSelector=sharepods.LABEL))
            tasks.create_task(self._queue.run())

    def _on_share_pod(self, change: Change, share_pod: Json) -> None:
        if not share_pod or is_finished(share_pod):
            return
        key = _key(share_pod)
        # A refusal's text may differ each time, so the status that we wrote must not cut its back-off short.
        if change is Change.DELETE or self._refused.get(key) != _generation(share_pod):
            self._queue.retry_now(key)

    def _on_pod(self, _: Change, pod: Json) -> None:
        if is_finished(pod):
            self._ended[_key(pod)] = pod
        if pod:
            self._queue.retry_now(_key(pod))

    async def _reconcile(self, key: Key) -> None:
        self._refused.pop(key, None)
        ended = self._ended.get(key)
        if share_pod := await self._kube.find(SHARE_PODS.path(*key)):
            try:
                await self._update(key, share_pod)
            except (KubeError, TryAgain):
                raise
            except Exception as error:
                self._reader.report(SHARE_PODS, share_pod, error)
                raise TryAgain from error
        if self._ended.get(key) is ended:
            self._ended.pop(key, None)

    async def _update(self, key: Key, share_pod: Json) -> None:
        if is_finished(share_pod) or is_terminating(share_pod):
            return
        status = await self._next_status(key, share_pod)
        if status != share_pod.get("status"):
            await self._kube.replace(f"{SHARE_PODS.path(*key)}/status", {**share_pod, "status": status})
        if "podUID" not in status:
            raise TryAgain

    async def _next_status(self, key: Key, share_pod: Json) -> Json:
        pod = await self._kube.find(PODS.path(*key))
        if pod and sharepods.owns(share_pod, pod):
            return _status(share_pod, pod)
        if (ended := self._ended.get(key)) and sharepods.owns(share_pod, ended):
            status = _status(share_pod, ended)
            if is_finished({"status": status}):
                return status
        if not sharepods.may_start(share_pod):
            return sharepods.failed_status(share_pod)
        if pod:
            return sharepods.pending_status(
                "NameTaken", "another Pod has this name; delete it, or rename the SharePod"
            )
        return await self._start(key, share_pod)

    async def _start(self, key: Key, share_pod: Json) -> Json:
        try:
            pod = await self._kube.create(PODS.path(key[0]), sharepods.pod_for(share_pod))
        except (AttributeError, KeyError, TypeError, RecursionError) as error:
            self._reader.report(SHARE_PODS, share_pod, error)
            message = "spec is not a valid pod spec"
        except ApiError as error:
            if error.status == HTTPStatus.CONFLICT:  # The other replica was first.
                raise
            message = error.message
        else:
            return _status(share_pod, pod)
        self._refused[key] = _generation(share_pod)
        return sharepods.pending_status("PodRefused", message)
