"""Lets only the leading scheduler's extender grant cards, and only from books that have caught up."""

import asyncio
import logging
import time
from collections.abc import Callable

from cardshare.k8s.api import LEASES
from cardshare.kube.books import LiveBooks
from cardshare.kube.client import Kube, KubeError

log = logging.getLogger(__name__)

LEASE = "cardshare-scheduler"
TRUST_SECONDS = 1.0
# The last leader's extender trusts its lead for TRUST_SECONDS more, and its binds then have to land.
HANDOVER_SECONDS = 2.0
PATIENCE_SECONDS = 10.0


class NotNow(Exception):
    """Nothing can be granted at the moment. The scheduler shows the text, and tries again."""


class NotLeading(NotNow):
    """Another replica's scheduler leads."""


class Leadership:
    """Reads the Lease when a verb arrives, since a watch of it could be later than the verb."""

    def __init__(
        self,
        kube: Kube,
        live: LiveBooks,
        namespace: str,
        hostname: str,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._kube = kube
        self._live = live
        self._path = LEASES.path(namespace, LEASE)
        self._hostname = hostname
        self._clock = clock
        self._term: tuple[str, int] | None = None
        self._trusted_until = float("-inf")
        self._lock = asyncio.Lock()

    async def confirm(self) -> None:
        """Return once a card may be granted, without yielding if that is so already. Raises NotNow."""
        if self._clock() < self._trusted_until and self._live.synced:
            return
        try:
            async with asyncio.timeout(PATIENCE_SECONDS), self._lock:
                await self._check_lease()
                while not self._live.synced:
                    await self._live.until(lambda: self._live.synced, None)
                    await self._check_lease()
        except TimeoutError:
            raise NotNow("cardshare's books are catching up with the cluster") from None
        except KubeError as error:
            raise NotNow(f"cardshare cannot read the Lease {LEASE}: {error}") from error

    async def leads(self) -> bool:
        """Return whether this replica may act now."""
        try:
            await self.confirm()
        except NotNow:
            return False
        return True

    async def _check_lease(self) -> None:
        asked = self._clock()
        if asked < self._trusted_until:
            return
        term = await self._read_term()
        if term != self._term:
            holder, handovers = term
            log.info("leading; catching up", extra={"holder": holder})
            if handovers:
                await asyncio.sleep(HANDOVER_SECONDS)
            self._live.catch_up()
            self._term = term
        self._trusted_until = asked + TRUST_SECONDS

    async def _read_term(self) -> tuple[str, int]:
        """With no Lease there is no election, and so only one scheduler."""
        lease = await self._kube.find(self._path)
        if lease is None:
            return ("", 0)
        spec = lease.get("spec") or {}
        holder = spec.get("holderIdentity") or ""
        if holder.rpartition("_")[0] != self._hostname:
            raise NotLeading(f"this replica's scheduler does not hold the Lease {LEASE}")
        return (holder, spec.get("leaseTransitions", 0))
