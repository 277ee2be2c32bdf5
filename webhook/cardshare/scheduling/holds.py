"""Keeps a plan for each pod that asks for room, holds that room, and says when its victims may be evicted.

A pod gets a hold only while some pod has a lower priority or is idle. A pod that may not evict gets one too,
so that smaller pods of lower priority cannot starve it.

The books repeat only some of the scheduler's filters. So nobody is evicted for a share on the strength of an
old request: the pod is woken, and the scheduler has to ask for it again.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from math import inf
from typing import NamedTuple

from cardshare.books.allocation import PodHold
from cardshare.books.books import Books
from cardshare.books.records import BasePod, Pod
from cardshare.books.usage import NodeUsage
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.planner import Plan, plan, why_not_evicting
from cardshare.scheduling.requests import Request, Requests, needs_look_up

# After `filter`, the scheduler may call `preempt` with nodes on which room is cheaper.
SETTLE_SECONDS = 0.2
# The scheduler's cache may be this far behind the books.
RETRY_SECONDS = 3.0
# A hold ends if the scheduler leaves it unused for this long, and has no other pod to try.
UNUSED_SECONDS = 30.0
# A scheduler that is never idle has also tried the pod by then, since no backoff is longer.
LONGEST_UNUSED_SECONDS = 660.0
# A pod whose eviction was refused is left out of plans for this long.
SPARE_SECONDS = 10.0
_RECHECK_SECONDS = 1.0


class _Phase(Enum):
    WAITING = auto()
    EVICTING = auto()
    CHANGING_HANDS = auto()
    """The victims have gone, and the cards are on their way from or to the device plugin."""
    READY = auto()


@dataclass(slots=True)
class _Progress:
    """A hold's plan, as it was last checked against `usage`. It has been in its phase `since` then."""

    plan: Plan
    phase: _Phase
    since: float
    usage: NodeUsage | None = None
    woken: float = -inf


class _NoHold(NamedTuple):
    """A request of this `shape` has no plan, or one on `node` that takes its course without a hold."""

    shape: object
    node: str | None = None


class Holds:
    """`overdue` gives the timestamp before which a Terminating pod should have been gone."""

    def __init__(self, books: Books, clock: Callable[[], float], overdue: Callable[[], str] = str) -> None:
        self._books = books
        self._clock = clock
        self._overdue = overdue
        self._requests = Requests(books)
        self._progress: dict[str, _Progress] = {}
        self._spared: dict[str, float] = {}
        self._unreservable: Collection[str] = frozenset()
        self._pinned: set[str] = set()
        # What the last review saw, and what it found for the requests that have no hold.
        self._seen: dict[str, NodeUsage] = {}
        self._no_hold: dict[Hashable, _NoHold] = {}
        self._revision: int | None = None
        self._budget_revision = books.budget_revision
        self._rechecked = self._scheduler_seen = -inf

    def refused(self, pod: Pod, nodes: Iterable[str]) -> None:
        """Note that nothing but a lack of cards keeps the pod off these nodes."""
        self._review_before(pod)
        self._answer(self._requests.refused(pod, nodes, self._clock()))

    def proposed(self, pod: Pod, victims: Mapping[str, Sequence[str]]) -> None:
        """Note the pods, by node and UID, that the scheduler would preempt for reasons other than cards."""
        self._review_before(pod)
        self._answer(self._requests.proposed(pod, victims, self._clock()))

    def accepted(self, pod: Pod) -> None:
        """Note that the pod is about to be bound, so that nobody is evicted for it meanwhile."""
        if request := self._requests.get(pod.uid):
            request.heard = -inf

    def adopt_unschedulable(self) -> None:
        self._requests.adopt_unschedulable()
        self._revision = None

    def step_down(self) -> None:
        """Forget every decision, because another replica leads."""
        self._requests.clear()
        self._progress.clear()
        self._start_over()
        for pod in self._asking([*self._books.holds, *self._books.unwritten_holds]):
            self._books.set_hold(pod.uid, pod.hold)

    def serve_those_ahead_of(self, pod: Pod) -> None:
        """Let waiting pods of higher priority take hold of freed room before this pod is judged."""
        if not pod.node:
            self._scheduler_seen = self._clock()
        if self._requests.top > pod.priority or self._books.holds:
            self.review()

    def spare(self, uid: str) -> None:
        """Plan without this pod for a while, because its eviction was refused."""
        self._spared[uid] = self._clock() + SPARE_SECONDS
        self._start_over()

    def is_spared(self, uid: str) -> bool:
        return uid in self._spared

    def cannot_reserve(self, uids: Collection[str]) -> None:
        """Plan for these shares with reserved cards alone, because no other card can be had for them now."""
        if uids != self._unreservable:
            self._unreservable = uids
            self._start_over()

    def give_up(self, pod: Pod) -> None:
        """End the pod's hold, and plan nothing for it until the scheduler asks again."""
        self._requests.give_up(pod)
        self._set(pod, None)

    @contextmanager
    def pinned(self, pod: Pod) -> Iterator[None]:
        """Keep the pod's plan as it is, while the books do not yet show the evictions that are under way."""
        self._pinned.add(pod.uid)
        try:
            yield
        finally:
            self._pinned.discard(pod.uid)
            self._rechecked = -inf

    def evictions(self) -> list[tuple[Pod, Plan]]:
        """Return the plans to carry out now, highest priority first."""
        self.review()
        settled = self._clock() - SETTLE_SECONDS
        return [
            (pod, progress.plan)
            for pod, progress in self._in_order()
            if progress.phase is _Phase.EVICTING and self._is_confirmed(pod) and progress.since <= settled
        ]

    def unwritten(self) -> list[tuple[Pod, PodHold | None]]:
        """Return the holds to record on their pods. Room that is about to be taken is not worth a write."""
        now, found = self._clock(), []
        for uid, hold in self._books.unwritten_holds.items():
            progress = self._progress.get(uid)
            patience = RETRY_SECONDS if progress and progress.phase is _Phase.READY else SETTLE_SECONDS
            if progress is None or now - progress.since >= patience:
                found.append((self._books.waiting[uid], hold))
        return found

    def to_wake(self) -> list[Pod]:
        """Return the shares that the scheduler must try again, and count them as woken."""
        now, found = self._clock(), []
        for pod, progress in self._in_order():
            due = now - progress.since >= SETTLE_SECONDS and now - progress.woken >= RETRY_SECONDS
            needed = progress.phase is _Phase.READY or self._is_unconfirmed(pod)
            if due and needed and pod.uid in self._books.waiting:
                progress.woken = now
                found.append(pod)
        return found

    def to_look_up(self) -> list[Pod]:
        """Return the whole-card pods for which `refused` must say which nodes they may use."""
        stale = self._clock() - UNUSED_SECONDS
        return [
            pod
            for pod in self._asking(self._books.waiting_whole)
            if needs_look_up(pod) and not pod.nominated and self._books.has_priority_below(pod.priority)
            if (request := self._requests.get(pod.uid)) and request.heard <= stale
        ]

    def review(self) -> None:
        """Bring every hold up to date with the books. It is quick when nothing has changed."""
        books = self._books
        self._notice_time_and_budgets()
        if self._revision == books.revision:
            return
        for pod in self._requests.enlist():
            self._set(pod, None)
        self._revision, top = books.revision, self._requests.top
        if not (books.holds or (top > -inf and books.has_priority_below(int(top)))):
            self._seen, self._no_hold, self._progress = {}, {}, {}
            return
        before, self._seen = self._seen, {usage.node.name: usage for usage in books.nodes()}
        changed = [name for name, usage in self._seen.items() if before.get(name) is not usage]
        self._requests.note_changes(changed)
        earlier, self._no_hold = self._no_hold, {}
        self._progress = {uid: progress for uid, progress in self._progress.items() if uid in books.holds}
        for pod in self._asking(self._requests.keys() | books.holds.keys()):
            try:
                self._review_pod(pod, changed, earlier)
            except Exception:
                # A pod that cannot be planned for must not fail the next review too.
                self.give_up(pod)
                self._start_over()
                raise

    def _review_before(self, pod: Pod) -> None:
        if self._books.holds or self._books.has_priority_below(pod.priority):
            self.review()

    def _review_pod(self, pod: Pod, changed: list[str], earlier: Mapping[Hashable, _NoHold]) -> None:
        books, request = self._books, self._requests.get(pod.uid)
        if pod.uid in self._pinned:
            return
        if pod.uid in books.holds and self._renew(pod):
            self._improve(pod, changed)
        elif request and books.has_priority_below(pod.priority):
            if (key := self._key(request)) in self._no_hold:
                return
            known = earlier.get(key)
            if known is None or known.shape is not Demand(books, pod).shape or known.node in changed:
                self._improve(pod, None)
            elif changed:
                self._improve(pod, [*changed, *filter(None, [known.node])])
            else:
                self._no_hold[key] = known

    def _answer(self, request: Request) -> None:
        pod, books = request.pod, self._books
        progress = self._progress.get(pod.uid)
        if pod.uid in self._pinned or not (progress or books.has_priority_below(pod.priority)):
            return
        if progress and not self._requests.offers(request, progress.plan.allocation.node):
            # `filter` leaves out the nodes that `preempt` is about to offer, so a hold is given time.
            offered_soon = progress.phase in (_Phase.WAITING, _Phase.CHANGING_HANDS)
            if not offered_soon and self._clock() - progress.since >= RETRY_SECONDS:
                self._set(pod, None)
        if request.proposed or pod.uid in books.holds or self._key(request) not in self._no_hold:
            self._improve(pod, None)
        if (progress := self._progress.get(pod.uid)) and progress.phase is _Phase.EVICTING:
            progress.since = min(progress.since, request.heard)

    def _renew(self, pod: Pod) -> bool:
        """Check the pod's hold against the books, end it if it is of no use, and return whether it stays.

        The hold may come from the pod's annotation, so nothing in it is taken on trust.
        """
        hold, progress = self._books.holds[pod.uid], self._progress.get(pod.uid)
        node = self._books.node(hold.allocation.node)
        if progress and node and progress.usage is node:
            return True
        everyone: Sequence[BasePod] = [*node.pods, *node.host.others] if node else ()
        others = {other.uid for other in everyone if not other.terminating}.difference(hold.victims)
        found = self._plan(pod, [hold.allocation.node], {hold.allocation.node: hold.victims}, others)
        self._set(pod, found)
        if found is None and (request := self._requests.get(pod.uid)):
            self._no_hold.pop(self._key(request), None)
            self._improve(pod, None)
        return pod.uid in self._books.holds

    def _improve(self, pod: Pod, only: Iterable[str] | None) -> None:
        """Look for a better plan than the pod has, on all the nodes offered to it or `only` on some."""
        request, progress = self._requests.get(pod.uid), self._progress.get(pod.uid)
        if request is None or (progress and progress.phase is _Phase.READY):
            return
        names = self._books.node_names() if only is None else only
        nodes = [name for name in names if self._requests.offers(request, name)]
        if progress and not progress.plan.to_evict:
            # Its victims are leaving already, so only room that it can have at once is better.
            found = self._plan(pod, nodes, request.proposed, at_once=True) if not pod.whole else None
        else:
            found = self._plan(pod, nodes, request.proposed)
        if progress and not (found and found.rank < progress.plan.rank):
            return
        if found and _needs_a_hold(pod, found):
            self._set(pod, found)
            return
        self._set(pod, None)
        node = found.allocation.node if found else None
        self._no_hold[self._key(request)] = _NoHold(Demand(self._books, pod).shape, node)

    def _plan(
        self,
        pod: Pod,
        nodes: Sequence[str],
        proposed: Mapping[str, Sequence[str]],
        spared: Collection[str] = (),
        *,
        at_once: bool = False,
    ) -> Plan | None:
        """The default scheduler has evicted for a pod that it has nominated, so no more pods go for that."""
        if not nodes:
            return None
        found = plan(
            self._books,
            pod,
            nodes,
            proposed=proposed,
            spared={*spared, *self._spared},
            overdue=self._overdue(),
            may_reserve=not at_once and pod.uid not in self._unreservable,
            removable=(lambda _: False) if at_once or pod.nominated else None,
        )
        return None if found and at_once and found.victims else found

    def _set(self, pod: Pod, found: Plan | None) -> None:
        books, old = self._books, self._progress.pop(pod.uid, None)
        if found is None:
            books.set_hold(pod.uid, None)
            return
        hold = books.holds.get(pod.uid)
        # The record is not rewritten each time that a victim goes.
        same = hold and hold.allocation == found.allocation and set(found.hold.victims) <= set(hold.victims)
        if not same or (hold and any(map(books.bound_pod, set(hold.victims) - set(found.hold.victims)))):
            books.set_hold(pod.uid, found.hold)
        progress = _Progress(found, self._phase(pod, found), self._clock(), books.node(found.allocation.node))
        if old and old.phase is progress.phase and old.plan.allocation.node == found.allocation.node:
            progress.since, progress.woken = old.since, old.woken
        self._progress[pod.uid] = progress

    def _phase(self, pod: Pod, found: Plan) -> _Phase:
        if not found.victims:
            return _Phase.CHANGING_HANDS if found.to_reserve or found.to_release else _Phase.READY
        evicts = found.to_evict and not why_not_evicting(self._books, pod, found.victims)
        return _Phase.EVICTING if evicts else _Phase.WAITING

    def _notice_time_and_budgets(self) -> None:
        now, books = self._clock(), self._books
        if self._budget_revision != books.budget_revision:
            self._budget_revision, self._rechecked = books.budget_revision, -inf
            if any(progress.plan.cost.violations for progress in self._progress.values()):
                self._start_over()
        if now - self._rechecked < _RECHECK_SECONDS:
            return
        self._rechecked, self._revision = now, None
        if any(until <= now for until in self._spared.values()):
            self._spared = {uid: until for uid, until in self._spared.items() if until > now}
            self._start_over()
        for pod, progress in self._in_order():
            progress.usage = None
            if self._is_unused(pod, now) and pod.uid not in self._pinned:
                self.give_up(pod)
        self._requests.sweep()

    def _start_over(self) -> None:
        self._seen, self._revision = {}, None
        for progress in self._progress.values():
            progress.usage = None

    def _is_unused(self, pod: Pod, now: float) -> bool:
        """Return whether the scheduler has had its chance to use the hold. A backlog can delay that."""
        progress = self._progress[pod.uid]
        if pod.node or (progress.plan.victims and not self._is_unconfirmed(pod)):
            return False
        busy = not pod.whole and now - self._scheduler_seen < _RECHECK_SECONDS
        return now - progress.since >= (LONGEST_UNUSED_SECONDS if busy else UNUSED_SECONDS)

    def _is_unconfirmed(self, pod: Pod) -> bool:
        return self._progress[pod.uid].phase is _Phase.EVICTING and not self._is_confirmed(pod)

    def _is_confirmed(self, pod: Pod) -> bool:
        """Return whether the scheduler has offered the hold's node since the evictions became possible."""
        request, progress = self._requests.get(pod.uid), self._progress[pod.uid]
        node = progress.plan.allocation.node
        if request is None or not self._requests.offers(request, node):
            return False
        on_our_own = pod.whole or pod.node or self._requests.needs_no_scheduler(pod, node)
        return bool(on_our_own) or request.heard >= progress.since

    def _key(self, request: Request) -> Hashable:
        return (self._requests.key(request), request.pod.uid in self._unreservable)

    def _asking(self, uids: Iterable[str]) -> list[Pod]:
        return sorted(filter(None, map(self._books.asking, uids)), key=lambda pod: pod.queue_order)

    def _in_order(self) -> list[tuple[Pod, _Progress]]:
        pods = self._asking(uid for uid in self._progress if uid in self._books.holds)
        return [(pod, self._progress[pod.uid]) for pod in pods]


def _needs_a_hold(pod: Pod, found: Plan) -> bool:
    """Free cards need none: a share's placeholder queues for them, and a whole-card pod is simply bound.

    The default scheduler does its own preemption for a whole-card pod that takes no card from shares.
    """
    if pod.whole:
        return bool(found.to_release or (found.victims and not found.to_evict))
    return bool(found.victims or not found.to_reserve)
