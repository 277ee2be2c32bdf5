"""KubeShare's SharePod: the Pod that is made from it, and the status that follows that Pod."""

import copy

from cardshare.k8s.api import SHARE_PODS
from cardshare.k8s.eligibility import named_node, require_nodes
from cardshare.k8s.objects import Json, annotations_of, conditions_of, is_finished, is_terminating, status_of
from cardshare.share import names
from cardshare.share.amounts import format_memory, format_time
from cardshare.share.live import booked_share
from cardshare.share.model import Share

LABEL = names.PREFIX + "sharepod"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_MESSAGE_LENGTH = 4096


def pod_for(share_pod: Json) -> Json:
    """Return the Pod that runs a SharePod, with the SharePod as its controller."""
    metadata = share_pod["metadata"]
    owner = {
        "apiVersion": SHARE_PODS.api_version,
        "kind": SHARE_PODS.kind,
        "name": metadata["name"],
        "uid": metadata["uid"],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": metadata["name"],
            "labels": {**metadata.get("labels", {}), LABEL: "true"},
            "annotations": {k: v for k, v in annotations_of(share_pod).items() if k != _LAST_APPLIED},
            "ownerReferences": [{**owner, "controller": True, "blockOwnerDeletion": True}],
        },
        "spec": pod_spec_for(share_pod),
    }


def pod_spec_for(share_pod: Json) -> Json:
    """Return the SharePod's spec, with `nodeName` turned into an affinity so that the scheduler runs."""
    spec: Json = copy.deepcopy(share_pod["spec"])
    if node := spec.pop("nodeName", None):
        require_nodes(spec, [named_node(node)])
    return spec


def owns(share_pod: Json, pod: Json) -> bool:
    """Return whether the SharePod is one of the Pod's owners."""
    references = pod["metadata"].get("ownerReferences") or ()
    return any(reference["uid"] == share_pod["metadata"]["uid"] for reference in references)


def may_start(share_pod: Json) -> bool:
    """Return whether a SharePod that has no Pod should get one.

    One that runs to completion gets only one Pod, because that Pod may have finished before it was deleted.
    """
    return _always_restarts(share_pod) or "podUID" not in status_of(share_pod)


def status_from(share_pod: Json, pod: Json, given: Share | None) -> Json:
    """Return the SharePod's status. It shows what the Pod was `given` on a card, or else what it asks for."""
    if is_finished(pod) and is_terminating(pod) and _always_restarts(share_pod):
        return pending_status("PodDeleted", "the Pod was deleted, and will be made again")
    status = cause = status_of(pod)
    for condition in conditions_of(pod):
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            cause = condition
    share = given or booked_share(pod)
    fields = {
        "phase": status.get("phase", "Pending"),
        "reason": cause.get("reason"),
        "message": cause.get("message"),
        "podUID": pod["metadata"]["uid"],
        "nodeName": pod["spec"].get("nodeName"),
        "card": annotations_of(pod).get(names.CARDS),
        "gpuMem": share and format_memory(share),
        "gpuRequest": share and format_time(share.request),
        "gpuLimit": share and format_time(share.limit),
    }
    return {key: value for key, value in fields.items() if value}


def pending_status(reason: str, message: str) -> Json:
    """Return the status of a SharePod that has no Pod yet."""
    return {"phase": "Pending", "reason": reason, "message": message[:_MESSAGE_LENGTH]}


def failed_status(share_pod: Json) -> Json:
    """Return the status of a SharePod whose only Pod was deleted before it was seen to finish."""
    message = "the Pod was deleted before it was seen to finish; to run it again, create the SharePod again"
    return {**share_pod["status"], "phase": "Failed", "reason": "PodDeleted", "message": message}


def _always_restarts(share_pod: Json) -> bool:
    return (share_pod.get("spec") or {}).get("restartPolicy") in (None, "", "Always")
