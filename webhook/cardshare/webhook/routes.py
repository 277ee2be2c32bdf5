"""The webhook's routes. They hold no policy: they read a review, ask admission/, and always answer.

Anyone may call /mutate and /validate, so those know nothing of the cluster. What does is on private routes.
"""

import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial

from aiohttp import web
from prometheus_client import Counter, Histogram

from cardshare.admission.quotas import LIMIT_RANGE, name_limit_ranges
from cardshare.admission.review import MalformedReview, ReviewRequest, decide, parse_review, render_review
from cardshare.admission.updates import judge_binding
from cardshare.admission.verdict import Verdict, limit_above_cards
from cardshare.explain.drains import is_budget
from cardshare.k8s.objects import Json, Problem
from cardshare.kube.client import Kube
from cardshare.runtime.bodies import BODIES, Bodies
from cardshare.settings import Settings
from cardshare.webhook.private import add_private
from cardshare.webhook.reservations import judge_hasty_end
from cardshare.webhook.view import LiveView

log = logging.getLogger(__name__)

_REVIEWS = Counter("cardshare_admission_reviews", "Reviews answered.", ["phase", "verdict", "reason"])
_SECONDS = Histogram(
    "cardshare_admission_duration_seconds",
    "Time from a review's last byte to its answer.",
    ["phase"],
    buckets=(0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5),
)
_CRASH = Problem((), "cardshare failed while checking this object; the webhook's log has the cause", "crash")


Judge = Callable[[ReviewRequest], Verdict | Awaitable[Verdict]]


def add_routes(app: web.Application, settings: Settings) -> None:
    """Add both phases. Reviews from namespaces that opt in to time-slicing come to the `/adopt` routes."""
    for phase in ("mutate", "validate"):
        for path, adopt in ((f"/{phase}", False), (f"/{phase}/adopt", True)):
            judge = _judge_alone(settings, final=phase == "validate", adopt=adopt)
            app.router.add_post(path, _Route(app[BODIES], phase, judge).handle)


def add_private_routes(app: web.Application, settings: Settings, cluster: LiveView, kube: Kube) -> None:
    """Add the routes that know the cluster. Their entries fail open, so no guarantee rests on them."""
    judges: dict[str, Judge] = {"reservations": partial(judge_hasty_end, kube)}
    for suffix, adopt in (("", False), ("-adopt", True)):
        informed = _Informed(settings, cluster, adopt=adopt)
        judges |= {f"advice{suffix}": informed.advise, f"limit-ranges{suffix}": informed.name_limit_ranges}
    judges["bindings"] = informed.judge_binding
    for route, judge in judges.items():
        add_private(app, route, _Route(app[BODIES], route.removesuffix("-adopt"), judge).handle)


def _judge_alone(settings: Settings, *, final: bool, adopt: bool) -> Judge:
    def judge(request: ReviewRequest) -> Verdict:
        if request.is_binding:
            return judge_binding(request.new or {}, request.user, None, settings)
        return decide(request, settings, final=final, adopt=adopt)

    return judge


@dataclass
class _Informed:
    """What the cluster adds to a verdict. Every other refusal is left to /mutate and /validate."""

    settings: Settings
    cluster: LiveView
    adopt: bool

    async def advise(self, request: ReviewRequest) -> Verdict:
        """Return all warnings, so that they keep their order. The API server drops those that it has."""
        verdict = decide(request, self.settings, final=True, adopt=self.adopt)
        obj, namespace, warnings = request.new or {}, request.namespace, [*verdict.warnings]
        with _advising("comparing the memory limit with the cards", request):
            if problems := limit_above_cards(obj, verdict, self.settings, self.cluster.largest_card_mib):
                return Verdict(problems)
        with _advising("the forecast", request):
            if request.dry_run and verdict.request:
                warnings += self.cluster.forecast(obj, verdict.request.share, namespace, request.old)
            if request.dry_run and verdict.resize and request.old:
                warnings += self.cluster.resize_forecast(request.old, verdict.resize)
        if _may_pin_a_group(obj, verdict):
            with _advising("comparing budgets with groups", request):
                warnings += await self.cluster.drain_warnings(obj, namespace)
        return Verdict((), warnings)

    async def name_limit_ranges(self, request: ReviewRequest) -> Verdict:
        problems = decide(request, self.settings, final=False, adopt=self.adopt).problems
        if not any(problem.reason == LIMIT_RANGE for problem in problems):
            return Verdict()
        return Verdict(name_limit_ranges(problems, await self.cluster.limit_ranges(request.namespace)))

    async def judge_binding(self, request: ReviewRequest) -> Verdict:
        pod = await self.cluster.pod(request.namespace, request.name)
        return judge_binding(request.new or {}, request.user, pod, self.settings)


@contextmanager
def _advising(what: str, request: ReviewRequest) -> Iterator[None]:
    """A crash in advice costs only that advice."""
    try:
        yield
    except Exception:
        log.exception("%s crashed", what, extra={"uid": request.uid})


def _may_pin_a_group(obj: Json, verdict: Verdict) -> bool:
    """Return whether the object is a budget, or a grouped workload that no controller has made."""
    if not (verdict.request and verdict.request.share.group):
        return is_budget(obj)
    owners = (obj.get("metadata") or {}).get("ownerReferences") or ()
    return not any(owner.get("controller") for owner in owners)


@cache
def _counter(phase: str, verdict: str, reason: str) -> Counter:
    return _REVIEWS.labels(phase, verdict, reason)


class _Route:
    def __init__(self, bodies: Bodies, phase: str, judge: Judge) -> None:
        self._bodies = bodies
        self._phase = phase
        self._judge = judge
        self._seconds = _SECONDS.labels(phase)

    async def handle(self, http: web.Request) -> web.Response:
        body = await self._bodies.read(http)
        started = time.perf_counter()
        try:
            request = parse_review(body)
        except MalformedReview as error:
            _counter(self._phase, "malformed", "none").inc()
            raise web.HTTPBadRequest(text=f"{error}\n") from None
        try:
            judged = self._judge(request)
            verdict = judged if isinstance(judged, Verdict) else await judged
            reply = render_review(request.uid, verdict)
        except Exception:
            log.exception("a check crashed", extra={"uid": request.uid})
            verdict = Verdict([_CRASH])
            reply = render_review(request.uid, verdict)
        self._record(request, verdict)
        self._seconds.observe(time.perf_counter() - started)
        return web.Response(body=reply, content_type="application/json")

    def _record(self, request: ReviewRequest, verdict: Verdict) -> None:
        if not verdict.problems:
            _counter(self._phase, "allowed", "none").inc()
            return
        first = verdict.problems[0]
        _counter(self._phase, "refused", first.reason).inc()
        where = {"uid": request.uid, "namespace": request.namespace[:64], "user": request.user[:256]}
        log.info("refused", extra={**where, "reason": first.reason, "problem": str(first)})
