"""Builds placeholders and reservations from the chart's PodTemplate."""

import copy
import hashlib
from collections.abc import Collection, Iterable

import orjson

from cardshare.books.records import Pod
from cardshare.deviceplugin.autoscalers import SAFE_TO_EVICT
from cardshare.deviceplugin.fleet import KIND_LABELS, Avoid
from cardshare.deviceplugin.orders import Order
from cardshare.deviceplugin.pods import PLACEHOLDER, RESERVATION
from cardshare.k8s.eligibility import REQUIRED, NodeConstraints, all_of, named_node, require_nodes
from cardshare.k8s.objects import Json
from cardshare.scheduling.needs import reservation_cost
from cardshare.scheduling.topology import HOSTNAME
from cardshare.settings import Settings
from cardshare.share.names import NVIDIA_RESOURCE

_PREFIX = "reservation.cardshare/"
FOR_SHARE = _PREFIX + "first-share"
"""The NAMESPACE/NAME of the share that the pod was made for."""
SHARE_UID = _PREFIX + "first-share-uid"
DIGEST = _PREFIX + "digest"
"""A placeholder is replaced when this would be different."""
WON_ON = _PREFIX + "node"
"""The node on which a reservation's placeholder had won the card."""

_GATE = _PREFIX + "hand-over"
_ANY_EVICTING_TAINT = {"operator": "Exists", "effect": "NoExecute"}
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def placeholder(
    template: Json, order: Order, avoid: Avoid, node: NodeConstraints | None, settings: Settings
) -> Json:
    """Return a pod that asks the default scheduler for an order's cards, on a node where its share could run.

    `node` is the order's. The pod queues with its share's priority, and never preempts.
    """
    share = order.pod
    pod = _for_share(_from_template(template, f"{PLACEHOLDER}-{_digest(share.uid)}"), share)
    spec = pod["spec"]
    spec |= {"priorityClassName": _class_name(_priority(share, settings)), "terminationGracePeriodSeconds": 0}
    cpu_milli, memory_bytes = share.host.plus(reservation_cost(settings, order.cards))
    requests = {"cpu": f"{cpu_milli}m", "memory": str(memory_bytes)}
    spec["containers"][0]["resources"] = {"requests": requests, "limits": {NVIDIA_RESOURCE: str(order.cards)}}

    require_nodes(spec, [all_of(_none_of(avoid.nodes), *(_labelled(*kind, "NotIn") for kind in avoid.kinds))])
    if node and (order.held or order.cards < share.share.count):
        require_nodes(spec, [_exactly(node)])
    pod["metadata"]["annotations"] |= {SHARE_UID: share.uid, DIGEST: _digest(spec)}
    if preferred := _own_affinity(share).get(_PREFERRED) or (node and _preferring(node)):
        _node_affinity(spec)[_PREFERRED] = preferred
    return pod


def priority_class(share: Pod, base: Json, settings: Settings) -> Json:
    """Return the class of a share's placeholder. The chart's `base` owns it, so an uninstall removes it.

    A pod's preemptionPolicy must be that of its class, so the share's own class will not do.
    """
    return {
        "metadata": {
            "name": _class_name(_priority(share, settings)),
            "ownerReferences": [_owner("scheduling.k8s.io/v1", "PriorityClass", base)],
        },
        "value": _priority(share, settings),
        "preemptionPolicy": "Never",
        "description": "For pods that wait for a card on behalf of a share of this priority.",
    }


def reservation_names(won: Json) -> list[str]:
    """Return the names of the reservations that take over a placeholder's cards."""
    count = int(won["spec"]["containers"][0]["resources"]["limits"][NVIDIA_RESOURCE])
    return [f"{RESERVATION}-{_digest([won['metadata']['uid'], index])}" for index in range(count)]


def reservation(template: Json, share: Pod, name: str, node: NodeConstraints) -> Json:
    """Return a pod that takes over one of the cards that the share's placeholder has won on `node`.

    For a share of one card it may run on any node of the same kind, so that an autoscaler can see it move.
    One label names the kind, because Karpenter knows a new node's instance type and not its product.
    """
    pod = _for_share(with_one_card(template, name), share)
    spec = pod["spec"]
    spec |= {"tolerations": staying(spec["tolerations"]), "schedulingGates": [{"name": _GATE}]}
    kinds = [_labelled(key, node.labels[key], "In") for key in KIND_LABELS if key in node.labels]
    require_nodes(spec, [kinds[0] if kinds and share.share.count == 1 else _exactly(node)])
    _node_affinity(spec)[_PREFERRED] = _preferring(node)
    pod["metadata"]["annotations"] |= {WON_ON: node.name, SAFE_TO_EVICT: "true"}
    return pod


def staying(tolerations: Iterable[Json]) -> list[Json]:
    """Return a reservation's tolerations. No taint ends it, so each share goes or stays by its own."""
    return [_ANY_EVICTING_TAINT, *(each for each in tolerations if each != _ANY_EVICTING_TAINT)]


def with_one_card(template: Json, name: str) -> Json:
    """Return the template's pod, asking for one card."""
    pod = _from_template(template, name)
    resources = pod["spec"]["containers"][0].setdefault("resources", {})
    resources["limits"] = {**resources.get("limits", {}), NVIDIA_RESOURCE: "1"}
    return pod


def _from_template(template: Json, name: str) -> Json:
    """Return the template's pod. It gets an owner, because a drain stops at a pod with no controller."""
    pod: Json = copy.deepcopy(template["template"])
    pod["metadata"] |= {"name": name, "ownerReferences": [_owner("v1", "PodTemplate", template)]}
    return pod


def _for_share(pod: Json, share: Pod) -> Json:
    """Name the share on the pod, and keep the pod to the nodes that the share selects."""
    spec = pod["spec"]
    pod["metadata"]["annotations"] = {FOR_SHARE: share.full_name}
    spec["nodeSelector"] = {**spec.get("nodeSelector", {}), **share.spec.selection.get("nodeSelector", {})}
    spec["tolerations"] = list(share.spec.selection.get("tolerations", ()))
    require_nodes(spec, _own_affinity(share).get(REQUIRED, {}).get("nodeSelectorTerms") or [])
    return pod


def _owner(version: str, kind: str, owner: Json) -> Json:
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"apiVersion": version, "kind": kind, "controller": True, **identity}


def _priority(share: Pod, settings: Settings) -> int:
    """A placeholder above the reservations would take the card that another one is handing over."""
    return min(share.priority, settings.reservation_priority)


def _class_name(priority: int) -> str:
    return f"{PLACEHOLDER}-{priority}" if priority else PLACEHOLDER


def _own_affinity(share: Pod) -> Json:
    affinity: Json = share.spec.selection.get("affinity", {}).get("nodeAffinity", {})
    return affinity


def _preferring(node: NodeConstraints) -> list[Json]:
    return [{"weight": 100, "preference": _exactly(node)}]


def _node_affinity(spec: Json) -> Json:
    affinity: Json = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    return affinity


def _labelled(key: str, value: str, operator: str) -> Json:
    return {"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]}


def _exactly(node: NodeConstraints) -> Json:
    hostname = node.labels.get(HOSTNAME)
    return _labelled(HOSTNAME, hostname, "In") if hostname else named_node(node.name)


def _none_of(nodes: Collection[NodeConstraints]) -> Json:
    """Return a term that excludes these nodes. A rule can list many values of a label, but only one name."""
    hostnames = [node.labels[HOSTNAME] for node in nodes if HOSTNAME in node.labels]
    by_label = {"matchExpressions": [{"key": HOSTNAME, "operator": "NotIn", "values": hostnames}]}
    by_name = [named_node(node.name, "NotIn") for node in nodes if HOSTNAME not in node.labels]
    return all_of(by_label if hostnames else {}, *by_name)


def _digest(value: object) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:12]
