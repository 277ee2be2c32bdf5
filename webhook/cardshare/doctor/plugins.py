"""Checks which mode each node is in, and whether cards can be reserved from the device plugin."""

from collections.abc import Iterator

from cardshare.agent import faults
from cardshare.deviceplugin.devices import Mode, has_plugin, mode_of
from cardshare.deviceplugin.pods import RESERVATION
from cardshare.doctor.findings import Finding, failure, ok, warning
from cardshare.doctor.nodes import agent_nodes, group_by_message, own_node_labels, platform_fault
from cardshare.doctor.pods import diagnose, missing
from cardshare.doctor.survey import Survey
from cardshare.k8s.host import offered
from cardshare.k8s.objects import Json, is_ready
from cardshare.kube.client import ApiError
from cardshare.share import names
from cardshare.share.dialects import gpushare

_MODES = {
    Mode.ALONE: "no device plugin, so cardshare has all the cards",
    Mode.BESIDE_PLUGIN: "beside NVIDIA's device plugin, so shares use reserved cards",
    Mode.AWAITING_PLUGIN: "waiting for NVIDIA's device plugin, so no card takes shares yet",
}
_NO_AGENT = "NVIDIA's device plugin and no agent, so only whole-card pods use the cards"


def check_device_plugins(survey: Survey) -> Iterator[Finding]:
    served, labels = agent_nodes(survey), own_node_labels(survey)
    found = []
    for node in survey.nodes:
        name = node["metadata"]["name"]
        if name not in served:
            found += [(name, ok(_NO_AGENT))] if offered(node, names.NVIDIA_RESOURCE) else []
        elif conflict := faults.conflict_fault(node, []):
            found.append((name, failure(str(conflict), faults.fix_for(conflict, name, ""))))
        elif not platform_fault(survey, node):
            found.append((name, ok(_MODES[mode_of(node, labels)])))
    if "gpushare" in survey.settings.dialects:
        both = warning(
            "gpushare still runs, and cardshare takes the pods that are meant for it",
            "until every node has moved, take gpushare out of the value dialects",
        )
        found += [
            (node["metadata"]["name"], both) for node in survey.nodes if offered(node, gpushare.RESOURCE)
        ]
    yield from group_by_message(found) or [ok("no node has a GPU device plugin")]


def check_reservations(survey: Survey) -> Iterator[Finding]:
    """Check that reservations are admitted and run, if any agent runs beside the plugin."""
    if not any(map(has_plugin, agent_nodes(survey).values())):
        return
    if survey.reservation_trial is None:
        yield missing(survey, f"the PodTemplate {RESERVATION}")
    elif isinstance(survey.reservation_trial, ApiError):
        yield failure(
            f"a reservation is refused, so shares get no more cards: {survey.reservation_trial}",
            f"raise that quota, or exempt the namespace {survey.namespace} from that policy",
        )
    else:
        yield ok("a reservation is admitted (a dry run)")
    for pod in survey.pods_of("reservation"):
        if pod["status"].get("containerStatuses") and not is_ready(pod) and _is_stuck(pod):
            cause, fix = diagnose(survey, pod)
            yield warning(f"the pod {pod['metadata']['name']} does not run: {cause}", fix)
            break


def _is_stuck(pod: Json) -> bool:
    waiting = pod["status"]["containerStatuses"][0]["state"].get("waiting") or {}
    return waiting.get("reason") not in (None, "ContainerCreating")
