"""The nodes that offer `nvidia.com/gpu`, and which of them a share's placeholder must stay away from."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from cardshare.books.cards import Card
from cardshare.books.records import Node, Pod
from cardshare.books.usage import emptied
from cardshare.books.view import BooksView
from cardshare.k8s import host
from cardshare.k8s.eligibility import NodeConstraints
from cardshare.k8s.objects import Json
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.filters import fits
from cardshare.share.names import NVIDIA_RESOURCE

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
PRODUCT = f"{NVIDIA_RESOURCE}.product"
KIND_LABELS = (INSTANCE_TYPE, PRODUCT)
"""Nodes with the same value of one of these labels have the same cards, also those that do not exist yet."""

_STARTING = timedelta(minutes=15)

Label = tuple[str, str]


class GpuNode(NamedTuple):
    """A node on which a pod can get `nvidia.com/gpu`, whether or not it has our agent."""

    constraints: NodeConstraints
    created: str

    @property
    def kinds(self) -> list[Label]:
        return [(key, self.constraints.labels[key]) for key in KIND_LABELS if key in self.constraints.labels]


def read_gpu_node(node: Json) -> GpuNode | None:
    offered = host.offered(node, NVIDIA_RESOURCE)
    return GpuNode(NodeConstraints.of(node), node["metadata"]["creationTimestamp"]) if offered else None


@dataclass(frozen=True)
class Avoid:
    """The nodes, and the kinds of node, on which a card would be of no use to a share.

    `newcomers` counts those of the nodes that are younger than the share, as an autoscaler's vain tries are.
    """

    nodes: tuple[NodeConstraints, ...] = ()
    kinds: tuple[Label, ...] = ()
    newcomers: int = 0


class Fleet:
    """The plugin's nodes by name. It remembers each kind's cards, so that a useless kind is tried once."""

    def __init__(self, nodes: Mapping[str, GpuNode]) -> None:
        self.nodes = nodes
        self._kinds: dict[Label, dict[tuple[tuple[str, int], ...], Node]] = {}

    def has_new_node(self, books: BooksView, template: Json, now: datetime) -> bool:
        """Return whether a young node that reservations may use has the plugin and no published cards."""
        return any(
            now - datetime.fromisoformat(offered.created) < _STARTING
            and not offered.constraints.unselected(template["template"]["spec"])
            for name, offered in self.nodes.items()
            if books.node(name) is None
        )

    def learn(self, books: BooksView) -> None:
        """Note the cards of each kind of node."""
        for usage in books.nodes(self.nodes):
            if usage.cards and usage.node.tenures is not None:
                for kind in self.nodes[usage.node.name].kinds:
                    self._kinds.setdefault(kind, {})[_hardware(usage.node)] = usage.node

    def largest_card(self, books: BooksView, demand: Demand) -> Card | None:
        """Return the largest card, of any node seen, that could take the share."""
        present = {_hardware(usage.node): usage.node for usage in books.nodes(self.nodes)}
        nodes = [*present.values(), *(node for seen in self._kinds.values() for node in seen.values())]
        cards = (card for node in nodes for card in _suitable_cards(demand, node))
        return max(cards, key=lambda card: card.memory_mib, default=None)

    def avoid(
        self,
        books: BooksView,
        demand: Demand,
        template: Json,
        refused: Callable[[Pod, str], bool],
        with_agent: Collection[str],
        now: datetime,
    ) -> Avoid:
        """Return what a share's placeholder must avoid, beyond what its selectors and tolerations rule out.

        `refused` says whether the scheduler keeps the share off a node for a reason that we cannot see.
        A node is named only if nothing else rules it out, because Karpenter ignores a pod that names nodes.
        """
        kinds = [kind for kind, seen in self._kinds.items() if _is_useless(demand, kind, seen.values())]
        suitable: dict[object, set[int]] = {}

        def is_useful(name: str, offered: GpuNode) -> bool:
            usage = books.node(name)
            if usage is None or usage.node.tenures is None:
                return name in with_agent and now - datetime.fromisoformat(offered.created) < _STARTING
            node = usage.node
            key = name if demand.share.uuids else _hardware(node)
            if key not in suitable:
                suitable[key] = {card.index for card in _suitable_cards(demand, node)}
            good = [card for card in node.cards if card.index in suitable[key] and not card.fault]
            if node.fault or len(good) < demand.share.count or refused(demand.pod, name):
                return False
            # The plugin chooses the card, so a mixed node is worth a try only while a good one is free.
            return len(good) == len(node.cards) or any(card in good for card in node.obtainable())

        useless = [
            offered
            for name, offered in sorted(self.nodes.items())
            if not offered.constraints.barred(demand.pod.spec.selection)
            and not offered.constraints.unselected(template["template"]["spec"])
            and not any(kind in kinds for kind in offered.kinds)
            and not is_useful(name, offered)
        ]
        newcomers = sum(offered.created > demand.pod.created for offered in useless)
        return Avoid(tuple(offered.constraints for offered in useless), tuple(sorted(kinds)), newcomers)


def could_take(demand: Demand, node: Node) -> bool:
    """Return whether the node has enough healthy cards that would fit the share if they were empty."""
    healthy = {card.uuid for card in node.cards if not (node.fault or card.fault)}
    return sum(card.uuid in healthy for card in _suitable_cards(demand, node)) >= demand.share.count


def _hardware(node: Node) -> tuple[tuple[str, int], ...]:
    return tuple((card.model, card.memory_mib) for card in node.cards)


def _suitable_cards(demand: Demand, node: Node, *, any_number: bool = False) -> list[Card]:
    """Return the node's cards that would fit the share if they were empty and sound."""
    fitting = [card.card for card in emptied(node).cards if fits(demand, card)]
    return fitting if any_number or len(fitting) >= demand.share.count else []


def _is_useless(demand: Demand, kind: Label, nodes: Collection[Node]) -> bool:
    """Return whether no node of a kind could take the share. Only an instance type fixes the card count."""
    any_number = kind[0] == PRODUCT
    return not demand.share.uuids and not any(
        _suitable_cards(demand, n, any_number=any_number) for n in nodes
    )
