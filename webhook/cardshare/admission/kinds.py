"""The kinds of object that hold a pod, and where each keeps it."""

import unicodedata

from cardshare.k8s.objects import FieldPath, Json
from cardshare.settings import Settings

POD = "Pod"
SHARE_POD = "SharePod"
STATEFUL_SET = "StatefulSet"
# Stands for any kind that we do not know, whatever its name.
OTHER = ""

_TEMPLATE: FieldPath = ("spec", "template")
_POD_PATHS: dict[tuple[str, str], FieldPath] = {
    ("", POD): (),
    ("", "PodTemplate"): ("template",),
    ("", "ReplicationController"): _TEMPLATE,
    ("apps", "ReplicaSet"): _TEMPLATE,
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", STATEFUL_SET): _TEMPLATE,
    ("apps", "DaemonSet"): _TEMPLATE,
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
    ("kubeshare.nthu", SHARE_POD): (),
}


def group_of(obj: Json) -> str:
    """Return an object's API group, which is empty for the core kinds."""
    return str(obj.get("apiVersion")).rpartition("/")[0]


def pod_path(obj: Json, settings: Settings) -> FieldPath | None:
    """Return where a kind that we know keeps its pod or template, or None for any other kind."""
    kind = str(obj.get("kind"))
    if kind == SHARE_POD and "kubeshare" not in settings.dialects:
        return None
    return _POD_PATHS.get((group_of(obj), kind))


def meant_type(api_version: str, kind: str) -> tuple[str, str] | None:
    """Return the right apiVersion and kind for a slip such as `statefulset`, lest it pass as another kind."""
    group = api_version.rpartition("/")[0]
    letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", kind))).lower()
    for known in _POD_PATHS:
        # A group with a dot is somebody's own, and may have a Job of its own.
        if letters == known[1].lower() and (group, kind) != known and (group == known[0] or "." not in group):
            return f"{known[0]}/v1".removeprefix("/"), known[1]
    return None


def part_at(obj: Json, path: FieldPath) -> Json:
    """Return the mapping at a path of keys, or an empty one if it is absent."""
    for key in path:
        obj = obj.get(str(key)) or {}
    return obj


def paths_above(path: FieldPath) -> list[FieldPath]:
    """Return the paths of the objects that hold a template, each with metadata. A CronJob has two."""
    return [path[:length] for length in range(0, len(path), 2)]


def replicas_of(obj: Json) -> int:
    replicas: int | None = part_at(obj, ("spec",)).get("replicas")
    return 1 if replicas is None else replicas


def ordinals_of(obj: Json) -> range:
    """Return a number for each replica. Only a StatefulSet's may start above 0."""
    first = part_at(obj, ("spec", "ordinals")).get("start") or 0
    return range(first, first + replicas_of(obj))
