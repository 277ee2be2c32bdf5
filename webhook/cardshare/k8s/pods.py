"""What a pod's spec says about where it may run, apart from its resources, and who manages the pod."""

from sys import intern
from typing import NamedTuple

from cardshare.k8s.eligibility import REQUIRED
from cardshare.k8s.objects import Json
from cardshare.k8s.selectors import selects


class Controller(NamedTuple):
    """The owner that manages a pod."""

    kind: str
    name: str
    uid: str


def controller_of(metadata: Json) -> Controller | None:
    """Return the pod's controller. A kind of another API group keeps that group, as in `StatefulSet.x.io`."""
    for owner in metadata.get("ownerReferences") or ():
        if owner.get("controller"):
            group = owner["apiVersion"].rpartition("/")[0]
            kind = owner["kind"] if group in ("", "apps", "batch") else f"{owner['kind']}.{group}"
            return Controller(intern(kind), intern(owner.get("name", "")), intern(owner["uid"]))
    return None


def host_ports(spec: Json) -> tuple[tuple[str, str, int], ...]:
    """Return the protocol, address and number of each host port of the containers that keep running."""
    found = []
    for container in lasting_containers(spec):
        for port in container.get("ports") or ():
            if port.get("hostPort"):
                address = str(port.get("hostIP") or "0.0.0.0")
                found.append((str(port.get("protocol") or "TCP"), address, int(port["hostPort"])))
    return tuple(found)


def lasting_containers(spec: Json) -> list[Json]:
    """Return the sidecars and the app containers."""
    apps: list[Json] = spec.get("containers") or []
    inits = spec.get("initContainers")
    return [each for each in inits if each.get("restartPolicy") == "Always"] + apps if inits else apps


def required_terms(spec: Json, kind: str) -> tuple[Json, ...]:
    """Return the required terms of the pod's `podAffinity` or `podAntiAffinity`."""
    affinity = spec.get("affinity")
    terms = tuple((affinity.get(kind) or {}).get(REQUIRED) or ()) if affinity else ()
    # A malformed term raises here, at the boundary, and not while another pod is being planned for.
    for term in terms:
        hash((term.get("topologyKey"), *(term.get("namespaces") or ())))
        for key in ("labelSelector", "namespaceSelector"):
            selects(term.get(key), {})
    return terms


def prefers_nodes(spec: Json) -> bool:
    """Return whether the pod has preferences of its own for the scheduler to score nodes by."""
    affinities = (spec.get("affinity") or {}).values()
    soft = any(kind.get("preferredDuringSchedulingIgnoredDuringExecution") for kind in affinities)
    return soft or bool(spec.get("topologySpreadConstraints"))


def may_preempt(spec: Json) -> bool:
    """Return whether a pod's spec, or a PriorityClass, lets the pod evict others."""
    return spec.get("preemptionPolicy") != "Never"


def hard_spreads(spec: Json) -> list[Json]:
    """Return the topology spread constraints that can keep the pod off a node."""
    constraints = spec.get("topologySpreadConstraints") or ()
    return [each for each in constraints if each.get("whenUnsatisfiable") != "ScheduleAnyway"]


def depends_on_other_nodes(spec: Json) -> bool:
    """Return whether a pod affinity, a spread constraint or a resource claim may keep the pod off a node."""
    return bool(required_terms(spec, "podAffinity") or hard_spreads(spec) or spec.get("resourceClaims"))


def volume_claims(pod: Json) -> tuple[str, ...]:
    """Return the names of the pod's PersistentVolumeClaims, including those of its ephemeral volumes."""
    return tuple(
        f"{pod['metadata']['name']}-{volume['name']}"
        if "ephemeral" in volume
        else str(volume["persistentVolumeClaim"]["claimName"])
        for volume in pod["spec"].get("volumes") or ()
        if "ephemeral" in volume or "persistentVolumeClaim" in volume
    )
