"""The annotations that tell autoscalers what they cannot see of shares."""

from collections.abc import Iterable
from datetime import datetime

from cardshare.books.books import Books
from cardshare.books.records import Pod
from cardshare.k8s.api import PODS
from cardshare.k8s.objects import annotations_of
from cardshare.k8s.times import utc_now
from cardshare.kube.client import Kube, unless_overtaken
from cardshare.kube.queue import WorkQueue

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SCALE_UP_DELAY = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_DELAY_SECONDS = 600


def mobility(shares: Iterable[Pod]) -> dict[str, str | None]:
    """Return a reservation's annotations. An autoscaler cannot tell which cards a share needs."""
    movable = all(pod.share.count == 1 and not pod.share.uuids for pod in shares)
    return {SAFE_TO_EVICT: "true" if movable else "false", _DO_NOT_DISRUPT: None if movable else "true"}


class ScaleUpDelays(WorkQueue[str]):
    """Keeps cluster-autoscaler from adding nodes for shares while a new node's agent is starting.

    Until the agent has published, the node lacks `cardshare/gpu-memory`. The autoscaler would conclude that
    the shares still need a node, and add one more at every scan. It still sees their placeholders.
    """

    def __init__(self, kube: Kube, books: Books) -> None:
        super().__init__("delaying a scale-up", self._annotate)
        self._kube = kube
        self._books = books
        self._queued: set[str] = set()

    def delay_waiting_shares(self) -> None:
        """Queue each unschedulable share once. The queue keeps it until it is annotated."""
        unschedulable = {uid for uid, pod in self._books.waiting.items() if pod.unschedulable}
        for uid in unschedulable - self._queued:
            self.add(uid)
        self._queued = unschedulable

    async def _annotate(self, uid: str) -> None:
        if share := self._books.waiting.get(uid):
            path = PODS.path(share.namespace, share.name)
            # The autoscaler counts the delay from the pod's creation.
            age = int((utc_now() - datetime.fromisoformat(share.created)).total_seconds())
            with unless_overtaken():
                if SCALE_UP_DELAY not in annotations_of(await self._kube.get(path)):
                    annotations = {SCALE_UP_DELAY: f"{age + _DELAY_SECONDS}s"}
                    await self._kube.patch(path, {"metadata": {"uid": uid, "annotations": annotations}})
