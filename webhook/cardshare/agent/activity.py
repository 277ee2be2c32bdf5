"""Samples what each pod does with its share, for `cardshare top`, the metrics and the events about memory."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web

from cardshare.agent.health import CardLoad, Reading
from cardshare.agent.memory import Memory
from cardshare.agent.residents import Portion
from cardshare.agent.view import NodeView
from cardshare.books.allocation import CardShare
from cardshare.books.cards import Card
from cardshare.books.records import Pod
from cardshare.hook.volume import Usage
from cardshare.k8s.quantity import mib_up
from cardshare.kube.events import Recorder
from cardshare.share.amounts import format_mib
from cardshare.share.model import WHOLE_CARD
from cardshare.share.names import GPU_MEM
from cardshare.usage.advice import after_refusal, cap_text
from cardshare.usage.governor import measuring_error
from cardshare.usage.history import History, Sample

CAP_REACHED = "GpuMemoryCapReached"
_SECONDS_BETWEEN_EVENTS = 300
_LONGEST_GAP_SECONDS = 10
_NO_HOOK = Usage(0, 0, 0, loaded=False)


@dataclass
class Track:
    """One pod on one card. The sums are in cards and seconds.

    `booked_seconds` adds up the larger of its memory and its request, `borrowed_seconds` its memory above
    gpu_mem, and `borrowed_time` its work above gpu_request. A `whole` pod has a whole card.
    """

    namespace: str
    name: str
    share: CardShare
    sampled_at: float
    whole: bool = False
    history: History = field(default_factory=History)
    card_mib: int | None = None
    booked_seconds: float = 0
    borrowed_seconds: float = 0
    borrowed_time: float = 0
    started: bool = False
    reported_refusals: int = 0
    reported_refused_loans: int = 0
    reported_missed: bool = False
    quiet_until: float = 0

    def follow(self, share: CardShare) -> None:
        """Take the share as it is now."""
        if _in_force(share) != _in_force(self.share):
            self.observe_anew()
        self.share = share

    def observe_anew(self) -> None:
        self.history.observe_anew()
        self.quiet_until, self.reported_refusals = 0, self.history.last.refusals or 0

    def add(self, sample: Sample | None, now: float, interval: float) -> None:
        """Take a sample, or None while the pod has not started."""
        seconds, self.sampled_at = now - self.sampled_at, now
        per_mib, request = 1 / self.card_mib if self.card_mib else 0, self.share.request / WHOLE_CARD
        self.booked_seconds += seconds * max(self.share.memory_mib * per_mib, request)
        if sample is None and not self.started:
            return
        self.started, busy_before = True, self.history.busy_seconds or 0
        self.history.add(sample or Sample(), interval)
        borrowed = mib_up(self.history.last.used_bytes or 0) - self.share.memory_mib
        self.borrowed_seconds += seconds * min(max(borrowed, 0) * per_mib, 1)
        self.borrowed_time += max((self.history.busy_seconds or 0) - busy_before - request * interval, 0)


class Activity:
    """`tracks` are by pod UID and card UUID. They begin anew when the agent restarts."""

    def __init__(
        self, view: NodeView, memory: Memory, recorder: Recorder, reading: Callable[[], Reading | None]
    ) -> None:
        self.tracks: dict[tuple[str, str], Track] = {}
        self._view = view
        self._memory = memory
        self._recorder = recorder
        self._reading = reading
        self._sampled_at: float | None = None
        self._reported_untraced: dict[str, int] = {}

    async def follow(self, has_read: asyncio.Event) -> None:
        """Sample after each reading of the driver, so that each counts once, and also while it hangs."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(has_read.wait(), _LONGEST_GAP_SECONDS)
            self._memory.take_reading((has_read.is_set() and self._reading()) or Reading())
            has_read.clear()
            self.sample(time.monotonic())

    def sample(self, now: float) -> None:
        """Look at every pod once, and forget those that have gone."""
        reading = self._reading() or Reading()
        cards = {card.uuid: card for card in reading.cards}
        before, self.tracks = self.tracks, {}
        # A pod's first sample counts too: the driver's figure covers what it has done since the last look.
        interval, self._sampled_at = 0 if self._sampled_at is None else now - self._sampled_at, now
        for uid, namespace, name, share, whole in self._bookings(cards):
            key, load = (uid, share.uuid), reading.loads.get(share.uuid)
            self.tracks[key] = track = before.get(key) or Track(namespace, name, share, now, whole)
            track.follow(share)
            track.card_mib = (cards[share.uuid].memory_mib if share.uuid in cards else 0) or track.card_mib
            portion = self._memory.portion(*key)
            if portion and portion.usage:
                pod, is_first = self._view.shares[uid], not track.started
                track.add(
                    _with_portion(take_sample(uid, share, portion.usage, load), portion, pod), now, interval
                )
                if is_first and pod.report.revision:  # Its refusals so far may be those of an earlier size.
                    track.observe_anew()
                self._warn(uid, track, portion, now)
            else:
                track.add(take_sample(uid, share, _NO_HOOK, load) if whole else None, now, interval)
        for card in reading.cards:
            self._warn_of_untraced(card)

    def _bookings(self, cards: dict[str, Card]) -> Iterator[tuple[str, str, str, CardShare, bool]]:
        for pod in self._view.shares.values():
            for share in pod.cards:
                yield pod.uid, pod.namespace, pod.name, share, False
        for uuid, obj in self._view.whole_card_pods().items():
            if uuid in cards:
                metadata, share = obj["metadata"], CardShare(uuid, cards[uuid].memory_mib, WHOLE_CARD)
                yield metadata["uid"], metadata["namespace"], metadata["name"], share, True

    def _warn(self, uid: str, track: Track, portion: Portion, now: float) -> None:
        pod, sample = self._view.pods[uid], track.history.last
        if (sample.refusals or 0) > track.reported_refusals and now >= track.quiet_until:
            loan_was_refused = sample.refused_loans > track.reported_refused_loans
            track.reported_refusals, track.reported_refused_loans = sample.refusals or 0, sample.refused_loans
            track.quiet_until = now + _SECONDS_BETWEEN_EVENTS
            self._recorder.record_later("Pod", pod, CAP_REACHED, _cap_message(track, loan_was_refused))
        missed = mib_up(sample.missed_bytes or 0)
        if missed > measuring_error(track.share.cap_mib) and not (
            track.reported_missed or portion.is_unhooked
        ):
            track.reported_missed = True
            message = (
                f"the driver shows {missed} MiB of GPU memory in the pod that the hook has not counted, "
                f"such as graphics or a process without the hook; it counts against {GPU_MEM}"
            )
            self._recorder.record_later("Pod", pod, "GpuMemoryMissed", message)

    def _warn_of_untraced(self, card: Card) -> None:
        amount = self._memory.untraced[card.uuid].published_mib
        if amount > self._reported_untraced.get(card.uuid, 0) and self._view.node:
            message = (
                f"about {amount} MiB of card {card.index} ({card.uuid}) belong to none of its share pods, "
                "so they are neither offered nor lent; nvidia-smi on the node lists the processes"
            )
            self._recorder.record_later("Node", self._view.node, "UntracedGpuMemory", message)
        self._reported_untraced[card.uuid] = amount

    async def answer(self, request: web.Request) -> web.Response:
        """Serve the figures by pod UID and card, for one namespace or all. They contain no names."""
        wanted = request.query.get("namespace")
        pods: dict[str, dict[str, object]] = {}
        for (uid, card), track in self.tracks.items():
            if track.started and not track.whole and wanted in (None, track.namespace):
                pods.setdefault(uid, {})[card] = track.history.figures(track.card_mib)
        return web.json_response({"version": 1, "pods": pods})


def take_sample(uid: str, share: CardShare, usage: Usage, load: CardLoad | None) -> Sample:
    """Join the hook's counters to the driver's figures, and leave unknown what neither can tell."""
    on_card = load is not None and uid in load.used_bytes
    # A hook that has not loaded may mean a pod that does nothing, or one whose image keeps the hook out.
    absent = not on_card and (not usage.used_bytes if usage.loaded else load is not None and load.complete)
    ratios = load.busy_ratios if load else None
    # Work of a process that has ended unseen may have been this pod's.
    known = ratios is not None if on_card else absent and (load is None or load.complete)
    ratio = (ratios or {}).get(uid, 0 if known else None)
    if not usage.loaded:
        used = load.used_bytes[uid] if load and on_card else 0 if absent else None
        return Sample(used, refusals=0, throttled_seconds=0, busy_ratio=ratio)
    timed = share.limit < WHOLE_CARD and not usage.untimed
    return Sample(
        usage.used_bytes,
        usage.peak_bytes,
        usage.refusals,
        usage.throttled_seconds,
        ratio,
        usage.busy_seconds if timed else None,
    )


def _in_force(share: CardShare) -> tuple[int, ...]:
    return share.cap_mib, share.most_mib, share.request_in_force, share.limit


def _with_portion(sample: Sample, portion: Portion, pod: Pod) -> Sample:
    """Add what governing the pod's memory has shown. With no hook, the driver's figure is the use already."""
    missed, is_hooked = portion.missed.amount, portion.usage and portion.usage.loaded
    return sample._replace(
        used_bytes=(sample.used_bytes or 0) + missed if is_hooked else sample.used_bytes,
        missed_bytes=(missed if is_hooked else sample.used_bytes) if portion.is_traced else None,
        refused_loans=portion.refused_loans,
        # The hook has one counter of time, and one mark of work, for all the pod's cards.
        busy_seconds=sample.busy_seconds if pod.share.count == 1 else None,
        worked=portion.has_launched,
    )


def _cap_message(track: Track, loan_was_refused: bool) -> str:
    share = track.share
    where = f"at the pod's {cap_text(share)} of GPU memory"
    if loan_was_refused:
        where = f"above the pod's guarantee of {format_mib(share.cap_mib)}, as its card had no more to lend"
    values = after_refusal(share, track.card_mib, mib_up(track.history.peak_bytes or 0), loan_was_refused)
    written = " and ".join(f'{key}: "{value}"' for key, value in values.items())
    fix = f"write {written} or more, also while it runs" if values else "it needs a larger card, or several"
    return (
        f'an allocation was refused {where}, which the program sees as "out of memory"; '
        f"if it cannot do with less, {fix}"
    )
