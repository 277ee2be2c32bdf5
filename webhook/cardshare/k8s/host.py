"""A node's resources, and how much of them a pod requests, counted as kube-scheduler counts them."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache, reduce
from itertools import chain
from operator import or_
from typing import NamedTuple

from cardshare.k8s.objects import Json, conditions_of, status_of
from cardshare.k8s.pods import lasting_containers
from cardshare.k8s.quantity import parse_quantity, whole_quantity

# A ResourceList as it is written, and the lists of one container, of which the largest amounts count.
_Written = tuple[tuple[str, object], ...]
_Candidates = tuple[_Written, ...]


class HostResources(NamedTuple):
    """CPU is in thousandths of a core and memory in bytes. A difference may be negative."""

    cpu_milli: int = 0
    memory_bytes: int = 0

    def plus(self, other: "HostResources") -> "HostResources":
        return HostResources(self.cpu_milli + other.cpu_milli, self.memory_bytes + other.memory_bytes)

    def minus(self, other: "HostResources") -> "HostResources":
        if other is NO_HOST_RESOURCES:
            return self
        return HostResources(self.cpu_milli - other.cpu_milli, self.memory_bytes - other.memory_bytes)

    def covers(self, wanted: "HostResources") -> bool:
        """Return whether a request fits. As in kube-scheduler, a request of zero always does."""
        return all(have >= want or not want for have, want in zip(self, wanted, strict=True))


NO_HOST_RESOURCES = HostResources()


class Amounts(NamedTuple):
    """CPU and memory, and every other resource by name. A `best_effort` pod names neither of the two."""

    host: HostResources
    other: tuple[tuple[str, int], ...]
    best_effort: bool = False


def amounts_in(resource_list: Json) -> Amounts:
    """Read a ResourceList, such as a node's allocatable."""
    return _amounts(_parsed(tuple(resource_list.items())))


def offered(node: Json, resource: str, side: str = "allocatable") -> int | None:
    """Return how much of an extended resource a node's status shows, or None if it shows no count."""
    return whole_quantity((status_of(node).get(side) or {}).get(resource))


def requests_of(pod: Json) -> Amounts:
    """Return a pod's effective requests."""
    spec = pod["spec"]
    running = _running(pod) if "status" in pod else {}
    apps = []
    for each in spec.get("containers") or ():
        apps.append(running.get(each["name"]) or (_requested(each),))
    if "initContainers" not in spec and "resources" not in spec and "overhead" not in spec:
        return _add_up(tuple(apps))
    inits = tuple(
        (running.get(each["name"]) or (_requested(each),), each.get("restartPolicy") == "Always")
        for each in spec.get("initContainers") or ()
    )
    of_pod = _written((spec.get("resources") or {}).get("requests"))
    return _add_up(tuple(apps), inits, of_pod, _requested(spec), _written(spec.get("overhead")))


def _running(pod: Json) -> dict[str, _Candidates]:
    """Return the running containers by name, each with the requests that an in-place resize may set apart.

    A container counts for the most of what its spec asks for, what the kubelet has allocated and what
    is in force. If the resize is infeasible, its spec does not count.
    """
    status, running = pod["status"] or {}, {}
    for section in ("containerStatuses", "initContainerStatuses"):
        for each in status.get(section) or ():
            if each.get("resources") is not None:
                running[each["name"]] = each
    if not running:
        return {}
    pending = (c.get("reason") for c in conditions_of(pod) if c.get("type") == "PodResizePending")
    infeasible = "Infeasible" in pending
    return {
        each["name"]: (
            () if infeasible else _requested(each),
            _written(state["resources"].get("requests")),
            _written(state.get("allocatedResources")),
        )
        for each in lasting_containers(pod["spec"])
        if (state := running.get(each["name"]))
    }


def _requested(container: Json) -> _Written:
    """A limit stands in for a missing request, as it will once the API server has made a template's pod."""
    if not (resources := container.get("resources")):
        return ()
    limits, requests = resources.get("limits") or {}, resources.get("requests")
    return tuple((limits | requests if requests else limits).items())


def _written(resource_list: Json | None) -> _Written:
    return tuple(resource_list.items()) if resource_list else ()


@lru_cache(maxsize=4096)
def _add_up(
    apps: tuple[_Candidates, ...],
    inits: tuple[tuple[_Candidates, bool], ...] = (),
    of_pod: _Written = (),
    named_by_pod: _Written = (),
    overhead: _Written = (),
) -> Amounts:
    """Sidecars run beside whatever starts after them. A request of the whole pod replaces its containers'.

    `named_by_pod` has the whole pod's limits too, which count only for its quality of service.
    """
    running, peak = Counter[str](), Counter[str]()
    for candidates, sidecar in inits:
        together = running + _largest(candidates)
        peak |= together
        running = together if sidecar else running
    total = sum(map(_largest, apps), running) | peak
    amounts = _amounts(Counter({**total, **_parsed(of_pod)}) + _parsed(overhead))
    named = dict(chain(named_by_pod, *chain(*apps, *(candidates for candidates, _ in inits))))
    return amounts._replace(best_effort="cpu" not in named and "memory" not in named)


def _largest(candidates: Iterable[_Written]) -> Counter[str]:
    return reduce(or_, map(_parsed, candidates))


def _parsed(written: _Written) -> Counter[str]:
    return Counter({name: _whole(str(text), 1000 if name == "cpu" else 1) for name, text in written})


@lru_cache(maxsize=4096)
def _whole(text: str, scale: int) -> int:
    return math.ceil((parse_quantity(text) or 0) * scale)


def _amounts(amounts: Counter[str]) -> Amounts:
    host = HostResources(amounts.pop("cpu", 0), amounts.pop("memory", 0))
    return Amounts(host if any(host) else NO_HOST_RESOURCES, tuple(sorted(amounts.items())))
