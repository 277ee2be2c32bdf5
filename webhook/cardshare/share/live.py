"""Reads the share of an object that is already in the cluster, and never raises on a bad value."""

from collections.abc import Sequence
from functools import lru_cache

from cardshare.k8s.objects import Json, annotations_of, containers_of
from cardshare.k8s.quantity import whole_quantity
from cardshare.settings import Settings
from cardshare.share import names
from cardshare.share.amounts import MAX_POD_CARDS, BadValue, parse_duration
from cardshare.share.choices import parse_count
from cardshare.share.fields import AMOUNTS, FIELDS, with_value
from cardshare.share.model import WHOLE_CARD, Share
from cardshare.share.reading import MAX_LIST, MAX_VALUE
from cardshare.share.request import read_request

_LONGEST_NAME = 253
# The fields that a pod's resources do not state.
_KEYS = tuple(key for key in FIELDS if key not in (names.GPU_MEM, names.GPU_REQUEST, names.GPU_COUNT))
_ANY_KEY = frozenset(_KEYS)


def booked_share(pod: Json) -> Share | None:
    """Return the share of an injected pod, or None for any other pod.

    Its memory and its request come from the pod's resources, which cannot change, so neither a changed
    setting nor a damaged annotation alters them. Nor does a resize: see `wanted_share`.
    """
    written = []
    for container in (pod.get("spec") or {}).get("containers") or ():
        limits = (container.get("resources") or {}).get("limits") or {}
        if names.MEMORY_RESOURCE in limits or names.FRACTION_RESOURCE in limits:
            memory, fraction = limits.get(names.MEMORY_RESOURCE, ""), limits.get(names.FRACTION_RESOURCE, "")
            written.append((str(memory), str(fraction), str(limits.get(names.COMPUTE_RESOURCE, ""))))
    if not written:
        return None
    annotations = annotations_of(pod)
    share = _share(_count(pod) if names.GPU_COUNT in annotations else 1, *written)
    if share is None or _ANY_KEY.isdisjoint(annotations):
        return share
    share = _with_values(share, *map(annotations.get, _KEYS))
    return share.for_ordinal(ordinal_of(pod)) if share.group else share


def wanted_share(pod: Json) -> Share | None:
    """Return what an injected pod asks for now. It has this only once its allocation says so."""
    share, note = booked_share(pod), annotations_of(pod).get(names.RESIZE)
    return _resized(share, note[:MAX_VALUE]) if share and note else share


def resize_note(share: Share) -> str:
    """Return the annotation in which admission records a change, with the amounts as they will be booked."""
    return ",".join(f"{key.removeprefix(names.PREFIX)}={show(share)}" for key, show in AMOUNTS.items())


@lru_cache(maxsize=1024)
def _resized(share: Share, note: str) -> Share:
    """Return the share with the amounts in a note. A damaged note changes nothing."""
    amounts = {
        names.PREFIX + name: text for name, _, text in (part.partition("=") for part in note.split(","))
    }
    wanted = share
    try:
        for key in AMOUNTS:
            wanted = with_value(wanted, key, amounts.get(key, ""))
    except BadValue:
        return share
    return wanted


def can_be_resized(pod: Json) -> bool:
    """Return whether the pod's hook follows its cap. The mount for Nix came with the first hook that does."""
    mounts = (mount for container in containers_of(pod) for mount in container.body.get("volumeMounts") or ())
    return any(mount.get("mountPath") == names.NIX_PRELOAD_PATH for mount in mounts)


def idle_seconds(pod: Json, namespace: Json | None) -> int:
    """Return the pod's `idle_after`, or else its Namespace's. 0 means never, as does a damaged value."""
    text = annotations_of(pod).get(names.IDLE_AFTER, annotations_of(namespace or {}).get(names.IDLE_AFTER))
    try:
        return parse_duration(text.strip()) if text else 0
    except BadValue:
        return 0


def device_annotations(uuids: Sequence[str], containers: str, settings: Settings) -> dict[str, str]:
    """Return the annotations that give a pod these cards. `containers` is the value of that key of ours."""
    devices = ",".join(map(settings.device_for, uuids))
    named = filter(None, map(str.strip, containers.split(","))) if settings.device_injection == "nri" else ()
    keys = (names.DEVICES, *(names.NRI_CONTAINER_PREFIX + name for name in named))
    return {names.CARDS: ",".join(uuids), **dict.fromkeys(keys, devices)}


@lru_cache(maxsize=1024)
def _share(count: int, *written: tuple[str, str, str]) -> Share | None:
    """Return the share that the containers' memory, fraction and time add up to. Replicas get one object."""
    memory_mib, fraction, request = (
        sum(whole_quantity(text) or 0 for text in texts) for texts in zip(*written, strict=True)
    )
    if not memory_mib and not fraction:
        return None
    fraction = 0 if memory_mib else min(-(-fraction // count), WHOLE_CARD)
    return Share(-(-memory_mib // count), request, count=count, fraction=fraction, paced=count == 1)


@lru_cache(maxsize=1024)
def _with_values(share: Share, *values: str | None) -> Share:
    """Return the share with these values of `_KEYS`."""
    for key, text in zip(_KEYS, values, strict=True):
        if text is not None:
            try:
                share = FIELDS[key].read(share, text.strip()[:MAX_LIST])
            except BadValue:
                share = FIELDS[key].salvage(share, text.strip())
    return share


def _count(pod: Json) -> int:
    """Return the number of the pod's cards. If the annotation is damaged, count the cards that it has."""
    try:
        return parse_count(annotations_of(pod)[names.GPU_COUNT].strip())
    except BadValue:
        return min(len(booked_cards(pod)), MAX_POD_CARDS) or 1


def booked_cards(pod: Json) -> tuple[str, ...]:
    """Return the UUIDs that the extender gave the pod; none until it is bound."""
    return listed_cards(annotations_of(pod).get(names.CARDS, ""))


def listed_cards(text: str) -> tuple[str, ...]:
    """Return the UUIDs in a value of the cards annotation."""
    return tuple(filter(None, map(str.strip, text.split(","))))


def ordinal_of(pod: Json) -> str:
    """Return a StatefulSet pod's ordinal. It is taken from the name because the label can be edited."""
    name: str = (pod.get("metadata") or {}).get("name") or ""
    return name[-_LONGEST_NAME:].rpartition("-")[2]


def template_share(template: Json, settings: Settings) -> Share | None:
    """Return what each pod of a workload will ask for, or None if it asks for nothing or would be refused.

    Only a namespace that opted in admits a group together with `nvidia.com/gpu`, so that counts as slices.
    """
    request = read_request(template, settings, adopt=True)
    return request.share if request and not request.reading.problems else None
