"""Stands in for the cluster's network, so that the chart needs no change to work on loopback.

The API server is told to reach everything in the cluster through an egress proxy, as it does on
managed clusters. This is that proxy: it answers `CONNECT CLUSTER_IP:PORT` with a tunnel to a ready
replica, and refuses every other address.
"""

import asyncio
import contextlib
import json
import os
import random
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import NamedTuple

import aiohttp

from cardshare.sandbox.processes import LOOPBACK

_SOCKET = "services.sock"
_PROBE_TIMEOUT = aiohttp.ClientTimeout(total=5)
_Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Endpoint(NamedTuple):
    """One replica behind a Service."""

    port: int
    readiness_url: str


def egress_flag(directory: Path) -> str:
    """Return the flag that makes an API server, started in this folder, use the proxy.

    The socket's name is relative because its whole path may be longer than a socket's can be.
    """
    connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": _SOCKET}}}
    config = {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    }
    path = directory / "egress.json"
    path.write_text(json.dumps(config))
    return f"--egress-selector-config-file={path}"


@contextlib.asynccontextmanager
async def serve(directory: Path, endpoints: Callable[[str], list[Endpoint]]) -> AsyncIterator[None]:
    """Serve the proxy. `endpoints` gives the replicas behind a `CLUSTER_IP:PORT`."""
    async with aiohttp.ClientSession(timeout=_PROBE_TIMEOUT) as probes:

        async def tunnel(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            ended = (OSError, EOFError, asyncio.CancelledError)
            with contextlib.closing(writer), contextlib.suppress(*ended):
                request = await reader.readuntil(b"\r\n\r\n")
                replica = await _connect(probes, endpoints(request.split()[1].decode()))
                if replica is None:
                    writer.write(b"HTTP/1.1 503 No ready endpoints\r\nContent-Length: 0\r\n\r\n")
                    return
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                await asyncio.gather(_copy(reader, replica[1]), _copy(replica[0], writer))

        folder = os.open(directory, os.O_PATH)
        try:
            server = await asyncio.start_unix_server(
                tunnel, f"/proc/self/fd/{folder}/{_SOCKET}", backlog=1024
            )
        finally:
            os.close(folder)
        with contextlib.closing(server):
            yield


async def _connect(probes: aiohttp.ClientSession, replicas: list[Endpoint]) -> _Stream | None:
    """Pick among the ready replicas as kube-proxy does: at random, once for each connection."""
    for replica in random.sample(replicas, len(replicas)):
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with probes.get(replica.readiness_url, ssl=False, raise_for_status=True) as reply:
                await reply.read()
            return await asyncio.open_connection(LOOPBACK, replica.port)
    return None


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with contextlib.closing(target), contextlib.suppress(OSError):
        while data := await source.read(1 << 16):
            target.write(data)
            await target.drain()
