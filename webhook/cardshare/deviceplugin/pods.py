"""How the agent and the extender recognise reservations and placeholders, and time their ends."""

from collections.abc import Hashable
from datetime import datetime

from cardshare.k8s.objects import Json

RESERVATION = "cardshare-reservation"
"""The PodTemplate, and the start of the name of each pod that keeps one card for shares."""

PLACEHOLDER = "cardshare-placeholder"
"""The start of the name of each pod that waits for cards in the default scheduler's queue."""

# Covers the kubelet's least grace period of 2 s, the agent's round, and clocks that differ a little.
_MARGIN_SECONDS = 10


def is_own(pod: str, namespace: str, kind: str) -> bool:
    """Return whether NAMESPACE/NAME is a RESERVATION or a PLACEHOLDER of the installation in `namespace`."""
    return pod.startswith(f"{namespace}/{kind}-")


def lost_message(uuid: str) -> str:
    return f"evicted: the card {uuid} has lost its reservation"


def seconds_left(pod: Json, now: datetime) -> float:
    """Return how long a terminating pod has until it is killed."""
    return (datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) - now).total_seconds()


def own_grace(pod: Json) -> int:
    return int(pod["spec"].get("terminationGracePeriodSeconds", 30))


def longest_grace(reservation: Json | None, now: datetime) -> int:
    """Return the longest grace period that ends a share before its terminating reservation loses the card.

    It is never 0, which would remove the pod from the API while it still runs.
    """
    return max(1, int(seconds_left(reservation, now)) - _MARGIN_SECONDS) if reservation else 1


def grace_within(reservation: Json | None, share: Json, now: datetime) -> int:
    """Return the share's own grace period, cut to what its reservation leaves."""
    return min(max(own_grace(share), 1), longest_grace(reservation, now))


class Timers:
    """Measures how long something has been true. A timer runs for as long as each round asks for it."""

    def __init__(self) -> None:
        self._now = 0.0
        self._earlier: dict[Hashable, float] = {}
        self._started: dict[Hashable, float] = {}

    def next_round(self, now: float) -> None:
        self._now, self._earlier, self._started = now, self._started, {}

    def seconds(self, *key: Hashable) -> float:
        """Return the time since the first of the unbroken run of rounds that have asked for this key."""
        return self._now - self._started.setdefault(key, self._earlier.get(key, self._now))
