"""The small records that placement keeps of Pods and Nodes."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from operator import attrgetter
from typing import Any, NamedTuple

from cardshare.books.allocation import Allocation, CardRef, CardShare, PodHold
from cardshare.books.cards import Card, CardState, Tenure
from cardshare.books.faults import Fault
from cardshare.books.quotas import Scopes, Spent
from cardshare.books.reports import NO_REPORT, Report
from cardshare.books.resources import Resources, immutable
from cardshare.k8s.eligibility import NodeConstraints
from cardshare.k8s.host import NO_HOST_RESOURCES, HostResources
from cardshare.k8s.objects import Json
from cardshare.k8s.pods import Controller
from cardshare.share import names
from cardshare.share.model import Share
from cardshare.share.names import NVIDIA_RESOURCE

DISPLACED = names.SCHEDULER_PREFIX + "displaced"
# The records of bound pods share one empty mapping, which nothing writes to.
EMPTY: Json = {}
_Ports = tuple[tuple[str, str, int], ...]
Extra = tuple[tuple[str, int], ...]


class GroupKey(NamedTuple):
    namespace: str
    name: str


class Role(Enum):
    """What one of cardshare's own pods is to the books. An agent counts only while it is not ready."""

    RESERVATION = auto()
    PLACEHOLDER = auto()
    UNREADY_AGENT = auto()


class ResizeReason(StrEnum):
    """Why a change of a pod's share is not in force. The values are the reasons of the pod's condition."""

    DEFERRED = "Deferred"
    INFEASIBLE = "Infeasible"
    IN_PROGRESS = "InProgress"


@immutable
class BasePod:
    """What placement knows of any pod.

    `deleted` is the time by which a Terminating pod should be gone. `repels` are the terms of its required
    anti-affinity, `ports` its host ports, and `extra` its requests other than for CPU, memory and cards.
    """

    uid: str
    namespace: str
    name: str
    created: str
    priority: int
    labels: Mapping[str, str] = field(hash=False)
    host: HostResources
    deleted: str
    repels: tuple[Json, ...] = field(hash=False)
    ports: _Ports
    extra: Extra

    @property
    def terminating(self) -> bool:
        return bool(self.deleted)

    @property
    def idle_since(self) -> str:
        """Return the time of its last GPU work if it is a share past its `idle_after`, or else nothing."""
        return ""

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def reference(self) -> Json:
        """Return as much of the Pod as an event needs to name it."""
        return {"metadata": {"namespace": self.namespace, "name": self.name, "uid": self.uid}}

    @property
    def age(self) -> tuple[str, str, str, str]:
        """Return a key that sorts the oldest first, and equal ages the same way every time."""
        return (self.created, self.namespace, self.name, self.uid)

    @property
    def queue_order(self) -> tuple[int, tuple[str, str, str, str]]:
        """Return a key that sorts the highest priority first, and then the oldest."""
        return (-self.priority, self.age)


# The fields of BasePod, in order. A record is made at every event, and keywords would double that cost.
BaseFields = tuple[
    str, str, str, str, int, Mapping[str, str], HostResources, str, tuple[Json, ...], _Ports, Extra
]


def named(uid: str, namespace: str, name: str, priority: int = 0) -> BaseFields:
    """Return the first fields of the record of a pod of which no more is known."""
    return uid, namespace, name, "", priority, EMPTY, NO_HOST_RESOURCES, "", (), (), ()


@immutable
class OtherPod(BasePod):
    """A pod with no share. It uses its node's CPU and memory, and `gpus` whole cards of a device plugin."""

    node: str
    gpus: int = 0
    role: Role | None = None


class Spec(NamedTuple):
    """How a pod that asks for room may be given it. `selection` is the part of its spec that chooses nodes.

    For a `plain` pod, the books know everything that can keep it off a node, apart from its `claims`.
    """

    may_preempt: bool = True
    states_limit: bool = False
    prefers_nodes: bool = False
    plain: bool = True
    gates: tuple[str, ...] = ()
    selection: Json = EMPTY
    claims: tuple[str, ...] = ()
    containers: str = ""


@immutable
class Pod(BasePod):
    """A share pod that is booked, or a pod that asks for room: a share, more of one, or `whole` cards.

    `share` is what it asks for or, once bound, what is in force. What is booked is in its `allocation`.
    `wanted` is a change that has not been granted, and `first_share` what a resized pod's resources state.
    `displaced` are the UIDs of the controllers whose idle pods gave way to it.

    The fields from `version` (its resourceVersion) on are set only while it waits or is being resized, so
    that a running pod's status updates change nothing.
    """

    share: Share
    controller: Controller | None = None
    scopes: Scopes = ()
    allocation: Allocation | None = None
    displaced: tuple[str, ...] = ()
    report: Report = NO_REPORT
    first_share: Share | None = None
    wanted: Share | None = None
    version: str = ""
    resize_pending: tuple[str, str] | None = None
    unschedulable: bool = False
    spec: Spec = field(default=Spec(), hash=False)
    hold: PodHold | None = None
    whole: bool = False
    nominated: str = ""

    @property
    def stated(self) -> Share:
        """Return the share that its extended resources request, which the kubelet and quotas count."""
        return self.first_share or self.share

    @property
    def idle_since(self) -> str:
        return self.report.idle_since

    @property
    def node(self) -> str:
        """Return the name of its node, which is empty while it waits."""
        return self.allocation.node if self.allocation else ""

    @property
    def cards(self) -> tuple[CardShare, ...]:
        """Return what it has booked of each card, which is nothing while it waits."""
        return self.allocation.cards if self.allocation else ()

    @property
    def group(self) -> GroupKey | None:
        return GroupKey(self.namespace, self.share.group) if self.share.group else None

    @property
    def statefulset(self) -> str | None:
        """Return the UID of the StatefulSet that owns the pod."""
        return self.controller.uid if self.controller and self.controller.kind == "StatefulSet" else None

    @property
    def total(self) -> Resources:
        """Return what the pod has booked on all its cards together."""
        if not (cards := self.cards) or not (self.share.fraction or self.first_share):
            return Resources(self.share.memory_mib * self.share.count, self.share.request * self.share.count)
        return Resources(sum(card.memory_mib for card in cards), sum(card.request for card in cards))

    def given(self, card: Card) -> CardShare:
        """Return what the pod has on this card. A percentage keeps the MiB that it was granted."""
        for given in self.allocation.cards if self.allocation else ():
            if given.uuid == card.uuid and given.memory_mib:
                return given
        return CardShare.of(self.share, card)

    def room_on(self, card: Card) -> Resources:
        """Return what the pod books on this card."""
        given = self.given(card)
        return Resources(given.memory_mib, given.request)

    def lacks(self, given: CardShare) -> Resources:
        """Return how much of this share of a card the pod has not booked yet."""
        has = self.allocation and self.allocation.on(CardRef(self.node, given.uuid))
        room = Resources(given.memory_mib, given.request)
        return room - Resources(has.memory_mib, has.request) if has else room

    def borrowed_on(self, uuid: str) -> int:
        return self.report.on(uuid).borrowed_mib if self.report.cards else 0

    def bound_to(self, allocation: Allocation) -> "Pod":
        """Return the record that the pod will have once it is bound, or once its allocation is rewritten."""
        kept: BaseFields = _base_fields(self)
        if not allocation.revision:
            return Pod(*kept, self.share, self.controller, self.scopes, allocation, self.displaced)
        share = allocation.granted(self.stated)
        return Pod(
            *kept, share, self.controller, self.scopes, allocation, self.displaced, self.report, self.stated
        )

    def with_spec(self, **changes: Any) -> "Pod":
        return replace(self, spec=self.spec._replace(**changes))

    def asking(self) -> "Pod | None":
        """Return a record that asks for the `wanted` share on the pod's cards, and for nothing else."""
        if self.wanted is None:
            return None
        return replace(
            self,
            share=self.wanted,
            first_share=self.stated,
            wanted=None,
            host=NO_HOST_RESOURCES,
            repels=(),
            ports=(),
            extra=(),
        )


_base_fields = attrgetter(*BasePod.__dataclass_fields__)


@dataclass(frozen=True, slots=True)
class Node:
    """A node that publishes cards. With a `fault`, none of them takes new pods.

    `host` is its allocatable CPU and memory, and `extra` all its other allocatable resources. `last_resort`
    says that it has a PreferNoSchedule taint. Only a node with NVIDIA's device plugin has `tenures`.
    """

    name: str
    cards: tuple[Card, ...]
    constraints: NodeConstraints = field(hash=False)
    host: HostResources = NO_HOST_RESOURCES
    fault: Fault | None = None
    cordoned: bool = False
    ready: bool = True
    last_resort: bool = False
    tenures: Mapping[str, Tenure] | None = field(default=None, hash=False)
    extra: Mapping[str, int] = field(default_factory=dict, hash=False)

    def tenure_of(self, card: Card) -> Tenure | None:
        return (self.tenures or {}).get(card.uuid)

    def obtainable(self) -> list[Card]:
        """Return the sound cards that are closed only because they are not reserved yet."""
        return [card for card in self.cards if card.obtainable and self.tenure_of(card)]

    def opened(self) -> "Node":
        """Return the node as it would be with all its obtainable cards open to shares."""
        return self.with_cards([card.uuid for card in self.obtainable()])

    def with_cards(self, uuids: Collection[str], tenure: CardState | None = None) -> "Node":
        """Return the node with these cards open to shares, whoever has them now, and in a new `tenure`."""
        cards = tuple(card.shared() if card.uuid in uuids else card for card in self.cards)
        tenures = {**(self.tenures or {}), **dict.fromkeys(uuids, Tenure(tenure))} if tenure else self.tenures
        return replace(self, cards=cards, tenures=tenures) if uuids else self

    @property
    def closed(self) -> str | None:
        """Return why the whole node takes no new pods, or None if it takes some."""
        if self.fault:
            return str(self.fault)
        if self.cordoned or not self.ready:
            return "cordoned" if self.cordoned else "not ready"
        evicting = any(taint["key"] == NVIDIA_RESOURCE for taint in self.constraints.taints)
        return f"tainted {NVIDIA_RESOURCE}:NoExecute" if evicting else None


def surplus(pods: Iterable[Pod]) -> dict[str, int]:
    """Return, for each extended resource, how much more of it the pods request than they have in force.

    The kubelet counts the requests, so a node must offer this on top of what its cards have.
    """
    shrunk = (Spent.of(pod.first_share).beyond(Spent.of(pod.share)) for pod in pods if pod.first_share)
    return sum(shrunk, Spent()).by_resource()


def requested_by(pods: Iterable[Pod]) -> Spent:
    """Return what the kubelet and the API server count for the pods."""
    return sum((Spent.of(pod.stated) for pod in pods), Spent())
