"""Kubernetes objects as plain JSON, places in them, and what is wrong there."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

Json = dict[str, Any]
FieldPath = tuple[str | int, ...]

ANNOTATIONS: FieldPath = ("metadata", "annotations")
_MAPS = ("annotations", "labels", "limits", "requests")
_BUILT_IN = frozenset(["cpu", "memory", "ephemeral-storage"])
_MAX_QUOTED = 80
_MAX_NAMED = 5


class Problem(NamedTuple):
    """One reason to refuse an object. `reason` is our word, never the user's, so it can label a metric."""

    path: FieldPath
    message: str
    reason: str = "other"

    @property
    def field(self) -> str:
        return field_name(self.path)

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.path else self.message


@dataclass(slots=True)
class Container:
    """A container of a pod, and where it stands."""

    name: str
    body: Json
    section: str
    position: int

    @property
    def path(self) -> FieldPath:
        return ("spec", self.section, self.position)

    @property
    def is_app(self) -> bool:
        return self.section == "containers"


ResourceEntry = tuple[Container, FieldPath, object]


def containers_of(pod: Json, sections: tuple[str, ...] = ("initContainers", "containers")) -> list[Container]:
    spec = pod.get("spec") or {}
    return [
        Container(body["name"], body, section, position)
        for section in sections
        for position, body in enumerate(spec.get(section) or ())
    ]


def with_extended_resources(containers: list[Container]) -> list[Container]:
    """Return the containers that have a limit or request of more than Kubernetes' own resources. Few have."""
    found = []
    for container in containers:
        if (resources := container.body.get("resources")) and not (
            _BUILT_IN.issuperset(resources.get("limits") or ())
            and _BUILT_IN.issuperset(resources.get("requests") or ())
        ):
            found.append(container)
    return found


def annotations_of(obj: Json) -> dict[str, str]:
    return (obj.get("metadata") or {}).get("annotations") or {}


def labels_of(obj: Json) -> Json:
    """Return an object's labels. In a file, their values may be of any type."""
    labels = (obj.get("metadata") or {}).get("labels")
    return labels if isinstance(labels, dict) else {}


def status_of(obj: Json) -> Json:
    return obj.get("status") or {}


def conditions_of(obj: Json) -> list[Json]:
    return status_of(obj).get("conditions") or []


def condition_of(obj: Json, kind: str) -> Json | None:
    return next((each for each in conditions_of(obj) if each.get("type") == kind), None)


def is_ready(obj: Json) -> bool:
    return (condition_of(obj, "Ready") or {}).get("status") == "True"


def full_name(obj: Json) -> str:
    return f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"


def is_terminating(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def is_finished(pod: Json) -> bool:
    """Return whether the pod has ended for good, and so gives back its share."""
    return (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")


def resource_entries(containers: list[Container], *names: str) -> list[ResourceEntry]:
    """List each limit and request of the named resources, with its place and value. Limits come first."""
    found: list[ResourceEntry] = []
    for container in containers:
        if resources := container.body.get("resources"):
            for side in ("limits", "requests"):
                amounts = resources.get(side) or {}
                for name in names:
                    if name in amounts:
                        found.append((container, (*container.path, "resources", side, name), amounts[name]))
    return found


def quote(value: object) -> str:
    """Make a user's text safe for a message: quoted, on one line, in ASCII and of bounded length."""
    text = str(value)
    return json.dumps(text if len(text) <= _MAX_QUOTED else text[:_MAX_QUOTED] + "...")


def some_names(names: Iterable[str], separator: str = " ") -> str:
    """Return the first few names in order, and the number of the rest."""
    listed = sorted(names)
    more = len(listed) - _MAX_NAMED
    return separator.join(listed[:_MAX_NAMED]) + (f" and {more} more" if more > 0 else "")


def field_name(path: FieldPath) -> str:
    """A path as Kubernetes writes it: `spec.containers[0].resources.limits[nvidia.com/gpu]`."""
    text = ""
    for before, step in zip(("", *path), path, strict=False):
        name = quote(step)[1:-1]
        text += f"[{name}]" if isinstance(step, int) or before in _MAPS or "/" in name else f".{name}"
    return text.removeprefix(".")
