"""The stand-in for a Service, before replicas that are plain HTTP servers."""

import asyncio
import contextlib

import pytest
from aiohttp import web

from cardshare.sandbox import services

ADDRESS = "service:443"


class Replica:
    ready = True

    async def start(self, name):
        async def answer(request):
            return web.Response(text=name, status=200 if self.ready or request.path != "/readyz" else 503)

        self.runner = web.ServerRunner(web.Server(answer))
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0).start()
        port = self.runner.addresses[0][1]
        return services.Endpoint(port, f"http://127.0.0.1:{port}/readyz")


@pytest.fixture
async def replicas(tmp_path, monkeypatch):
    folder = tmp_path / ("longer-than-a-socket-path-" * 5)
    folder.mkdir()
    monkeypatch.chdir(folder)
    pair = {"a": Replica(), "b": Replica()}
    routes = {ADDRESS: [await replica.start(name) for name, replica in pair.items()]}
    async with services.serve(folder, lambda address: routes.get(address, [])):
        yield pair
    for replica in pair.values():
        await replica.runner.cleanup()


async def who_answers(address=ADDRESS):
    reader, writer = await asyncio.open_unix_connection("services.sock")
    with contextlib.closing(writer):
        writer.write(f"CONNECT {address} HTTP/1.1\r\n\r\n".encode())
        if b" 200 " not in await reader.readuntil(b"\r\n\r\n"):
            return None
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        return (await reader.read()).decode().rpartition("\n")[2]


async def all_who_answer():
    return {await who_answers() for _ in range(40)}


async def test_connections_go_only_to_ready_replicas(replicas):
    assert await all_who_answer() == {"a", "b"}
    replicas["a"].ready = False
    assert await all_who_answer() == {"b"}
    await replicas["b"].runner.cleanup()
    assert await all_who_answer() == {None}
    replicas["a"].ready = True
    assert await all_who_answer() == {"a"}


async def test_an_address_that_is_no_service_is_refused(replicas):
    port = replicas["a"].runner.addresses[0][1]
    assert await who_answers(f"127.0.0.1:{port}") is None
