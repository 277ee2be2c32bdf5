"""Caches the agent's own Node and the pods on it."""

from collections.abc import Callable

from cardshare.books.cards import CardState, read_tenures
from cardshare.books.readers import read_pod
from cardshare.books.records import Pod
from cardshare.k8s.api import NAMESPACES, NODES, PODS
from cardshare.k8s.objects import Json, annotations_of, full_name, status_of
from cardshare.kube.client import Kube
from cardshare.kube.reader import Reader
from cardshare.kube.shapes import check_bound_pod
from cardshare.kube.store import Store, by_name, whole
from cardshare.kube.watch import Change
from cardshare.share.live import idle_seconds
from cardshare.share.names import IDLE_AFTER


class NodeView:
    """`pods` has every pod of the node, and `shares` the records of its live share pods, both by UID.

    Each of `listeners` is called at every change. An unreadable pod keeps its last readable version.
    """

    def __init__(self, kube: Kube, name: str) -> None:
        self.name = name
        self.listeners: list[Callable[[], object]] = []
        self._reader = reader = Reader(kube, "cardshare-agent")
        self._selector = f"spec.nodeName={name}"
        self._nodes = Store(
            reader, NODES, whole, key=by_name, on_change=self._tell, fieldSelector=f"metadata.name={name}"
        )
        self.pods = Store(reader, PODS, whole, on_change=self._tell)
        self.shares: Store[Pod] = Store(reader, PODS, _read_share)
        self._namespaces = Store(reader, NAMESPACES, _with_idle_default, key=by_name)

    @property
    def node(self) -> Json | None:
        return self._nodes.get(self.name)

    async def follow_node(self) -> None:
        await self._nodes.run()

    async def follow_pods(self) -> None:
        await self._reader.follow(PODS, self._on_pod, fieldSelector=self._selector)

    async def follow_namespaces(self) -> None:
        await self._namespaces.run()

    def idle_after(self, uid: str) -> int:
        """Return a share pod's idle_after in seconds, or its Namespace's. 0 is never."""
        return idle_seconds(self.pods[uid], self._namespaces.get(self.shares[uid].namespace))

    def is_running(self, uid: str) -> bool:
        return uid in self.pods and status_of(self.pods[uid]).get("phase") == "Running"

    def whole_card_pods(self) -> dict[str, Json]:
        """Return the pods that have cards from NVIDIA's device plugin, by the card's UUID."""
        tenures = (self.node and read_tenures(self.node)) or {}
        names = {uuid: pod for uuid, (state, pod) in tenures.items() if state is CardState.WHOLE}
        pods = {full_name(pod): pod for pod in self.pods.values()} if names else {}
        return {uuid: pods[name] for uuid, name in names.items() if name in pods}

    async def list_shares(self) -> dict[str, Pod]:
        """List the share pods from the API server, for a decision that cannot rely on the watch's cache."""
        shares: dict[str, Pod | None] = {}

        def keep(pod: Json) -> None:
            uid = pod["metadata"]["uid"]
            shares[uid] = self.shares.get(uid)
            shares[uid] = _read_share(pod)

        await self._reader.load(PODS, keep, fieldSelector=self._selector)
        return {uid: pod for uid, pod in shares.items() if pod}

    def _on_pod(self, change: Change, pod: Json) -> None:
        self.shares.handle(change, pod)
        self.pods.handle(change, pod)

    def _tell(self) -> None:
        for listener in self.listeners:
            listener()


def _with_idle_default(namespace: Json) -> Json | None:
    return namespace if IDLE_AFTER in annotations_of(namespace) else None


def _read_share(pod: Json) -> Pod | None:
    """Return a pod's record, or raise what each part of the agent that reads the pod would raise."""
    check_bound_pod(pod)
    return read_pod(pod)
