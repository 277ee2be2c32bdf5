"""Describes the device plugin's devices, and decides which mode a node is in. It does no I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from cardshare.books.cards import Card
from cardshare.books.faults import Fault, FaultKind
from cardshare.k8s.host import offered
from cardshare.k8s.objects import Json, annotations_of, labels_of
from cardshare.share.names import HOLDERS, NVIDIA_RESOURCE


class Mode(Enum):
    ALONE = auto()
    """cardshare has all the node's cards."""
    BESIDE_PLUGIN = auto()
    """The plugin has the cards, and shares use the reserved ones."""
    AWAITING_PLUGIN = auto()
    """The node was not given to cardshare, and its plugin has not registered yet."""


@dataclass(frozen=True)
class Devices:
    """The healthy devices of `nvidia.com/gpu`, and the pod (NAMESPACE/NAME) that has each device in use.

    With an `error`, the kubelet did not answer.
    """

    offered: frozenset[str] = frozenset()
    pods: Mapping[str, str] = field(default_factory=dict)
    error: str | None = None

    @cached_property
    def by_card(self) -> dict[str, str]:
        """Return the pods by UUID. A pod with a time slice, whose ID is UUID::N, has that whole card."""
        return {device.partition("::")[0]: self.pods[device] for device in sorted(self.pods)}


def has_plugin(node: Json) -> bool:
    """Return whether a device plugin has registered `nvidia.com/gpu` on the node, now or earlier.

    A plugin that is down cannot be told from one that was removed, so the answer stays true until an
    administrator removes the agent's annotation.
    """
    registered = any(offered(node, NVIDIA_RESOURCE, side) for side in ("capacity", "allocatable"))
    return registered or HOLDERS in annotations_of(node)


def mode_of(node: Json, alone_on: Mapping[str, str]) -> Mode:
    """Return a node's mode. `alone_on` are the labels of the nodes that may run with no plugin."""
    if has_plugin(node):
        return Mode.BESIDE_PLUGIN
    labels = labels_of(node)
    return Mode.ALONE if alone_on.items() <= labels.items() else Mode.AWAITING_PLUGIN


def plugin_fault(devices: Devices, cards: Sequence[Card]) -> Fault | None:
    """Return why the plugin's devices cannot be reserved as whole cards, or None if they can."""
    ids = {*devices.offered, *devices.pods}
    if any("::" in device for device in ids):
        return Fault(FaultKind.PLUGIN_SHARES)
    if any(device.startswith("MIG-") for device in ids):
        return Fault(FaultKind.PLUGIN_MIG)
    if ids and cards and ids.isdisjoint(card.uuid for card in cards):
        return Fault(FaultKind.PLUGIN_NAMES)
    return None
