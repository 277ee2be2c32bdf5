"""Fills the books from the cluster, either once by LIST or continuously by watch."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from cardshare.books.books import Books
from cardshare.k8s import api
from cardshare.k8s.objects import Json
from cardshare.kube.client import Kube
from cardshare.kube.errors import ignoring
from cardshare.kube.queue import wait_until
from cardshare.kube.reader import Reader
from cardshare.kube.watch import Change
from cardshare.settings import Settings
from cardshare.share.names import SCHEDULER


class _Source(NamedTuple):
    resource: api.ApiResource
    put: Callable[[Books, Json], None]
    drop: Callable[[Books, Json], None]
    selector: str | None = None


_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_PODS = _Source(api.PODS, Books.put_pod, Books.drop_pod, f"spec.schedulerName={SCHEDULER},{_UNFINISHED}")
_OTHER_PODS = _Source(
    api.PODS,
    Books.put_other_pod,
    Books.drop_other_pod,
    f"spec.schedulerName!={SCHEDULER},{_UNFINISHED}",
)
_ESSENTIAL = (
    _PODS,
    _Source(api.NODES, Books.put_node, Books.drop_node),
    _Source(api.STATEFUL_SETS, Books.put_statefulset, Books.drop_statefulset),
)
_OPTIONAL = (
    _OTHER_PODS,
    _Source(api.RESOURCE_QUOTAS, Books.put_quota, Books.drop_quota),
    _Source(api.DISRUPTION_BUDGETS, Books.put_budget, Books.drop_budget),
)
_SOURCES = (*_ESSENTIAL, *_OPTIONAL)


async def load_books(kube: Kube, settings: Settings) -> Books:
    """Return the books as they are now. What placement can do without is left out if it is forbidden."""
    books, reader = Books(settings, as_if_reserved=True), Reader(kube)
    for source in _SOURCES:
        with ignoring(HTTPStatus.FORBIDDEN) if source in _OPTIONAL else ignoring():
            await reader.load(source.resource, partial(source.put, books), fieldSelector=source.selector)
    return books


class LiveBooks:
    """`books` follows the cluster for as long as `run` runs, and is complete whenever `synced` is true.

    The books of the extender, which is `placing`, also keep an empty group's cards, and report unreadable
    objects with events.
    """

    def __init__(self, kube: Kube, settings: Settings, *, placing: bool = False) -> None:
        self.books = Books(settings, time.monotonic if placing else None, as_if_reserved=not placing)
        self._reader = Reader(kube, "cardshare-extender" if placing else None)
        self._synced: set[_Source] = set()
        self._relist = asyncio.Event()
        self._changed = asyncio.Event()

    @property
    def synced(self) -> bool:
        return len(self._synced) == len(_SOURCES) and not self._relist.is_set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for source in _SOURCES:
                if source is not _PODS:
                    tasks.create_task(self._follow(source))
            while True:
                self._synced.discard(_PODS)
                self._relist.clear()
                pods = tasks.create_task(self._follow(_PODS))
                await self._relist.wait()
                pods.cancel()

    def catch_up(self) -> None:
        """Count as not synced until the pods have been listed anew. A watch cannot tell how late it is."""
        self._relist.set()

    async def until(self, condition: Callable[[], bool], seconds: float | None) -> bool:
        """Wait for the cluster's events to make the condition true. Return False if they do not in time."""
        return await wait_until(condition, seconds, self._changed)

    async def _follow(self, source: _Source) -> None:
        # A new watch knows nothing of the pods that an earlier one reported, so its first LIST sweeps them.
        listed: set[str] | None = set() if source is _PODS else None

        def handle(change: Change, obj: Json) -> None:
            nonlocal listed
            self._changed.set()
            if change is Change.PUT:
                if listed is not None:
                    listed.add(obj["metadata"]["uid"])
                source.put(self.books, obj)
            elif change is Change.DELETE:
                source.drop(self.books, obj)
            elif change is Change.STALE:
                self._synced.discard(source)
            else:
                if listed is not None:
                    self.books.keep_pods(listed)
                    listed = None
                self._synced.add(source)

        await self._reader.follow(source.resource, handle, fieldSelector=source.selector)
