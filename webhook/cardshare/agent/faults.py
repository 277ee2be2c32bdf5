"""The fix for each fault of a card, and the faults that come from the node's platform or another system."""

from cardshare.agent import dra
from cardshare.books.faults import Fault, FaultKind
from cardshare.deviceplugin.devices import has_plugin
from cardshare.k8s.host import offered
from cardshare.k8s.objects import (
    Json,
    annotations_of,
    containers_of,
    is_finished,
    labels_of,
    resource_entries,
    status_of,
)
from cardshare.k8s.quantity import whole_quantity
from cardshare.share.dialects import gpushare
from cardshare.share.names import CORDON, ENABLED_LABEL, HOLDERS, NVIDIA_RESOURCE, NVIDIA_RESOURCES, XID

NO_CARDS_FIX = (
    "check that nvidia-smi works on the node, and that the values runtimeClassName and deviceName suit its "
    "NVIDIA container toolkit, or in NRI mode that the toolkit's NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES has "
    "cardshare's namespace; the agent restarts until it sees a card"
)

_DEFAULT_MODE = "run on the node: nvidia-smi --id={card} --compute-mode=DEFAULT"
_FIXES = {
    FaultKind.LOST: (
        "see nvidia-smi and dmesg on the node; if the card is sound there, delete the agent's pod"
    ),
    FaultKind.FATAL_XID: (
        f"drain and reboot, or drain, reset the card and run: kubectl annotate node {{node}} {XID}-"
    ),
    FaultKind.MIG: (
        "to share it, drain the node, and run on the node: nvidia-smi --id={card} --multi-instance-gpu=0"
    ),
    FaultKind.EXCLUSIVE: _DEFAULT_MODE,
    FaultKind.PROHIBITED: _DEFAULT_MODE,
    FaultKind.NO_SIZE: "the driver reports no memory for it; give its size in the setting unifiedMemory",
    FaultKind.CORDONED: f"to use it again, take it out of the node's annotation {CORDON}",
    FaultKind.OTHER_SYSTEM_PLUGIN: (
        "two systems would hand out the same cards; take that device plugin off the node (with the GPU "
        f"Operator, turn its sharing off), or take cardshare off it: kubectl drain {{node}} "
        f"--ignore-daemonsets, and only then kubectl label node {{node}} {ENABLED_LABEL}=false"
    ),
    FaultKind.OTHER_SYSTEM_PODS: (
        "cardshare cannot count them; let them end, or run: kubectl drain {node} --ignore-daemonsets"
    ),
    FaultKind.NO_PLUGIN_YET: (
        f"to run without the plugin, run: kubectl label node {{node}} {ENABLED_LABEL}=true"
    ),
    FaultKind.NO_KUBELET: (
        "check that the kubelet runs, and that the value agent.kubeletDir is its --root-dir"
    ),
    FaultKind.PLUGIN_SHARES: (
        "a slice does not reserve a card; remove sharing from the plugin's configuration"
    ),
    FaultKind.PLUGIN_MIG: (
        "cardshare shares whole cards; turn MIG off on the node, or use the MIG strategy mixed"
    ),
    FaultKind.PLUGIN_NAMES: "only NVIDIA's own device plugin is supported; on GKE, use the GPU Operator's",
    FaultKind.NOT_OFFERED: (
        "the plugin is down, or finds the card unhealthy; see its log. If it was removed for good, "
        f"run: kubectl annotate node {{node}} {HOLDERS}-"
    ),
    FaultKind.DRA: (
        "two systems would hand out the same cards, so use other nodes for shares; once that driver and its "
        f"pods have left this one for good, run: kubectl annotate node {{node}} {dra.SEEN}-"
    ),
    FaultKind.UNSUPPORTED: (
        "use one of the platforms in docs/platforms.md; to leave this node out, drain it and run: "
        f"kubectl label node {{node}} --overwrite {ENABLED_LABEL}=false"
    ),
    FaultKind.STOPPED: f"if it does not come back, run: kubectl label node {{node}} {ENABLED_LABEL}=true",
}

# These leave the card itself sound, so a pod that is already bound to it may start.
_ONLY_FOR_NEW_PODS = (
    FaultKind.CORDONED,
    FaultKind.OTHER_SYSTEM_PLUGIN,
    FaultKind.OTHER_SYSTEM_PODS,
    FaultKind.DRA,
    FaultKind.STOPPED,
    FaultKind.NO_KUBELET,
)
_OTHER_SYSTEM_RESOURCES = (*NVIDIA_RESOURCES, gpushare.RESOURCE)
_SELINUX_SYSTEMS = ("Bottlerocket", "CoreOS")


def fix_for(fault: Fault, node: str, card: str) -> str:
    """Return the fix for a published fault, which may come from a newer agent."""
    return _FIXES.get(fault.kind, "see the agent's log").format(node=node, card=card)


def is_unusable(fault: Fault | None) -> bool:
    """Return whether a program could not run on a card with this fault."""
    return fault is not None and fault.kind not in _ONLY_FOR_NEW_PODS


def platform_fault(node: Json, has_dra_slices: bool = False) -> Fault | None:
    """Return a fault if cardshare cannot work on this kind of node at all."""
    labels = labels_of(node)
    system = (status_of(node).get("nodeInfo") or {}).get("osImage") or ""
    if has_dra_slices or dra.SEEN in annotations_of(node) or "nvidia.com/gpu.deploy.dra-driver" in labels:
        return Fault(FaultKind.DRA)
    if name := next((name for name in _SELINUX_SYSTEMS if name in system), None):
        return Fault(FaultKind.UNSUPPORTED, f"{name}, where SELinux is enforcing")
    if (
        "cloud.google.com/gke-accelerator" in labels
        and labels.get("gke-no-default-nvidia-gpu-device-plugin") != "true"
    ):
        return Fault(FaultKind.UNSUPPORTED, "GKE's own device plugin")
    return None


def conflict_fault(node: Json, pods: list[Json]) -> Fault | None:
    """Return a fault if another system hands out the node's cards unreserved, or has left pods on them."""
    resources = [
        name for name in _OTHER_SYSTEM_RESOURCES if not (name == NVIDIA_RESOURCE and has_plugin(node))
    ]
    for resource in resources:
        if offered(node, resource):
            return Fault(FaultKind.OTHER_SYSTEM_PLUGIN, resource)
    containers = [container for pod in pods if not is_finished(pod) for container in containers_of(pod)]
    for resource in resources:
        if any(whole_quantity(amount) for _, _, amount in resource_entries(containers, resource)):
            return Fault(FaultKind.OTHER_SYSTEM_PODS, resource)
    return None
