"""Reads Pods and Nodes into their records."""

from dataclasses import replace
from functools import lru_cache
from sys import intern

from cardshare.books.allocation import Allocation, allocation_from, read_hold
from cardshare.books.cards import Card, InventoryError, decode_cards, read_tenures
from cardshare.books.faults import Fault, FaultKind
from cardshare.books.quotas import scopes_of
from cardshare.books.records import (
    DISPLACED,
    EMPTY,
    BaseFields,
    Extra,
    Node,
    OtherPod,
    Pod,
    Role,
    Spec,
    named,
)
from cardshare.books.reports import NO_REPORT, read_report
from cardshare.k8s.eligibility import NodeConstraints, node_selection
from cardshare.k8s.host import Amounts, amounts_in, requests_of
from cardshare.k8s.objects import (
    Json,
    annotations_of,
    condition_of,
    conditions_of,
    is_finished,
    is_ready,
    is_terminating,
    status_of,
)
from cardshare.k8s.pods import (
    controller_of,
    depends_on_other_nodes,
    host_ports,
    may_preempt,
    prefers_nodes,
    required_terms,
    volume_claims,
)
from cardshare.k8s.quantity import whole_quantity
from cardshare.share import names
from cardshare.share.live import booked_share, wanted_share
from cardshare.share.model import WHOLE_CARD, Share
from cardshare.share.names import INVENTORY, MEMORY_RESOURCE, NVIDIA_RESOURCE

_DEFAULT_SCHEDULER = "default-scheduler"
_HIGHEST_PRIORITY = (1 << 31) - 1
# Admission keeps the PriorityClasses with these prefixes for cardshare's own pods.
_RESERVATION_CLASSES, _PLACEHOLDER_CLASSES = "cardshare-reservation", "cardshare-placeholder"
_AGENT_LABELS = {"app.kubernetes.io/name": "cardshare", "app.kubernetes.io/component": "agent"}


def read_pod(pod: Json) -> Pod | None:
    """Return a share pod's record, or None for a pod that neither has room nor will ask for any."""
    share = booked_share(pod)
    if share is None or is_finished(pod):
        return None
    if pod["spec"].get("nodeName"):
        return _read_bound(pod, share)
    return None if is_terminating(pod) else read_waiting(pod, share)


def read_waiting(pod: Json, share: Share, *, whole: bool = False) -> Pod:
    """Return the record of a pod that has no node, and asks for this share."""
    metadata, spec, claims, requests = pod["metadata"], pod["spec"], volume_claims(pod), requests_of(pod)
    refusals = (c.get("message") or "" for c in conditions_of(pod) if c.get("reason") == "Unschedulable")
    return Pod(
        *_base(pod, requests),
        share,
        controller_of(metadata),
        scopes_of(spec, requests.best_effort),
        None,
        _displaced(pod),
        version=metadata.get("resourceVersion", ""),
        unschedulable=any(not whole or f"Insufficient {NVIDIA_RESOURCE}" in text for text in refusals),
        spec=Spec(
            may_preempt=may_preempt(spec),
            states_limit=names.GPU_MEM_LIMIT in annotations_of(pod),
            prefers_nodes=prefers_nodes(spec),
            plain=not (depends_on_other_nodes(spec) or (claims and not whole)),
            gates=tuple(str(gate["name"]) for gate in spec.get("schedulingGates") or ()),
            selection=node_selection(spec),
            claims=claims,
            containers=annotations_of(pod).get(names.CONTAINERS, ""),
        ),
        hold=None if whole else read_hold(pod),
        whole=whole,
        nominated=str(status_of(pod).get("nominatedNodeName") or "") if whole else "",
    )


def _read_bound(pod: Json, stated: Share) -> Pod:
    metadata, spec, requests = pod["metadata"], pod["spec"], requests_of(pod)
    annotations = metadata.get("annotations") or EMPTY
    listed, stored = annotations.get(names.CARDS, ""), annotations.get(names.ALLOCATION)
    resized = names.RESIZE in annotations
    allocation, share = allocation_from(spec["nodeName"], listed, stored, stated, resized)
    displaced = _displaced(pod) if DISPLACED in annotations else ()
    report = read_report(pod) if names.REPORT in annotations else NO_REPORT
    controller, scopes = controller_of(metadata), scopes_of(spec, requests.best_effort)
    record = Pod(*_base(pod, requests), share, controller, scopes, allocation, displaced, report)
    if not resized:
        return record
    record, wanted = replace(record, first_share=stated), wanted_share(pod)
    pending = condition_of(pod, names.RESIZE_PENDING)
    in_force = report.revision == allocation.revision and not any(c.is_shrinking for c in allocation.cards)
    if record.terminating or (wanted == share and in_force and not pending):
        return record
    return replace(
        record,
        wanted=None if wanted == share else wanted,
        version=metadata["resourceVersion"],
        resize_pending=(str(pending.get("reason")), str(pending.get("message"))) if pending else None,
        spec=Spec(may_preempt(spec), states_limit=names.GPU_MEM_LIMIT in annotations),
    )


def unreadable_pod(pod: Json) -> Pod | None:
    """Return a record that takes all of every card of the pod's node, or None if the pod has no node."""
    metadata, spec = pod["metadata"], pod.get("spec")
    node = spec.get("nodeName") if isinstance(spec, dict) else None
    if not node or not isinstance(node, str):
        return None
    base = named(metadata["uid"], str(metadata.get("namespace")), metadata["name"], _HIGHEST_PRIORITY)
    return Pod(*base, Share(0, fraction=WHOLE_CARD), allocation=Allocation(node, ()))


def read_other_pod(pod: Json, agents_namespace: str = "") -> OtherPod | Pod | None:
    """Return the record of a pod with no share: one that is on a node, or one that waits for whole cards."""
    spec = pod["spec"]
    if is_finished(pod) or booked_share(pod):
        return None
    requests, role = requests_of(pod), _role(pod, agents_namespace)
    gpus = dict(requests.other).get(NVIDIA_RESOURCE, 0)
    if spec.get("nodeName"):
        return OtherPod(*_base(pod, requests), intern(spec["nodeName"]), gpus, role)
    held_back = spec.get("schedulingGates") or is_terminating(pod)
    if not gpus or role or held_back or spec.get("schedulerName", _DEFAULT_SCHEDULER) != _DEFAULT_SCHEDULER:
        return None
    return read_waiting(pod, Share(0, fraction=WHOLE_CARD, count=gpus), whole=True)


def read_node(node: Json) -> Node | None:
    """Return a node's record, or None if it publishes no cards."""
    inventory = annotations_of(node).get(INVENTORY)
    if inventory is None:
        return None
    spec, allocatable = node.get("spec") or {}, status_of(node).get("allocatable") or {}
    try:
        cards = decode_cards(inventory)
        fault = _allocatable_fault(allocatable, cards)
    except InventoryError as error:
        cards, fault = (), Fault(FaultKind.OTHER, f"the annotation {INVENTORY} is damaged: {error}")
    host, extra, _ = amounts_in(allocatable)
    return Node(
        name=node["metadata"]["name"],
        cards=cards,
        constraints=NodeConstraints.of(node),
        host=host,
        fault=fault,
        cordoned=bool(spec.get("unschedulable")),
        last_resort=any(taint["effect"] == "PreferNoSchedule" for taint in spec.get("taints") or ()),
        ready=all(c["status"] == "True" for c in conditions_of(node) if c["type"] == "Ready"),
        tenures=read_tenures(node),
        extra=dict(extra),
    )


def _base(pod: Json, requests: Amounts) -> BaseFields:
    """Return the first fields of the pod's record."""
    metadata, spec = pod["metadata"], pod["spec"]
    labels = metadata.get("labels")
    return (
        metadata["uid"],
        intern(metadata["namespace"]),
        metadata["name"],
        intern(str(metadata.get("creationTimestamp") or "")),
        int(spec.get("priority") or 0),
        {intern(key): str(value) for key, value in labels.items()} if labels else EMPTY,
        requests.host,
        str(metadata.get("deletionTimestamp") or ""),
        required_terms(spec, "podAntiAffinity") if "affinity" in spec else (),
        host_ports(spec),
        _apart_from_cards(requests.other),
    )


@lru_cache(maxsize=1024)
def _apart_from_cards(requests: Extra) -> Extra:
    return tuple(pair for pair in requests if pair[0] not in (*names.RESOURCES, NVIDIA_RESOURCE))


def _displaced(pod: Json) -> tuple[str, ...]:
    text = annotations_of(pod).get(DISPLACED)
    return tuple(text.split(",")) if text else ()


def _role(pod: Json, agents_namespace: str) -> Role | None:
    """Anyone can give a pod the agent's labels, so they count only in cardshare's own namespace."""
    metadata, priority_class = pod["metadata"], pod["spec"].get("priorityClassName") or ""
    if priority_class.startswith((_RESERVATION_CLASSES, _PLACEHOLDER_CLASSES)):
        return Role.RESERVATION if priority_class.startswith(_RESERVATION_CLASSES) else Role.PLACEHOLDER
    labels = metadata.get("labels") or EMPTY
    is_agent = metadata["namespace"] == agents_namespace and _AGENT_LABELS.items() <= labels.items()
    return Role.UNREADY_AGENT if is_agent and not is_ready(pod) else None


def _allocatable_fault(allocatable: Json, cards: tuple[Card, ...]) -> Fault | None:
    """Notice a kubelet that registered anew: it zeroes our resources, and fails pods that ask for them."""
    memory_mib = whole_quantity(allocatable.get(MEMORY_RESOURCE))
    if memory_mib is not None and memory_mib < sum(card.memory_mib for card in cards if card.open):
        detail = f"the node's {MEMORY_RESOURCE} is less than its cards have; is the agent running?"
        return Fault(FaultKind.OTHER, detail)
    return None
