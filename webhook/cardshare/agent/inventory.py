"""Keeps the Node's inventory up to date, and records an event for each change."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus

from cardshare.agent import dra, faults, health
from cardshare.agent.gate import Gate
from cardshare.agent.health import Reading
from cardshare.agent.publish import publish, published_cards
from cardshare.agent.view import NodeView
from cardshare.books.cards import Card
from cardshare.books.faults import Fault, FaultKind
from cardshare.deviceplugin.deletions import delete_pods
from cardshare.k8s.objects import Json, quote
from cardshare.kube.client import ApiError, Kube, KubeError
from cardshare.kube.events import Recorder
from cardshare.kube.queue import WorkQueue
from cardshare.runtime.server import ServerError
from cardshare.share.names import CORDON, XID

log = logging.getLogger(__name__)

_NOTHING_WRONG = (None, Fault(FaultKind.STOPPED))


class Inventory:
    """Publishes the node's cards. `cards` is what was last published, or None before the first time.

    They have the sizes that the driver gave, and all count as shared. `untraced` gives the MiB on a card
    that belong to no pod.
    """

    def __init__(
        self,
        kube: Kube,
        view: NodeView,
        recorder: Recorder,
        gate: Gate,
        untraced: Callable[[str], int] = lambda uuid: 0,
    ) -> None:
        self.cards: list[Card] | None = None
        self.reading: Reading | None = None
        self.has_seen_card = False
        self._kube = kube
        self._view = view
        self._recorder = recorder
        self._gate = gate
        self._untraced = untraced
        self.has_read = asyncio.Event()
        self._unrecorded_xids: dict[str, int] = {}
        self._warned: set[tuple[str, str]] = set()
        self._queue = WorkQueue[None]("publishing the cards", self._publish)
        self._dra_slices = dra.Slices(kube, view.name, self._changed)
        view.listeners.append(self._changed)

    def _changed(self) -> None:
        self._queue.add(None)

    async def follow_driver(
        self,
        read: Callable[[], Reading],
        close: Callable[[], None],
        every: float = 2,
        patience: float = 30,
        cardless: float = 20,
    ) -> None:
        """Poll the driver. If NVML hangs, as a failing card can make it, all the cards count as lost.

        During maintenance the driver is left closed, and the last reading stands.

        A container that was created before the driver was loaded never gets it. So if there has been no card
        for `cardless` seconds, in which the agent publishes that and unmounts volumes, raise ServerError.
        """
        deadline = time.monotonic() + cardless
        while True:
            if self.reading and self._view.node and health.is_under_maintenance(self._view.node):
                await asyncio.to_thread(close)
                self._take(replace(self.reading, used_bytes={}, fatal_xids={}, loads={}))
                await asyncio.sleep(every)
                continue
            answer = asyncio.ensure_future(asyncio.to_thread(read))
            await asyncio.wait([answer], timeout=patience)
            if not answer.done():
                self._take(Reading(trouble=f"NVML has not answered for {patience:g} s"))
            self._take(reading := await answer)
            if not self.has_seen_card and time.monotonic() > deadline:
                raise ServerError(_no_cards(reading))
            await asyncio.sleep(every)

    def _take(self, reading: Reading) -> None:
        self.reading = reading
        self.has_seen_card |= bool(reading.cards)
        self.has_read.set()
        self._unrecorded_xids = reading.fatal_xids | self._unrecorded_xids
        self._changed()

    async def keep_published(self) -> None:
        await asyncio.gather(self._queue.run(), self._dra_slices.follow())

    async def _publish(self, _: None) -> None:
        reading, node, has_slices = self.reading, self._view.node, self._dra_slices.exist
        if not (reading and node and self._view.pods.synced) or has_slices is None:
            return
        pods = list(self._view.pods.values())
        before = published_cards(node) if self.cards is None else self.cards
        xids = self._unrecorded_xids | health.recorded_xids(node)
        cards = health.assess(reading, xids, node, pods, has_slices)
        review = await self._gate.review(
            node, [replace(c, untraced_mib=self._untraced(c.uuid)) for c in cards]
        )
        try:
            notes = {XID: health.xid_record(node, xids), **review.notes}
            notes |= {dra.SEEN: dra.DRIVER} if has_slices else {}
            await publish(self._kube, node, review.cards, pods, notes)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            return  # The watch brings the newer node, and that starts another pass.
        finally:
            await delete_pods(self._kube, self._recorder, review.deletions)
        self.cards = cards = [card.shared() for card in review.cards]
        # An Xid is forgotten only once the watch shows it on the Node, so that no late event undoes it.
        for uuid in health.recorded_xids(node):
            self._unrecorded_xids.pop(uuid, None)

        warnings = set(_standing_warnings(reading, node, cards))
        news = [*_changes(self._view.name, before, cards), *sorted(warnings - self._warned)]
        self._warned = warnings
        for reason, message in news:
            warning = reason != "CardAvailable"
            log.log(logging.WARNING if warning else logging.INFO, "%s", message)
            await self._recorder.record("Node", node, reason, message, warning=warning)

    async def withdraw(self, patience: float = 5) -> None:
        """Close the cards before the agent exits, so that new pods go to nodes where they can start."""
        if self.cards and self._view.node:
            # A node that loses its label awaits a plugin for a moment, before its agent is removed.
            sound = (None, Fault(FaultKind.NO_PLUGIN_YET))
            cards = [
                replace(c, fault=Fault(FaultKind.STOPPED)) if c.fault in sound else c for c in self.cards
            ]
            with suppress(KubeError, TimeoutError):
                async with asyncio.timeout(patience):
                    await publish(self._kube, self._view.node, cards, self._view.pods.values())


def _changes(node: str, before: Iterable[Card], after: list[Card]) -> Iterator[tuple[str, str]]:
    """Yield an event's reason and message for each change. Cards with the same fault and fix share one."""
    earlier = {card.uuid: card.fault for card in before}
    closed = defaultdict(list)
    for card in after:
        was = earlier.pop(card.uuid, None)
        if card.fault and card.fault != was:
            closed[card.fault, faults.fix_for(card.fault, node, card.uuid)].append(card)
        elif not card.fault and was not in _NOTHING_WRONG:
            yield "CardAvailable", f"{_named([card])} takes new pods again"
    for (fault, fix), cards in closed.items():
        yield "CardUnavailable", f"no new pods on {_named(cards)}: {fault}; {fix}"
    for uuid in earlier:
        yield "CardRemoved", f"the driver no longer lists the card {uuid}"


def _named(cards: list[Card]) -> str:
    if len(cards) == 1:
        return f"card {cards[0].index} ({cards[0].uuid})"
    return "cards " + ", ".join(str(card.index) for card in cards)


def _no_cards(reading: Reading) -> str:
    return f"the agent sees no card ({reading.trouble or 'the driver lists none'}); {faults.NO_CARDS_FIX}"


def _standing_warnings(reading: Reading, node: Json, cards: list[Card]) -> Iterator[tuple[str, str]]:
    if not reading.cards:
        yield "NoCards", _no_cards(reading)
    if reading.xid_error:
        yield (
            "XidsNotWatched",
            f"waiting for Xids failed ({reading.xid_error}), so a card's failure may go unseen",
        )
    if unknown := health.unknown_cordons(node, cards):
        yield (
            "BadCordon",
            f'{CORDON}: {quote(",".join(unknown))} names no card; write UUIDs, indexes or "all"',
        )
