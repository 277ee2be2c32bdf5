"""Wins cards for waiting shares: a placeholder queues for them, and reservations then take them over.

A placeholder has its share's priority, so it waits its turn among whole-card pods. A reservation has a high
one, because shares of any priority may join its card. Neither ever preempts: where pods must go, the planner
chooses them, and the placeholder waits on that node.
"""

import logging
import time
from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from http import HTTPStatus

from cardshare.books.books import Books
from cardshare.books.records import Pod, Role
from cardshare.deviceplugin import manifests
from cardshare.deviceplugin.fleet import Avoid, Fleet, could_take
from cardshare.deviceplugin.orders import Order, Orders, is_promised
from cardshare.deviceplugin.own_pods import OwnPods
from cardshare.deviceplugin.pods import PLACEHOLDER, RESERVATION, Timers
from cardshare.k8s.api import PODS, PRIORITY_CLASSES
from cardshare.k8s.objects import Json, annotations_of, conditions_of, full_name, is_finished, is_terminating
from cardshare.k8s.times import utc_now
from cardshare.kube.client import ApiError, Kube, unless_overtaken
from cardshare.kube.events import Recorder
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.waitlist import shared_nodes

log = logging.getLogger(__name__)

# A reservation must not stay in the queue, where it would pass every whole-card pod.
_LOST_RACE_SECONDS = 2
# The scheduler has tried a share again by then, and so has said which nodes it may use.
_RETRY_SECONDS = 10
_UNPUBLISHED_SECONDS = 30
_MOST_VAIN_NODES = 3
# Planning holds up the extender, so a large burst takes several rounds.
_MOST_ORDERS_IN_A_ROUND = 32


class Placeholders:
    """Keeps one placeholder for each order."""

    def __init__(self, kube: Kube, books: Books, fleet: Fleet, own: OwnPods, recorder: Recorder) -> None:
        self._kube = kube
        self._books = books
        self._fleet = fleet
        self._own = own
        self._recorder = recorder
        self._timers = Timers()
        self._passed: dict[str, frozenset[str]] = {}
        self._won: dict[str, tuple[str, float]] = {}
        self._not_before: dict[str, float] = {}
        self._refused: dict[str, float] = {}
        self._ordered: dict[str, str] = {}

    def note_nodes(self, pod: Pod, nodes: Collection[str]) -> None:
        """Remember the nodes that the scheduler's own filters left for a share that no card fitted."""
        self._passed[pod.uid] = shared_nodes(frozenset(nodes))

    @property
    def has_refusals(self) -> bool:
        return bool(self._passed)

    def has_ordered(self, pod: Pod, node: str) -> bool:
        return self._ordered.get(pod.uid) == node and pod.uid not in self.refused()

    def refused(self) -> frozenset[str]:
        return frozenset(uid for uid, until in self._refused.items() if time.monotonic() < until)

    def unheard_of(self) -> list[Pod]:
        """Return the unschedulable shares whose nodes are not known, as after a restart."""
        return [
            pod for pod in self._books.waiting.values() if pod.unschedulable and pod.uid not in self._passed
        ]

    def forget_gone(self) -> None:
        for notes in (self._passed, self._won, self._not_before, self._refused):
            for uid in notes.keys() - self._books.waiting.keys():
                del notes[uid]

    async def run_once(self, template: Json, *, order: bool) -> None:
        """Hand over the cards that are won, and with `order` keep a placeholder for each order."""
        self._timers.next_round(time.monotonic())
        for pod in self._own.of_kind(PLACEHOLDER).values():
            if is_finished(pod):
                self._not_before[_share_uid(pod)] = time.monotonic() + 1
                await self._own.delete(pod)
            elif self._has_won(pod):
                await self._hand_over(template, pod)
        await self._follow_reservations()
        await self._follow_orders(template, order)

    def _has_won(self, placeholder: Json) -> bool:
        """Return whether a placeholder is bound. On a new node, the agent must also have published."""
        node = self._books.node(placeholder["spec"].get("nodeName", ""))
        return node is not None and node.node.tenures is not None

    async def _hand_over(self, template: Json, won: Json) -> None:
        """Replace a placeholder with reservations, so that no other pod gets its cards in between.

        Each is created behind a scheduling gate and nominated to the node. The scheduler then keeps a card
        for it from the moment that the placeholder goes.
        """
        uid, usage = _share_uid(won), self._books.node(won["spec"]["nodeName"])
        share, existing = self._books.waiting.get(uid), self._own.of_kind(RESERVATION)
        # A new node's cards were not known when the placeholder was bound to it.
        useful = share and usage and could_take(Demand(self._books, share), usage.node)
        if share and usage and useful and not is_promised(self._books, share, usage.node.name):
            self._won[uid] = (usage.node.name, time.monotonic())
            node = usage.node.constraints
            with self._telling(share):
                for name in manifests.reservation_names(won):
                    if name not in existing:
                        await self._own.create(manifests.reservation(template, share, name, node))
                    await self._own.nominate(name, node.name)
                    log.info("reserving a card", extra={"pod": share.full_name, "node": node.name})
        await self._own.delete(won)

    async def _follow_reservations(self) -> None:
        """Lift the gates of those whose placeholder has gone, and withdraw any that then found no card."""
        placeholders = self._own.of_kind(PLACEHOLDER).values()
        awaited = {name for pod in placeholders for name in manifests.reservation_names(pod)}
        for name, pod in self._own.of_kind(RESERVATION).items():
            if pod["spec"].get("schedulingGates") and name not in awaited:
                await self._own.patch(name, {"spec": {"schedulingGates": None}})
            elif _is_unschedulable(pod) and self._timers.seconds("lost", name) > _LOST_RACE_SECONDS:
                await self._own.delete(pod, unchanged=True)

    async def _follow_orders(self, template: Json, order: bool) -> None:
        queued = {
            _share_uid(pod): pod for pod in self._own.of_kind(PLACEHOLDER).values() if not self._has_won(pod)
        }
        wanted, served = self._plan(template, queued) if order else ({}, {})
        for uid, pod in queued.items():
            if uid not in wanted or _digest(pod) != _digest(wanted[uid][1]):
                await self._own.delete(pod, unchanged=True)
        present = self._present()
        for uid, (each, pod) in wanted.items():
            if uid not in present and time.monotonic() >= self._not_before.get(uid, 0):
                with unless_overtaken():
                    await self._queue(template, each, pod)
        present = self._present()
        self._ordered = {
            uid: node
            for uid, node in served.items()
            if uid not in wanted or present.get(uid) == _digest(wanted[uid][1])
        }

    def _present(self) -> dict[str, str | None]:
        return {_share_uid(pod): _digest(pod) for pod in self._own.of_kind(PLACEHOLDER).values()}

    def _plan(
        self, template: Json, queued: Collection[str]
    ) -> tuple[dict[str, tuple[Order, Json]], dict[str, str]]:
        """Return the placeholders that should exist, and the node of each hold that is served, by share."""
        books = self._books
        shares = [pod for pod in books.waiting.values() if pod.unschedulable and not pod.spec.gates]
        if not shares:
            return {}, {}
        self._fleet.learn(books)
        placeholders = [pod for pod in books.others.values() if pod.role is Role.PLACEHOLDER]
        orders = Orders(books, self._fleet, self._coming(), placeholders, self._nodes_for)
        with_agent, wanted, served, for_free_cards = self._own.nodes_with_agent(), {}, {}, 0
        avoids: dict[Hashable, Avoid] = {}
        for share in sorted(shares, key=lambda pod: (-pod.priority, pod.uid not in queued, pod.age)):
            order, held = orders.order_for(share), orders.held_for(share)
            offered = self._fleet.nodes.get(order.node) if order and order.node else None
            if order and order.node and not offered:
                continue
            if held:
                served[share.uid] = held.node
            if order is None:
                continue
            demand = Demand(books, share)
            if not order.held and (key := orders.key(demand)) not in avoids:
                avoids[key] = self._fleet.avoid(
                    books, demand, template, orders.is_refused, with_agent, utc_now()
                )
            avoid = Avoid() if order.held else avoids[key]
            if order.node or avoid.newcomers < _MOST_VAIN_NODES:
                node = offered.constraints if offered else None
                wanted[share.uid] = order, manifests.placeholder(template, order, avoid, node, books.settings)
            for_free_cards += bool(order.node and not order.held)
            if for_free_cards >= _MOST_ORDERS_IN_A_ROUND:
                break
        return wanted, served

    def _coming(self) -> Counter[str]:
        """Count each node's cards that are won and not yet published as reserved."""
        on_node = {
            name: pod["spec"]["nodeName"]
            for pod in self._own.of_kind(PLACEHOLDER).values()
            if self._has_won(pod)
            for name in manifests.reservation_names(pod)
        }
        for name, pod in self._own.of_kind(RESERVATION).items():
            node = pod["spec"].get("nodeName") or annotations_of(pod).get(manifests.WON_ON, "")
            usage = self._books.node(node)
            published = usage and any(h.pod == full_name(pod) for h in (usage.node.tenures or {}).values())
            on_node.pop(name, None)
            unseen = not (published or is_terminating(pod) or is_finished(pod))
            if unseen and self._timers.seconds("unpublished", name) < _UNPUBLISHED_SECONDS:
                on_node[name] = node
        return Counter(on_node.values())

    def _nodes_for(self, share: Pod) -> frozenset[str]:
        """Return the nodes that the scheduler's own filters pass for the share.

        The scheduler does not call the extender when no node passes. Its verdict on the node where a
        placeholder has just won is not trusted, because the placeholder had the share's CPU.
        """
        passed = self._passed.get(share.uid, frozenset())
        won_on, when = self._won.get(share.uid, ("", 0))
        return passed | {won_on} if won_on and time.monotonic() - when < _RETRY_SECONDS else passed

    async def _queue(self, template: Json, order: Order, placeholder: Json) -> None:
        """Create a placeholder. Pods are evicted for a held order, so its reservation is tried out too."""
        share, name = order.pod, placeholder["metadata"]["name"]
        pod = await self._kube.get(PODS.path(share.namespace, share.name))
        if any("persistentvolumeclaim" in c.get("message", "").lower() for c in conditions_of(pod)):
            self._not_before[share.uid] = time.monotonic() + _RETRY_SECONDS  # No node would help it.
            return
        with self._telling(share):
            try:
                await self._own.create(placeholder)
            except ApiError as error:
                if "no PriorityClass with name" not in error.message:
                    raise
                base = await self._kube.get(PRIORITY_CLASSES.path(name=PLACEHOLDER))
                missing = manifests.priority_class(share, base, self._books.settings)
                with unless_overtaken():
                    await self._kube.create(PRIORITY_CLASSES.path(), missing)
                self._own.revision += 1  # The next round tries again.
                return
            if order.held and (usage := self._books.node(order.node or "")):
                node = usage.node.constraints
                await self._own.nominate(name, node.name)
                await self._own.try_out(manifests.reservation(template, share, f"{RESERVATION}-trial", node))

    @contextmanager
    def _telling(self, share: Pod) -> Iterator[None]:
        """Tell the share why one of our pods is refused, and try nothing for it for a while."""
        try:
            yield
        except ApiError as error:
            if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                raise
            self._not_before[share.uid] = self._refused[share.uid] = time.monotonic() + _RETRY_SECONDS
            message = f"cannot reserve a card: {error}"
            self._recorder.record_later("Pod", share.reference, "ReservationFailed", message)


def _share_uid(placeholder: Json) -> str:
    return annotations_of(placeholder).get(manifests.SHARE_UID, "")


def _digest(placeholder: Json) -> str | None:
    return annotations_of(placeholder).get(manifests.DIGEST)


def _is_unschedulable(pod: Json) -> bool:
    return not pod["spec"].get("nodeName") and any(
        c.get("reason") == "Unschedulable" for c in conditions_of(pod)
    )
