"""What, beside a share, may give a pod another GPU or point it at one."""

from collections.abc import Iterator

from cardshare.admission.notes import WARNING
from cardshare.admission.patch import name_of
from cardshare.k8s.objects import ANNOTATIONS, Json, Problem, annotations_of, quote, resource_entries
from cardshare.settings import Settings
from cardshare.share import names
from cardshare.share.reading import counts_of
from cardshare.share.request import Request

_MIG = "nvidia.com/mig-"
_WHOLE = "takes whole cards beside the share, and cardshare would not count them; keep one"
_SLICE = "takes a MIG slice beside the share; keep one of the two"
_CDI = "cdi.k8s.io"
_LONGEST_NRI_NAME = 63 - len(names.NRI_CONTAINER_PREFIX.partition("/")[2])
_CUDA_DEVICES = "CUDA_VISIBLE_DEVICES"
_UNACCOUNTED = "cardshare has not accounted for"


def whole_cards(request: Request) -> Iterator[Problem]:
    """Refuse each whole card and MIG slice that the pod asks for beside its share."""
    for container in request.extended:
        resources = container.body["resources"]
        asked = {**(resources.get("limits") or {}), **(resources.get("requests") or {})}
        theirs = [name for name in asked if name.startswith(_MIG) or name in names.NVIDIA_RESOURCES]
        for count in counts_of(resource_entries([container], *theirs)):
            if count.path not in request.reading.replaced:
                message = _WHOLE if count.path[-1] in names.NVIDIA_RESOURCES else _SLICE
                yield Problem(count.path, f"{quote(count.written)} {message}", "whole_cards")


def other_gpus(request: Request, settings: Settings) -> Iterator[Problem]:
    """Warn of a claim, a CDI annotation or a variable that may name another GPU."""
    for container in request.containers:
        env = container.body.get("env") or ()
        if container.name in request.gpu_containers and _CUDA_DEVICES in map(name_of, env):
            for index, variable in enumerate(env):
                if variable["name"] == _CUDA_DEVICES and (risk := _selection(variable, request.share.count)):
                    yield Problem((*container.path, "env", index), risk, WARNING)
    if request.pod["spec"].get("resourceClaims"):
        message = (
            f"a claim for a GPU would give the pod a card that {_UNACCOUNTED}; if this is one, remove it"
        )
        yield Problem(("spec", "resourceClaims"), message, WARNING)
    yield from _cdi_problems(request, uses_nri=settings.device_injection == "nri")


def _cdi_problems(request: Request, *, uses_nri: bool) -> Iterator[Problem]:
    """Under NRI the Binding gives each container its card in an annotation, so no user may write one."""
    annotations = annotations_of(request.pod)
    for key, value in annotations.items() if _CDI in "".join(annotations) else ():
        if key.startswith(names.NRI_CONTAINER_PREFIX) and names.CARDS in request.reading.stated:
            continue  # A copy of a placed pod simply loses these.
        certain = uses_nri and key.partition("/")[0] == names.NRI_DOMAIN
        if certain or (key.startswith((_CDI, names.NRI_DOMAIN)) and "nvidia.com/gpu=" in (value or "")):
            message = f"{quote(value)} may give the pod a card that {_UNACCOUNTED}; remove it"
            yield Problem((*ANNOTATIONS, key), message, "whole_cards" if certain else WARNING)
    for container in request.containers if uses_nri else ():
        if container.name in request.gpu_containers and len(container.name) > _LONGEST_NRI_NAME:
            message = (
                f"{quote(container.name)} does not fit in the key of the annotation that gives it its card; "
                f"shorten it to {_LONGEST_NRI_NAME} characters"
            )
            yield Problem((*container.path, "name"), message, "containers")


def _selection(variable: Json, count: int) -> str | None:
    """Return what is wrong with a value of CUDA_VISIBLE_DEVICES, or None if it names the pod's own cards."""
    value = variable.get("value")
    text = "" if value is None else str(value)
    own = {*map(str, range(count)), f"$({names.CARDS_VARIABLE})"}
    if all(part.strip() in own for part in text.split(",", count)):
        return None
    numbers = "card is number 0" if count == 1 else f"cards are numbers 0 to {count - 1}"
    shown = "from valueFrom" if variable.get("valueFrom") else quote(text)
    return (
        f"{_CUDA_DEVICES} {shown} may hide the share from CUDA, as the pod's own {numbers}; "
        f"remove it, and to choose a card write {names.GPU_UUID} or {names.GPU_MODEL}"
    )
