"""Finds the nodes that a waiting whole-card pod could use, which the default scheduler does not tell us."""

from cardshare.books.books import Books
from cardshare.books.records import BasePod, Pod
from cardshare.k8s.api import NAMESPACES, NODES, PODS
from cardshare.k8s.eligibility import REQUIRED, NodeConstraints
from cardshare.k8s.objects import Json, labels_of
from cardshare.kube.client import Kube
from cardshare.scheduling.topology import Topology


class NodeFinder:
    """The books know only the nodes with cards, so it lists all nodes and namespaces, once in its life."""

    def __init__(self, kube: Kube, books: Books) -> None:
        self._kube = kube
        self._books = books
        self._nodes: dict[str, NodeConstraints] = {}
        self._namespaces: dict[str, dict[str, str]] = {}

    async def nodes_for(self, pod: Pod) -> list[str]:
        """Return the nodes that the pod's volumes, pod affinities and spread constraints allow."""
        found, volumes = await self._kube.find(PODS.path(pod.namespace, pod.name)), await self._volumes(pod)
        if found is None or volumes is None:
            return []
        if not self._nodes:
            async for node in self._kube.items(NODES.path()):
                self._nodes[node["metadata"]["name"]] = NodeConstraints.of(node)
            async for each in self._kube.items(NAMESPACES.path()):
                self._namespaces[each["metadata"]["name"]] = labels_of(each)
        topology = Topology(self._nodes, self._namespaces, self._pods_before(pod))
        return [n.name for n in topology.nodes_for(pod, found["spec"]) if not any(map(n.unselected, volumes))]

    def _pods_before(self, pod: Pod) -> list[tuple[BasePod, str]]:
        """Return the pods that have a node, and the others that room is held for, each with that node."""
        books = self._books
        holding = ((books.asking(uid), hold.allocation.node) for uid, hold in books.holds.items())
        return [
            *((other, other.node) for other in books.booked.values()),
            *((other, other.node) for other in books.others.values()),
            *((other, node) for other, node in holding if other and not other.node and other.uid != pod.uid),
        ]

    async def _volumes(self, pod: Pod) -> list[Json] | None:
        """Return each bound volume's node affinity as part of a pod's spec, or None if a claim is missing."""
        found = []
        for name in pod.spec.claims:
            claim = await self._kube.find(f"/api/v1/namespaces/{pod.namespace}/persistentvolumeclaims/{name}")
            if claim is None:
                return None
            bound = claim["spec"].get("volumeName")
            volume = await self._kube.find(f"/api/v1/persistentvolumes/{bound}") if bound else None
            if volume and (required := (volume["spec"].get("nodeAffinity") or {}).get("required")):
                found.append({"affinity": {"nodeAffinity": {REQUIRED: required}}})
        return found
