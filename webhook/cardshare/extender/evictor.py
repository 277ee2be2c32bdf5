"""Carries out what `Holds` decides: it records holds, evicts their victims and wakes their pods.

It also evicts the idle pods whose loans a neighbour wants, since an agent may not use the Eviction API.
"""

import logging
import time
from collections.abc import Collection
from datetime import timedelta
from http import HTTPStatus
from typing import Protocol

from cardshare.books.allocation import PodHold
from cardshare.books.budgets import protected, read_budget
from cardshare.books.records import DISPLACED, BasePod, Pod
from cardshare.extender import binding
from cardshare.extender.leadership import TRUST_SECONDS, Leadership, NotLeading
from cardshare.extender.metrics import PlacementMetrics
from cardshare.extender.whole_cards import NodeFinder
from cardshare.k8s.api import DISRUPTION_BUDGETS, PODS
from cardshare.k8s.times import timestamp, utc_now
from cardshare.kube.books import LiveBooks
from cardshare.kube.client import ApiError, Kube
from cardshare.kube.events import Recorder
from cardshare.kube.evictions import evict
from cardshare.kube.queue import repeat
from cardshare.scheduling.holds import Holds
from cardshare.scheduling.planner import Plan

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_WATCH_LAG_SECONDS = 5.0
_REWRITE_SECONDS = 10.0
# A pod that outlives its grace period by this much is stuck, and no longer worth waiting for.
_STUCK_AFTER = timedelta(minutes=1)
_GONE_OR_CHANGED = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


def overdue() -> str:
    """Return the deletionTimestamp before which a Terminating pod counts as stuck."""
    return timestamp(utc_now() - _STUCK_AFTER)


class Reserver(Protocol):
    """Gets cards from the device plugin."""

    def has_ordered(self, pod: Pod, node: str) -> bool:
        """Return whether the cards that are held for the share will be reserved as soon as they are free."""

    def refused(self) -> Collection[str]:
        """Return the UIDs of the shares for which no card can be reserved now."""


class Evictor:
    """With no `reserver`, nobody is evicted for a plan that needs a card from the device plugin."""

    def __init__(
        self, kube: Kube, live: LiveBooks, leadership: Leadership, holds: Holds, metrics: PlacementMetrics
    ) -> None:
        self._kube = kube
        self._live = live
        self._books = live.books
        self._leadership = leadership
        self._holds = holds
        self._metrics = metrics
        self._events = Recorder(kube, "cardshare-extender")
        self._unwritable: dict[str, float] = {}
        self.reserver: Reserver | None = None

    async def run(self) -> None:
        """Run for ever. It starts with the unschedulable pods, which an earlier process may have refused."""
        await self._live.until(lambda: self._live.synced, None)
        self._holds.adopt_unschedulable()
        await repeat("acting on holds", self._tick)

    async def _tick(self) -> float:
        try:
            await self._step()
        except NotLeading:
            self._holds.step_down()
            return TRUST_SECONDS
        return _TICK_SECONDS

    async def _step(self) -> None:
        if not self._live.synced:
            return
        if self.reserver:
            self._holds.cannot_reserve(self.reserver.refused())
        self._holds.review()
        lenders = [pod for uid, pod in self._books.loans_wanted.items() if not self._holds.is_spared(uid)]
        unlocated = self._holds.to_look_up()
        if not (self._books.holds or self._books.unwritten_holds or lenders or unlocated):
            return
        await self._leadership.confirm()
        for pod in lenders:
            await self._recall_loan(pod)
        for pod, plan in self._holds.evictions():
            await self._preempt(pod, plan)
        finder = NodeFinder(self._kube, self._books)
        for pod in unlocated:
            nodes = await finder.nodes_for(pod)
            if current := self._books.waiting_whole.get(pod.uid):
                self._holds.refused(current, nodes)
        for pod, hold in self._holds.unwritten():
            await self._write(pod, hold)
        for pod in self._holds.to_wake():
            await self._wake(pod)

    async def _recall_loan(self, pod: Pod) -> None:
        if reason := await self._evict(pod, dry_run=False):
            self._refused(pod, reason)
            return
        self._metrics.gave_way("neighbour")
        log.info("gave way to a neighbour", extra={"victim": pod.full_name, "node": pod.node})
        message = f"Evicted: it has been idle since {pod.idle_since}, and a neighbour wants what it borrowed"
        self._events.record_later("Pod", pod.reference, "GaveWay", message)
        await self._live.until(lambda: not self._is_running(pod), _WATCH_LAG_SECONDS)

    async def _preempt(self, pod: Pod, plan: Plan) -> None:
        """Evict nobody unless the cards are ordered, every eviction should pass, and the hold is recorded."""
        ordered = not plan.to_reserve or (
            self.reserver and self.reserver.has_ordered(pod, plan.allocation.node)
        )
        if not (ordered and self._is_due(pod, plan)):
            return
        if refused := await self._first_refusal(plan.to_evict):
            self._refused(*refused)
            return
        unwritten = self._books.unwritten_holds.get(pod.uid)
        if unwritten and not await self._write(self._books.waiting[pod.uid], unwritten):
            return
        if not await self._note_displaced(pod, plan):
            return
        await self._leadership.confirm()
        if not self._is_due(pod, plan):
            return
        with self._holds.pinned(pod):
            evicted = await self._evict_all(pod, plan)
            await self._live.until(lambda: not any(map(self._is_running, evicted)), _WATCH_LAG_SECONDS)

    async def _note_displaced(self, pod: Pod, plan: Plan) -> bool:
        """Record on the pod whose idle pods give way to it, with those that had given way to them and wait.

        Return False if that fails. A whole-card pod never becomes idle, and so needs no record.
        """
        idle = [victim for victim in plan.to_evict if isinstance(victim, Pod) and _gives_way(victim, pod)]
        waiting = {other.controller.uid for other in self._books.waiting.values() if other.controller}
        inherited = waiting.intersection(uid for each in (pod, *idle) for uid in each.displaced)
        displaced = inherited | {victim.controller.uid for victim in idle if victim.controller}
        if pod.whole or displaced <= set(pod.displaced):
            return True
        metadata = {"uid": pod.uid, "annotations": {DISPLACED: ",".join(sorted(displaced))}}
        try:
            await self._kube.patch(PODS.path(pod.namespace, pod.name), {"metadata": metadata})
        except ApiError as error:
            for victim in idle:
                self._refused(victim, f"{pod.full_name} cannot be annotated: {error}")
            return False
        return await self._live.until(lambda: all(map(self._books.gave_way, displaced)), _WATCH_LAG_SECONDS)

    def _is_due(self, pod: Pod, plan: Plan) -> bool:
        due = (now for waiting, now in self._holds.evictions() if waiting.uid == pod.uid)
        return any(now.hold == plan.hold and now.to_evict == plan.to_evict for now in due)

    async def _first_refusal(self, victims: list[BasePod]) -> tuple[BasePod, str] | None:
        """Try the evictions as dry runs. Those do not add up, so also count them against current budgets."""
        budgets = {
            namespace: [
                read_budget(obj) async for obj in self._kube.items(DISRUPTION_BUDGETS.path(namespace))
            ]
            for namespace in {victim.namespace for victim in victims}
            if self._books.budgets(namespace)
        }
        if guarded := protected(victims, lambda namespace: budgets.get(namespace, [])):
            return guarded[0], "its PodDisruptionBudget does not allow it"
        for victim in victims:
            if reason := await self._evict(victim, dry_run=True):
                return victim, reason
        return None

    async def _evict_all(self, pod: Pod, plan: Plan) -> list[BasePod]:
        evicted: list[BasePod] = []
        node = plan.allocation.node
        for victim in plan.to_evict:
            if self._books.asking(pod.uid) is None:
                break
            if reason := await self._evict(victim, dry_run=False):
                self._refused(victim, reason)
                break
            self._metrics.evicted(first=not evicted)
            if _gives_way(victim, pod):
                self._metrics.gave_way("waiting_pod")
            evicted.append(victim)
            log.info("preempted", extra={"pod": pod.full_name, "victim": victim.full_name, "node": node})
            self._events.record_later("Pod", victim.reference, *_event(victim, pod, node))
        if evicted:
            message = f"Evicted {len(evicted)} pod(s) on node {node}; their room is held"
            self._events.record_later("Pod", pod.reference, "Preempting", message, warning=False)
        return evicted

    async def _evict(self, victim: BasePod, *, dry_run: bool) -> str | None:
        """Return why the API server refuses the eviction, or None if the pod goes or has gone."""
        options = {"preconditions": {"uid": victim.uid}}
        try:
            await evict(self._kube, victim.namespace, victim.name, options, dry_run=dry_run)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                return error.message
        return None

    def _refused(self, victim: BasePod, reason: str) -> None:
        log.info("eviction refused", extra={"victim": victim.full_name, "why": reason})
        self._holds.spare(victim.uid)

    async def _write(self, pod: Pod, hold: PodHold | None) -> bool:
        """Record a hold, and return False if the pod had changed or the write was refused."""
        self._unwritable = {uid: at for uid, at in self._unwritable.items() if at > time.monotonic()}
        if pod.uid in self._unwritable:
            return False
        try:
            await binding.write_hold(self._kube, pod, hold)
        except ApiError as error:
            # A pod that cannot be written to must not hold up the others.
            if error.status not in _GONE_OR_CHANGED:
                self._unwritable[pod.uid] = time.monotonic() + _REWRITE_SECONDS
                log.warning("cannot record a hold", extra={"pod": pod.full_name, "error": str(error)})
                self._holds.give_up(pod)
            return False
        return await self._live.until(lambda: self._books.waiting.get(pod.uid) != pod, _WATCH_LAG_SECONDS)

    async def _wake(self, pod: Pod) -> None:
        try:
            await binding.wake(self._kube, pod)
        except ApiError as error:
            log.warning("cannot wake a pod", extra={"pod": pod.full_name, "error": str(error)})

    def _is_running(self, victim: BasePod) -> bool:
        known = self._books.bound_pod(victim.uid)
        return known is not None and not known.terminating


def _gives_way(victim: BasePod, pod: Pod) -> bool:
    """Return whether the victim goes only because it is idle."""
    return victim.priority >= pod.priority


def _event(victim: BasePod, pod: Pod, node: str) -> tuple[str, str]:
    """Return the reason and message for a victim, whose owner may not know another namespace's pods."""
    known = pod.namespace == victim.namespace
    who = f"pod {pod.full_name} (" if known else f"a pod of another namespace (UID {pod.uid}, "
    needs = f"{who}priority {pod.priority}), which needs its room on node {node}"
    if _gives_way(victim, pod):
        return "GaveWay", f"Evicted: it has been idle since {victim.idle_since}, and gave way to {needs}"
    return "Preempted", f"Preempted by {needs}"
