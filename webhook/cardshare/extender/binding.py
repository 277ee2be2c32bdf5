"""The extender's writes to a pod: its Binding, its hold, the annotation that wakes it, and its resize."""

from http import HTTPStatus
from typing import Literal

from cardshare.books.allocation import Allocation, PodHold, encode_allocation
from cardshare.books.records import Pod
from cardshare.k8s.api import PODS
from cardshare.k8s.objects import Json
from cardshare.k8s.times import timestamp, utc_now
from cardshare.kube.client import ApiError, Kube, KubeError, unless_overtaken
from cardshare.scheduling.resize import Resize
from cardshare.settings import Settings
from cardshare.share import names
from cardshare.share.live import device_annotations


async def bind(kube: Kube, pod: Pod, allocation: Allocation, settings: Settings) -> None:
    """Give the pod its node and its cards in one write, which fails with 409 if the pod has changed."""
    annotations = device_annotations(allocation.uuids, pod.spec.containers, settings)
    annotations[names.ALLOCATION] = encode_allocation(allocation)
    if pod.hold:
        # A Binding cannot remove an annotation.
        annotations[names.HOLD] = ""
    await kube.create(
        f"{PODS.path(pod.namespace, pod.name)}/binding",
        {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {
                "name": pod.name,
                "uid": pod.uid,
                "resourceVersion": pod.version,
                "annotations": annotations,
            },
            "target": {"apiVersion": "v1", "kind": "Node", "name": allocation.node},
        },
    )


async def write_hold(kube: Kube, pod: Pod, hold: PodHold | None) -> None:
    """Record a hold on the pod, or remove it. This fails with 409 if the pod has changed or been bound."""
    value = encode_allocation(hold.allocation, hold.victims) if hold else None
    metadata = {"resourceVersion": pod.version, "annotations": {names.HOLD: value}}
    await kube.patch(PODS.path(pod.namespace, pod.name), {"metadata": metadata})


async def wake(kube: Kube, pod: Pod) -> None:
    """Change the pod, so that the scheduler tries it again and no Binding still on its way can succeed."""
    annotations = {names.WOKEN: utc_now().isoformat()}
    with unless_overtaken():
        await kube.patch(PODS.path(pod.namespace, pod.name), {"metadata": {"annotations": annotations}})


async def write_resize(kube: Kube, pod: Pod, resize: Resize) -> Json | None:
    """Record the allocation and the condition in one write. Return the pod, or None if it had changed."""
    metadata: Json = {"uid": pod.uid, "resourceVersion": pod.version}
    if resize.allocation:
        metadata["annotations"] = {names.ALLOCATION: encode_allocation(resize.allocation)}
    condition: Json = {"type": names.RESIZE_PENDING}
    if resize.reason is None:
        condition["$patch"] = "delete"
    else:
        condition |= {"status": "True", "reason": resize.reason.value, "message": resize.message}
        condition |= {} if pod.resize_pending else {"lastTransitionTime": timestamp(utc_now())}
    patch = {"metadata": metadata, "status": {"conditions": [condition]}}
    with unless_overtaken():
        return await kube.patch(f"{PODS.path(pod.namespace, pod.name)}/status", patch, "strategic")
    return None


def outcome_of(error: KubeError) -> Literal["unknown", "conflict", "refused"]:
    """Only a 4xx that is no time-out says that a write has not happened, and will not."""
    if not isinstance(error, ApiError) or error.status >= 500 or error.status == HTTPStatus.REQUEST_TIMEOUT:
        return "unknown"
    return "conflict" if error.status == HTTPStatus.CONFLICT else "refused"
