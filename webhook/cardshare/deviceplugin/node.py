"""Keeps shares on reserved cards only, and gives back the cards that no share uses. No I/O.

The kubelet says which pod has which card, and the API server says which pods are alive. A card opens only
when both agree. It counts as lost only when its reservation has ended or the kubelet names another pod,
because a kubelet that has just started lists no pod at all.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from cardshare.books.cards import Card, CardState, Tenure, encode_tenures, read_tenures
from cardshare.books.faults import Fault, FaultKind
from cardshare.deviceplugin.devices import Devices, Mode, mode_of, plugin_fault
from cardshare.deviceplugin.pods import (
    PLACEHOLDER,
    RESERVATION,
    Timers,
    grace_within,
    is_own,
    longest_grace,
    lost_message,
    own_grace,
    seconds_left,
)
from cardshare.k8s.objects import Json, full_name, is_finished, is_terminating
from cardshare.k8s.times import Clock, utc_now
from cardshare.share.live import booked_cards, booked_share
from cardshare.share.names import HOLDERS

# An idle card is closed this long before its reservation is deleted, so that a bind on its way arrives.
_CLOSED_SECONDS = 2


class Deletion(NamedTuple):
    """A pod to delete. A share's deletion has a `message` for its event."""

    pod: Json
    grace_seconds: int
    message: str | None = None
    within_budget: bool = False


@dataclass(frozen=True)
class Review:
    """The cards and the annotations to publish, and the pods to delete after that."""

    cards: list[Card]
    notes: Mapping[str, str]
    deletions: list[Deletion]


class Reservations:
    """The reservations of one node. `has_volumes` says whether any pod's volume is still on a card."""

    def __init__(
        self,
        namespace: str,
        idle_seconds: float,
        alone_on: Mapping[str, str] | None = None,
        has_volumes: Callable[[str], bool] = lambda uuid: False,
        clock: Clock = utc_now,
    ) -> None:
        self._namespace = namespace
        self._idle_seconds = idle_seconds
        self._alone_on = alone_on or {}
        self._has_volumes = has_volumes
        self._clock = clock
        self._by_card: dict[str, str] | None = None
        self._timers = Timers()
        self._closed: set[str] = set()
        self._released: set[str] = set()

    def mode(self, node: Json) -> Mode:
        return mode_of(node, self._alone_on)

    def review(self, node: Json, pods: Iterable[Json], cards: Sequence[Card], devices: Devices) -> Review:
        """Decide what the node publishes, and which of its pods must go."""
        if (mode := self.mode(node)) is not Mode.BESIDE_PLUGIN:
            fault = Fault(FaultKind.NO_PLUGIN_YET) if mode is Mode.AWAITING_PLUGIN else None
            return Review([replace(card, fault=card.fault or fault) for card in cards], {}, [])
        now = self._clock()
        live = {full_name(pod): pod for pod in pods if not is_finished(pod)}
        shares = [pod for pod in live.values() if booked_share(pod)]
        reservations = {name: pod for name, pod in live.items() if self._is_reservation(name)}
        by_card = self._locate(node, reservations, devices)
        used = {uuid for pod in shares for uuid in booked_cards(pod)}
        # The plugin knows nothing of a cordon, and would give that card to a whole-card pod.
        kept = used | {card.uuid for card in cards if is_cordoned(card)}
        needed = {name for uuid, name in by_card.items() if uuid in kept}
        # While the kubelet is silent, a reservation whose card is not known may be in use.
        self._time_idleness({*(by_card.values() if devices.error else reservations)} - needed, now)
        self._released &= reservations.keys()

        tenures = {card.uuid: self._tenure(card.uuid, by_card, live, devices) for card in cards}
        trouble = Fault(FaultKind.NO_KUBELET) if devices.error else plugin_fault(devices, cards)
        cards = [_in_state(card, tenures[card.uuid].state, trouble) for card in cards]
        deletions = [
            *self._evictions(shares, by_card, reservations, devices, now),
            *self._releases(used, by_card, reservations),
        ]
        return Review(cards, {HOLDERS: encode_tenures(tenures)}, deletions)

    def refusal(self, node: Json, pod: Json, pods: Iterable[Json], devices: Devices) -> str | None:
        """Return why a share must not start now, or None if each of its cards is cardshare's."""
        if (mode := self.mode(node)) is not Mode.BESIDE_PLUGIN:
            return FaultKind.NO_PLUGIN_YET.value if mode is Mode.AWAITING_PLUGIN else None
        if devices.error:
            return f"{FaultKind.NO_KUBELET.value}: {devices.error}"
        staying = {full_name(pod) for pod in pods if not is_finished(pod) and not is_terminating(pod)}
        for uuid in booked_cards(pod):
            name = devices.by_card.get(uuid, "")
            if not self._is_reservation(name) or name not in staying or name in self._released:
                return f"the card {uuid} is not reserved for shares, so a whole-card pod may have it"
        return None

    def _is_reservation(self, name: str) -> bool:
        return is_own(name, self._namespace, RESERVATION)

    def _locate(self, node: Json, reservations: Mapping[str, Json], devices: Devices) -> dict[str, str]:
        """Return each reserved card's reservation, remembering those that the kubelet leaves out."""
        if self._by_card is None:
            self._by_card = {uuid: pod for uuid, (_, pod) in (read_tenures(node) or {}).items() if pod}
        listed = set(devices.by_card.values())
        known = {uuid: name for uuid, name in self._by_card.items() if name not in listed} | devices.by_card
        self._by_card = {uuid: name for uuid, name in known.items() if name in reservations}
        return self._by_card

    def _time_idleness(self, idle: set[str], now: datetime) -> None:
        """Close the cards that have been idle for long enough, and release those that have been closed."""
        self._timers.next_round(now.timestamp())
        seconds = self._timers.seconds
        self._closed = {name for name in idle if seconds(name) >= self._idle_seconds - _CLOSED_SECONDS}
        self._released.update(name for name in self._closed if seconds(name, "closed") >= _CLOSED_SECONDS)

    def _tenure(
        self, uuid: str, by_card: Mapping[str, str], live: Mapping[str, Json], devices: Devices
    ) -> Tenure:
        if name := by_card.get(uuid):
            ending = is_terminating(live[name]) or name in self._closed or name in self._released
            return Tenure(CardState.RELEASING if ending else CardState.SHARED, name)
        if (name := devices.by_card.get(uuid)) and name in live:
            return Tenure(
                CardState.RESERVING if is_own(name, self._namespace, PLACEHOLDER) else CardState.WHOLE, name
            )
        return Tenure(CardState.FREE if uuid in devices.offered else CardState.NOT_OFFERED)

    def _evictions(
        self,
        shares: list[Json],
        by_card: Mapping[str, str],
        reservations: Mapping[str, Json],
        devices: Devices,
        now: datetime,
    ) -> Iterator[Deletion]:
        # A reservation whose card is not known may be on any card that has no other pod.
        unsure = not reservations.keys() <= {*by_card.values()}
        for pod in shares:
            graces = {}
            for uuid in booked_cards(pod):
                reservation = reservations.get(by_card.get(uuid, ""))
                if reservation is None and (uuid in devices.by_card or not unsure):
                    graces[uuid] = longest_grace(None, now)
                elif (
                    reservation
                    and is_terminating(reservation)
                    and not _is_left_to_extender(pod, reservation, now)
                ):
                    graces[uuid] = grace_within(reservation, pod, now)
            if graces:
                uuid = min(graces, key=graces.__getitem__)
                if not is_terminating(pod) or seconds_left(pod, now) > graces[uuid] + 1:
                    yield Deletion(pod, graces[uuid], lost_message(uuid))

    def _releases(
        self, used: set[str], by_card: Mapping[str, str], reservations: Mapping[str, Json]
    ) -> Iterator[Deletion]:
        """Yield the reservations to delete. They ignore SIGTERM, so each is removed after its shares."""
        for name in self._released:
            if not is_terminating(reservations[name]):
                yield Deletion(reservations[name], 1)
        for uuid, name in by_card.items():
            if is_terminating(reservations[name]) and uuid not in used and not self._has_volumes(uuid):
                yield Deletion(reservations[name], 0)


def _in_state(card: Card, state: CardState, trouble: Fault | None) -> Card:
    unoffered = Fault(FaultKind.NOT_OFFERED) if state is CardState.NOT_OFFERED else None
    fault = card.fault or trouble or unoffered
    return replace(card, fault=fault) if fault else replace(card, state=state)


def is_cordoned(card: Card) -> bool:
    return card.fault is not None and card.fault.kind is FaultKind.CORDONED


def _is_left_to_extender(share: Json, reservation: Json, now: datetime) -> bool:
    """Return whether there is still time to evict the share within its disruption budget."""
    return longest_grace(reservation, now) > own_grace(share)
