"""Writes a share's resources into a template, because Kueue charges a workload for what stands there."""

from collections.abc import Iterable, Iterator
from typing import Any

from cardshare.admission import inject
from cardshare.admission.notes import WARNING
from cardshare.admission.patch import Patch, pointer
from cardshare.k8s.objects import FieldPath, Json, Problem, annotations_of, labels_of, quote, resource_entries
from cardshare.k8s.quantity import whole_quantity
from cardshare.settings import Settings
from cardshare.share import names
from cardshare.share.names import QUEUE_LABEL
from cardshare.share.request import Request, read_request

# The keys that cardshare wrote into a template in place of another system's resources.
RESTATED = "queue.cardshare/restated"


def is_queued(*objects: Json) -> bool:
    """Return whether one of these objects names a Kueue queue."""
    return any(isinstance(obj.get("metadata"), dict) and labels_of(obj).get(QUEUE_LABEL) for obj in objects)


def is_charged(pod: Json) -> bool:
    """Return whether a queue charges for a pod, or did when the pod was made."""
    return names.QUEUED in annotations_of(pod) or not names.QUEUED_LABELS.isdisjoint(labels_of(pod))


def charge(request: Request, at: FieldPath) -> list[Json]:
    """Return the operations that give the template at this path exactly the resources of its pods."""
    patch = Patch()
    if request.reading.replaced:
        _restate(patch, request)
    inject.book(patch, request)
    return [{**operation, "path": pointer(at) + operation["path"]} for operation in patch]


def discharge(obj: Json, left_over: Iterable[FieldPath]) -> list[Json]:
    """Return the operations that take these limits or requests, and their twins, out of an object."""
    patch = Patch()
    for *above, _, name in left_over:
        resources: Any = obj
        for step in above:
            resources = resources[step]
        for side in ("limits", "requests"):
            if name in (resources.get(side) or ()):
                patch.drop(pointer((*above, side, name)))
    return patch


def read_template(template: Json, settings: Settings, *, adopt: bool) -> Request | None:
    """Return a template's request. Another system's resources, applied again, outdate their restatement."""
    if RESTATED in annotations_of(template):
        request = read_request(_without_restated(template), settings, adopt=adopt)
        if request and request.reading.replaced:
            return request
    return read_request(template, settings, adopt=adopt)


def _without_restated(template: Json) -> Json:
    """Return the template without the keys that an earlier version of it was restated as."""
    annotations = annotations_of(template)
    stale = {names.PREFIX + name for name in (annotations[RESTATED] or "").split(",", 32)}
    kept = {key: value for key, value in annotations.items() if key not in stale}
    return {**template, "metadata": {**template["metadata"], "annotations": kept}}


def _restate(patch: Patch, request: Request) -> None:
    """Keep all that another system's resources said, as they go: Kueue would charge for those too."""
    template, present = request.pod, annotations_of(request.pod)
    missing = {key: text for key, text in request.annotations().items() if key not in present}
    patch.annotate(
        template, {**missing, RESTATED: ",".join(key.removeprefix(names.PREFIX) for key in missing)}
    )
    if template["spec"].get("schedulerName") in request.reading.schedulers:
        patch.put("/spec/schedulerName", names.SCHEDULER)
    for container in request.containers:
        if theirs := request.reading.env.get(container.name):
            variables = [{"name": name, "value": value} for name, value in theirs.items()]
            patch.settle(container.body, pointer(container.path), "env", theirs.keys(), variables)


def wrong_amounts(request: Request) -> Iterator[Problem]:
    """Warn of our resources in a template where they differ from what its pods will have."""
    amounts = inject.resources_for(request.share)
    seen = set()
    for container, path, value in resource_entries(request.containers, *names.RESOURCES):
        right = amounts.get(str(path[-1]), "0")
        if str(whole_quantity(value)) != right and (container.name, path[-1]) not in seen:
            seen.add((container.name, path[-1]))
            message = (
                f"{quote(value)} is not the share: each pod gets {right}, and whatever reads this template, "
                "such as a queue, would count the wrong amount; remove it"
            )
            yield Problem(path, message, WARNING)
