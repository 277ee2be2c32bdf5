"""The extender's controller for reservations. Only the leading replica acts."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from cardshare.books.records import Pod
from cardshare.deviceplugin.autoscalers import ScaleUpDelays
from cardshare.deviceplugin.fleet import Fleet, read_gpu_node
from cardshare.deviceplugin.own_pods import OwnPods
from cardshare.deviceplugin.placeholders import Placeholders
from cardshare.deviceplugin.pods import PLACEHOLDER, RESERVATION
from cardshare.deviceplugin.upkeep import Upkeep
from cardshare.k8s.api import NODES, POD_TEMPLATES
from cardshare.k8s.times import utc_now
from cardshare.kube.books import LiveBooks
from cardshare.kube.client import Kube
from cardshare.kube.events import Recorder
from cardshare.kube.queue import WorkQueue, repeat
from cardshare.kube.reader import Reader
from cardshare.kube.store import Store, by_name, whole

_GLANCE_SECONDS = 0.05
_ROUND_SECONDS = 1.0
# A round rests for this many times the CPU time that it took, so that a long backlog cannot starve binding.
_REST_FACTOR = 4


class ReservationController:
    """`leads` says whether this replica may act, and `wake` has the scheduler try a share again."""

    def __init__(
        self,
        kube: Kube,
        live: LiveBooks,
        namespace: str,
        leads: Callable[[], Awaitable[bool]],
        wake: Callable[[Pod], Awaitable[None]],
    ) -> None:
        self._live = live
        self._leads = leads
        reader, recorder = Reader(kube, "cardshare-extender"), Recorder(kube, "cardshare-extender")
        self._nodes = Store(reader, NODES, read_gpu_node, key=by_name)
        self._templates = Store(
            reader, POD_TEMPLATES, whole, namespace, key=by_name, fieldSelector=f"metadata.name={RESERVATION}"
        )
        self._own = OwnPods(kube, reader, namespace)
        self._fleet = Fleet(self._nodes)
        self.placeholders = Placeholders(kube, live.books, self._fleet, self._own, recorder)
        self._upkeep = Upkeep(kube, live.books, self._own, recorder)
        self._delays = ScaleUpDelays(kube, live.books)
        self._waking = WorkQueue("waking a share", wake)
        self._has_woken = self._has_seen_plugin = False
        self._last_round: object = None

    async def run(self) -> None:
        await asyncio.gather(
            *(part.run() for part in (self._nodes, self._templates, self._own, self._delays, self._waking)),
            repeat("looking after reservations", self._keep_up),
            repeat("reserving cards", self._reserve),
        )

    async def _keep_up(self) -> float:
        if await self._may_act():
            await self._upkeep.run_once()
        return _ROUND_SECONDS

    async def _reserve(self) -> float:
        """Run a round if there is news, or if one is due. Return when to look again."""
        books = self._live.books
        refusals = bool(self.placeholders.has_refusals or books.holds) and books.revision
        news = (self._own.revision, len(self._nodes), refusals, time.monotonic() // _ROUND_SECONDS)
        if news == self._last_round:
            return _GLANCE_SECONDS
        self.placeholders.forget_gone()
        if not (await self._may_act() and (template := self._templates.get(RESERVATION))):
            return _ROUND_SECONDS
        cpu, order = time.process_time(), self._is_beside_plugin()
        for pod in () if self._has_woken else self.placeholders.unheard_of():
            self._waking.add(pod)
        self._has_woken = True
        if order and self._fleet.has_new_node(books, template, utc_now()):
            self._delays.delay_waiting_shares()
        await self.placeholders.run_once(template, order=order)
        await self._upkeep.give_back()
        self._last_round = news
        return max(_GLANCE_SECONDS, min((time.process_time() - cpu) * _REST_FACTOR, _ROUND_SECONDS))

    async def _may_act(self) -> bool:
        """Return whether this replica leads and may have work. A cluster with no device plugin gives none."""
        if not (self._live.synced and self._own.synced and self._nodes.synced):
            return False
        wanted = self._is_beside_plugin() and (self._nodes or self._live.books.waiting)
        present = any(map(self._own.of_kind, (RESERVATION, PLACEHOLDER)))
        return bool(wanted or present) and await self._leads()

    def _is_beside_plugin(self) -> bool:
        """Return whether a node has had the plugin and our agent. A cluster with no cards may get one."""
        self._has_seen_plugin |= bool(self._live.books.plugin_nodes())
        return self._has_seen_plugin or not self._live.books.node_names()
