"""Looks after the reservations that exist: evicts the shares of those that end, and removes strays.

The agent releases the idle reservations of its own node. This part honours disruption budgets, which the
agent cannot, gives cards back to whole-card pods, and covers for an agent that is down.
"""

import logging
import time
from collections.abc import Iterable, Iterator

from cardshare.books.allocation import CardRef
from cardshare.books.books import Books
from cardshare.books.usage import CardUsage
from cardshare.deviceplugin.autoscalers import mobility
from cardshare.deviceplugin.deletions import delete_pods
from cardshare.deviceplugin.manifests import staying
from cardshare.deviceplugin.node import Deletion, is_cordoned
from cardshare.deviceplugin.orders import coming_back
from cardshare.deviceplugin.own_pods import OwnPods
from cardshare.deviceplugin.pods import RESERVATION, Timers, grace_within, is_own, lost_message
from cardshare.k8s.api import PODS
from cardshare.k8s.objects import Json, is_finished, is_terminating
from cardshare.k8s.times import utc_now
from cardshare.kube.client import Kube
from cardshare.kube.events import Recorder

log = logging.getLogger(__name__)

# The agent releases an idle reservation. One that is still there so much later has no agent.
_AGENT_SECONDS = 30


class Upkeep:
    def __init__(self, kube: Kube, books: Books, own: OwnPods, recorder: Recorder) -> None:
        self._kube = kube
        self._books = books
        self._own = own
        self._recorder = recorder
        self._timers = Timers()

    async def run_once(self) -> None:
        self._timers.next_round(time.monotonic())
        reservations, cards = self._own.of_kind(RESERVATION), dict(self._reserved_cards())
        for name, card in cards.items():
            reservation = reservations.get(name)
            if reservation and not is_finished(reservation):
                await self._keep(reservation, card)
            elif card.pods and (reservation or not await self._own.exists(name)):
                await self._evict_all(card, None)
        for name, reservation in reservations.items():
            if is_finished(reservation):
                await self._own.delete(reservation)
            elif self._is_abandoned(reservation, cards.get(name)):
                log.warning("released a reservation that no agent looks after", extra={"pod": name})
                await self._own.delete(reservation, grace_seconds=1)

    async def give_back(self) -> None:
        """Release the cards that are held for whole-card pods, once their victims have gone."""
        wanted = {CardRef(held.node, uuid) for _, held in coming_back(self._books) for uuid in held.uuids}
        reservations = self._own.of_kind(RESERVATION) if wanted else {}
        for name, card in list(self._reserved_cards({ref.node for ref in wanted})):
            reservation, now = reservations.get(name), self._books.card(card.ref)
            if (
                card.ref in wanted
                and now
                and not now.pods
                and reservation
                and not is_terminating(reservation)
            ):
                log.info("releasing a card for a whole-card pod", extra={"pod": name, "card": card.ref.card})
                await self._own.delete(reservation, grace_seconds=1)

    def _reserved_cards(self, nodes: Iterable[str] | None = None) -> Iterator[tuple[str, CardUsage]]:
        """Yield each card with the name of its reservation, as the agents have published them."""
        for usage in self._books.nodes(nodes):
            for uuid, (_, pod) in (usage.node.tenures or {}).items():
                if pod and is_own(pod, self._own.namespace, RESERVATION) and (card := usage.card(uuid)):
                    yield pod.partition("/")[2], card

    async def _keep(self, reservation: Json, card: CardUsage) -> None:
        if not is_terminating(reservation):
            await self._own.annotate(reservation, mobility(card.pods))
            tolerations = reservation["spec"].get("tolerations", [])
            if tolerations != staying(tolerations):
                await self._own.patch(
                    reservation["metadata"]["name"], {"spec": {"tolerations": staying(tolerations)}}
                )
        elif card.pods:
            await self._evict_all(card, reservation)

    def _is_abandoned(self, reservation: Json, card: CardUsage | None) -> bool:
        """Return whether a reservation has been idle too long. If its card is unknown, any share counts."""
        node, metadata = reservation["spec"].get("nodeName"), reservation["metadata"]
        if not node or (card.pods if card else self._books.pods_on(node)):
            return False
        if is_terminating(reservation):
            lingers = metadata.get("deletionGracePeriodSeconds", 0) > 1
            return lingers and self._timers.seconds("ending", metadata["uid"]) > _AGENT_SECONDS
        if card and is_cordoned(card.card):
            return False
        idle = self._timers.seconds("idle", metadata["uid"])
        return idle > self._books.settings.reservation_idle_seconds + _AGENT_SECONDS

    async def _evict_all(self, card: CardUsage, reservation: Json | None) -> None:
        """Evict within the shares' budgets while the reservation has the card, and otherwise at once."""
        message, deletions = lost_message(card.ref.card), []
        for share in card.pods:
            if not share.terminating and share.allocation and share.allocation.on(card.ref):
                pod = await self._kube.find(PODS.path(share.namespace, share.name))
                if pod and pod["metadata"]["uid"] == share.uid and not is_terminating(pod):
                    grace = grace_within(reservation, pod, utc_now())
                    deletions.append(Deletion(pod, grace, message, within_budget=reservation is not None))
        await delete_pods(self._kube, self._recorder, deletions)
