"""The pods that ask for room, and the nodes on which each may get it."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from math import inf

from cardshare.books.books import Books
from cardshare.books.records import Pod, ResizeReason
from cardshare.scheduling.topology import repels_beyond_its_node
from cardshare.scheduling.waitlist import shared_nodes

_SAME_CYCLE_SECONDS = 1.0


@dataclass(slots=True)
class Request:
    """What is known of the nodes that a pod may use, and when that was last `heard`.

    A share passed the scheduler's filters on `nodes`, and would pass on those in `proposed` without the pods
    listed. With None, the pod may use any node that it selects.
    """

    pod: Pod
    nodes: frozenset[str] | None
    proposed: Mapping[str, Sequence[str]] = field(default_factory=dict)
    heard: float = -inf


class Requests(dict[str, Request]):
    """The scheduler reports the shares that it refuses. The other pods that ask are found in the books.

    The requests are by the pod's UID, and `top` is the highest priority among them.
    """

    def __init__(self, books: Books) -> None:
        self.top = -inf
        self._books = books
        self._given_up: set[str] = set()
        self._idle_nodes: set[str] = set()

    def refused(self, pod: Pod, nodes: Iterable[str], now: float) -> Request:
        return self._put(Request(pod, shared_nodes(frozenset(nodes)), heard=now))

    def proposed(self, pod: Pod, victims: Mapping[str, Sequence[str]], now: float) -> Request:
        last = self.get(pod.uid)
        same_cycle = last and not last.proposed and now - last.heard < _SAME_CYCLE_SECONDS
        return self._put(Request(pod, last.nodes if last and same_cycle else frozenset(), victims, now))

    def give_up(self, pod: Pod) -> None:
        """Forget the pod until it is reported again."""
        self.pop(pod.uid, None)
        self._given_up.add(pod.uid)

    def adopt_unschedulable(self) -> None:
        """Take over the shares that an earlier process may have refused, on every node that they select."""
        for pod in self._books.waiting.values():
            if pod.unschedulable and pod.uid not in self:
                self._put(Request(pod, None))

    def enlist(self) -> list[Pod]:
        """Add the whole-card pods and the resizes that wait, and return those whose request has changed.

        A whole-card pod that `needs_look_up` has no nodes until then. One that the default scheduler has
        nominated waits for its victims on that node.
        """
        books, changed = self._books, []
        for pod in (*books.waiting_whole.values(), *books.resizing.values()):
            old = self.get(pod.uid)
            if pod.whole:
                waits = pod.unschedulable and pod.uid not in self._given_up
            else:
                waits = pod.resize_pending is not None and pod.resize_pending[0] == ResizeReason.DEFERRED
            if old and not (waits and (old.pod.share, old.pod.nominated) == (pod.share, pod.nominated)):
                changed.append(self.pop(pod.uid).pod)
            if waits and pod.uid not in self:
                nominated = frozenset([pod.nominated] if pod.nominated else ())
                self._put(Request(pod, nominated if pod.nominated or needs_look_up(pod) else None))
        return changed

    def sweep(self) -> None:
        """Forget the pods that no longer ask, and add the shares for which the scheduler found no node."""
        books = self._books
        for uid in list(filterfalse(books.asking, self)):
            del self[uid]
        self._given_up = set(filter(books.asking, self._given_up))
        self.top = max((request.pod.priority for request in self.values()), default=-inf)
        for pod in books.waiting.values():
            if pod.unschedulable and pod.uid not in self and pod.uid not in self._given_up:
                self._put(Request(pod, frozenset()))

    def note_changes(self, names: Iterable[str]) -> None:
        """Note which of these nodes have idle pods."""
        for usage in self._books.nodes(names):
            has_idle = any(pod.idle_since for pod in usage.pods)
            (self._idle_nodes.add if has_idle else self._idle_nodes.discard)(usage.node.name)

    def offers(self, request: Request, node: str) -> bool:
        """Return whether the pod may be planned for on the node."""
        listed = request.nodes is None or node in request.nodes or node in request.proposed
        return listed or self.needs_no_scheduler(request.pod, node)

    def needs_no_scheduler(self, pod: Pod, node: str) -> bool:
        """Return whether the books alone judge a share on the node.

        The scheduler takes no pod of equal priority for a victim, so it leaves out a node on which idle pods
        have the CPU.
        """
        return node in self._idle_nodes and pod.spec.plain and not (pod.repels or pod.whole)

    def key(self, request: Request) -> Hashable:
        """Return a value that is equal for requests that get the same plans."""
        pod = request.pod
        if request.proposed or pod.group or pod.node:
            return pod.uid
        size = (pod.share, pod.namespace, pod.scopes, pod.priority, pod.host, pod.extra, request.nodes)
        if not (pod.whole or self._idle_nodes or request.nodes is None):
            return size
        # No verdict of the scheduler stands in for what else tells the pods apart.
        gave_way = pod.controller and self._books.gave_way(pod.controller.uid)
        spec = pod.spec
        own = (pod.whole, spec.plain, pod.nominated, spec.may_preempt, pod.controller, gave_way, pod.ports)
        return (size, own, repr((spec.selection, pod.repels, pod.labels)))

    def _put(self, request: Request) -> Request:
        self[request.pod.uid] = request
        self._given_up.discard(request.pod.uid)
        self.top = max(self.top, request.pod.priority)
        return request


def needs_look_up(pod: Pod) -> bool:
    """Return whether the books alone cannot tell which nodes a whole-card pod may use."""
    return bool(pod.spec.claims) or not pod.spec.plain or repels_beyond_its_node(pod)
