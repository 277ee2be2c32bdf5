"""What every cardshare server has: probes, metrics, supervised tasks and a drain on SIGTERM."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from http import HTTPStatus
from ssl import SSLContext
from typing import Any

import uvloop
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, REGISTRY, CollectorRegistry, generate_latest

from cardshare.kube.client import Kube, KubeError
from cardshare.kube.queue import wait_until
from cardshare.runtime.bodies import BODIES, Bodies
from cardshare.runtime.logs import log_as_json
from cardshare.runtime.tokens import TokenCheck

log = logging.getLogger(__name__)

Job = Callable[[], Coroutine[Any, Any, object]]

_BACKLOG = 1024  # The API server opens a connection for each concurrent request.
_CLOSE_SECONDS = 2.0
_FINISH_SECONDS = 10.0
# Go's clients close an idle connection after 90 s, so our closing never crosses a request of theirs.
_IDLE_SECONDS = 120.0


class ServerError(Exception):
    """The server cannot start or go on. Its text is fit to show to a user."""


class Server:
    """An aiohttp `app` with /healthz, /readyz and /metrics, and the tasks that live beside it."""

    def __init__(self, *, max_body: int = 2**20, registry: CollectorRegistry = REGISTRY) -> None:
        self.app = web.Application(client_max_size=max_body)
        self.app[BODIES] = Bodies()
        self.ports: list[int] = []
        self._registry = registry
        self._tokens: TokenCheck | None = None
        self._jobs: dict[str, Job] = {}
        self._conditions: dict[str, Callable[[], bool]] = {}
        self._stopping = asyncio.Event()
        self._skip_drain = asyncio.Event()
        self._add_probes(self.app)
        self.app.on_response_prepare.append(self._close_when_draining)

    def require_tokens(self, kube: Kube) -> None:
        """Answer /metrics and the protected routes only to callers whom this cluster authorizes."""
        self._tokens = TokenCheck(kube)

    def add_protected(self, path: str, handler: Handler) -> None:
        """Add a GET route that needs a token, as /metrics does."""
        self.app.router.add_get(path, self._protected(handler))

    def background(self, name: str, job: Job) -> None:
        """Run `job()` while serving. If it ever ends, the server ends, with an error."""
        self._jobs[name] = job

    def ready_when(self, name: str, condition: Callable[[], bool]) -> None:
        """Make /readyz fail, and name what it waits for, while `condition()` is false."""
        self._conditions[name] = condition

    def stop(self) -> None:
        """Begin the drain, as SIGTERM does. A second call cuts it short."""
        (self._skip_drain if self._stopping.is_set() else self._stopping).set()

    async def serve(
        self,
        host: str | None,
        port: int,
        *,
        tls: SSLContext | None = None,
        drain_seconds: float = 0,
        probes: tuple[str | None, int] | None = None,
    ) -> None:
        """Serve until SIGTERM or Ctrl-C. A `host` of None is every address.

        After SIGTERM, requests are answered for `drain_seconds` more, because clients learn only
        later that a pod is going. `probes` is a second address, with only the probes and metrics,
        for an `app` that must stay on loopback.
        """
        runners = [_runner(self.app)]
        if probes:
            runners.append(_runner(self._add_probes(web.Application())))
        self._catch_signals()
        tasks = [asyncio.create_task(job(), name=name) for name, job in self._jobs.items()]
        try:
            await self._listen(runners[0], host, port, tls)
            if probes:
                await self._listen(runners[1], *probes, None)
            await _supervise(tasks, until=self._drained(runners[0], drain_seconds))
        finally:
            for runner in runners:
                await runner.cleanup()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _catch_signals(self) -> None:
        def interrupt() -> None:
            self._stopping.set()
            self._skip_drain.set()

        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self.stop)
        loop.add_signal_handler(signal.SIGINT, interrupt)

    async def _listen(
        self, runner: web.AppRunner, host: str | None, port: int, tls: SSLContext | None
    ) -> None:
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls, backlog=_BACKLOG).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise ServerError(f"cannot listen on {host or '*'}:{port}: {cause}") from error
        address, bound = runner.addresses[0][:2]
        self.ports.append(bound)
        log.info("listening", extra={"host": address, "port": bound, "tls": tls is not None})

    async def _drained(self, runner: web.AppRunner, seconds: float) -> None:
        await self._stopping.wait()
        log.info("draining", extra={"seconds": seconds})
        with suppress(TimeoutError):
            await asyncio.wait_for(self._skip_drain.wait(), seconds)
        for site in runner.sites:
            await site.stop()
        # aiohttp's own shutdown drops a request whose body is still on its way.
        server = runner.server
        await wait_until(
            lambda: self._skip_drain.is_set() or not (server and server.connections), _CLOSE_SECONDS
        )

    async def _close_when_draining(self, _: web.Request, response: web.StreamResponse) -> None:
        """Ask the client to close the connection, because closing it ourselves could lose a request."""
        if self._stopping.is_set():
            response.force_close()
            response.headers["Connection"] = "close"

    def _add_probes(self, app: web.Application) -> web.Application:
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/metrics", self._protected(self._metrics))
        return app

    def _protected(self, handler: Handler) -> Handler:
        async def checked(request: web.Request) -> web.StreamResponse:
            if self._tokens:
                await self._tokens.demand(request)
            return await handler(request)

        return checked

    async def _healthz(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, _: web.Request) -> web.Response:
        unmet = [f"waiting for {name}\n" for name, met in self._conditions.items() if not met()]
        if self._stopping.is_set():
            unmet.append("draining\n")
        status = HTTPStatus.SERVICE_UNAVAILABLE if unmet else HTTPStatus.OK
        return web.Response(status=status, text="".join(unmet) or "ok\n")

    async def _metrics(self, _: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=generate_latest(self._registry), headers=headers)


def run(main: Coroutine[Any, Any, object]) -> None:
    """Run a server's `main` as the whole process, and exit with 1 if it cannot go on."""
    log_as_json()
    try:
        uvloop.run(main)
    except (ServerError, KubeError) as error:
        log.critical("%s", error)
        raise SystemExit(1) from None


def _runner(app: web.Application) -> web.AppRunner:
    return web.AppRunner(
        app, access_log=None, keepalive_timeout=_IDLE_SECONDS, shutdown_timeout=_FINISH_SECONDS
    )


async def _supervise(tasks: list[asyncio.Task[object]], until: Coroutine[Any, Any, None]) -> None:
    """Wait for `until`, and fail if a task ends first: without it, answers would go stale."""
    end = asyncio.create_task(until)
    try:
        await asyncio.wait([end, *tasks], return_when=asyncio.FIRST_COMPLETED)
    finally:
        end.cancel()
    for task in filter(asyncio.Task.done, tasks):
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, ServerError | KubeError):
            log.error("task crashed", extra={"task": task.get_name()}, exc_info=error)
        raise ServerError(f"the task '{task.get_name()}' ended: {error or 'it returned'}")
