"""Publishes a node's cards: the inventory annotation and the extended resources.

It imports neither gRPC nor NVML, because the sandbox's simulated nodes publish with it too.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from cardshare.books.cards import Card, encode_cards
from cardshare.books.quotas import Spent
from cardshare.books.readers import read_node, read_pod
from cardshare.books.records import Pod, requested_by, surplus
from cardshare.books.resources import Resources
from cardshare.k8s.host import offered
from cardshare.k8s.objects import Json, annotations_of
from cardshare.kube.client import Kube
from cardshare.share.model import WHOLE_CARD
from cardshare.share.names import INVENTORY

Notes = Mapping[str, str | None]


def booked_by_card(pods: Iterable[Json]) -> defaultdict[str, Resources]:
    """Return what the pods of one node have booked, by the card's UUID."""
    return _booked(filter(None, map(read_pod, pods)))


def _booked(pods: Iterable[Pod]) -> defaultdict[str, Resources]:
    booked: defaultdict[str, Resources] = defaultdict(Resources)
    for pod in pods:
        for card in pod.cards:
            booked[card.uuid] += Resources(card.memory_mib, card.request)
    return booked


def published_cards(node: Json) -> tuple[Card, ...]:
    """Return the cards that the node publishes, or none if its annotation is missing or damaged."""
    record = read_node(node)
    return record.cards if record else ()


def node_patch(
    node: Json, cards: Sequence[Card], pods: Iterable[Json] = (), notes: Notes | None = None
) -> Json | None:
    """Return the merge patch of `nodes/status` that publishes `cards`, or None if none is needed.

    No card is published below what `pods` have booked on it.
    `notes` are other annotations to set, or with None to remove, in the same write. An administrator may
    just have removed one, so a patch that sets one fails with 409 if the node has changed.
    """
    shares = [pod for pod in map(read_pod, pods) if pod and pod.allocation]
    booked = _booked(shares)
    cards = [replace(card, memory_mib=max(card.memory_mib, booked[card.uuid].memory_mib)) for card in cards]
    amounts = _capacity(cards, shares)
    annotations = {INVENTORY: encode_cards(cards), **(notes or {})}
    if _shows(node, annotations, amounts):
        return None
    resources = {name: str(amount) for name, amount in amounts.items()}
    metadata: Json = {"annotations": annotations}
    if notes and any(notes.values()):
        metadata["resourceVersion"] = node["metadata"]["resourceVersion"]
    return {"metadata": metadata, "status": {"capacity": resources, "allocatable": resources}}


async def publish(
    kube: Kube, node: Json, cards: Sequence[Card], pods: Iterable[Json] = (), notes: Notes | None = None
) -> Json:
    """Make the node show `cards`, in one write or none, and return it as it now is."""
    if patch := node_patch(node, cards, pods, notes):
        return await kube.patch(f"/api/v1/nodes/{node['metadata']['name']}/status", patch)
    return node


def _capacity(cards: Sequence[Card], pods: Sequence[Pod]) -> dict[str, int]:
    """Return the node's extended resources.

    A pod that has shrunk still requests what it was created with, so the difference is added, or the
    scheduler and the kubelet would keep the next pod from the freed room. The result is never below what the
    pods request: a kubelet that restarts and finds less kills running pods. A card with a fault counts, so
    that a waiting pod hears the fault from the extender and not "Insufficient" from the scheduler.
    """
    sizes = sum((Spent(card.memory_mib, WHOLE_CARD, WHOLE_CARD) for card in cards), Spent())
    freed, requests = surplus(pods), requested_by(pods).by_resource()
    return {name: max(size + freed[name], requests[name]) for name, size in sizes.by_resource().items()}


def _shows(node: Json, annotations: Notes, amounts: Mapping[str, int]) -> bool:
    return all(annotations_of(node).get(key) == value for key, value in annotations.items()) and all(
        offered(node, name, side) == amount
        for side in ("capacity", "allocatable")
        for name, amount in amounts.items()
    )
