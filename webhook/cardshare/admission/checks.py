"""The checks of a pod or template, each readable alone. Paths start at the pod."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from cardshare.admission import inject, queues, quotas
from cardshare.admission.kinds import OTHER, POD, SHARE_POD, STATEFUL_SET, ordinals_of, part_at, replicas_of
from cardshare.admission.notes import WARNING
from cardshare.admission.other_gpus import other_gpus, whole_cards
from cardshare.admission.preload import clean_path
from cardshare.k8s.objects import (
    ANNOTATIONS,
    Container,
    Json,
    Problem,
    containers_of,
    quote,
    resource_entries,
)
from cardshare.settings import Settings
from cardshare.share import names
from cardshare.share.amounts import format_memory_limit, format_percent, format_time
from cardshare.share.choices import MAX_LABEL_LENGTH
from cardshare.share.live import ordinal_of
from cardshare.share.model import WHOLE_CARD
from cardshare.share.registry import unsupported_keys
from cardshare.share.request import Request

_NUMBERS = re.compile("[0-9]{1,2}( ?, ?[0-9]{1,2})*")
_VELERO_HELPERS = ("restore-wait", "restic-wait")
_SEVERAL_CARDS = "a pod with several cards is unpaced, because holding back one card stalls the others"


@dataclass(slots=True)
class Subject:
    """A request, and the object that the user wrote it in."""

    request: Request
    owner: Json
    settings: Settings


def node_name(subject: Subject) -> Iterator[Problem]:
    node = subject.request.pod["spec"].get("nodeName")
    kind = subject.owner["kind"]
    if node and kind != SHARE_POD and not (kind == POD and names.CARDS in subject.request.reading.stated):
        fix = f"remove it, and write nodeSelector: {{kubernetes.io/hostname: {quote(node)}}}"
        yield Problem(
            ("spec", "nodeName"),
            f"{quote(node)} bypasses the scheduler that picks the card; {fix}",
            "node_name",
        )


def scheduler_name(subject: Subject) -> Iterator[Problem]:
    scheduler = subject.request.pod["spec"].get("schedulerName")
    if scheduler and scheduler not in (
        names.SCHEDULER,
        "default-scheduler",
        *subject.request.reading.schedulers,
    ):
        message = f'{quote(scheduler)} does not book cards; remove it, or write "{names.SCHEDULER}"'
        yield Problem(("spec", "schedulerName"), message, "scheduler_name")


def own_volumes(subject: Subject) -> Iterator[Problem]:
    for index, volume in enumerate(subject.request.pod["spec"].get("volumes") or ()):
        if (volume["name"] == names.VOLUME or _uses_our_driver(volume)) and volume != inject.VOLUME:
            reserved = f'the name "{names.VOLUME}" and the driver {names.CSI_DRIVER} are kept for the hook'
            yield Problem(
                ("spec", "volumes", index),
                f"{quote(volume['name'])}: {reserved}; rename or remove it",
                "volume",
            )


def group_against_itself(subject: Subject) -> Iterator[Problem]:
    request = subject.request
    if tag := request.share.anti_affinity:
        message = (
            f"{quote(tag)} keeps pods apart and shared_device keeps them together; remove one of the two"
        )
        yield Problem(request.reading.path_of(names.ANTI_AFFINITY), message, "group")


def ordinal(subject: Subject) -> Iterator[Problem]:
    share = subject.request.share
    # An operator may well run its template as a StatefulSet.
    if not share.group or names.ORDINAL not in share.group or subject.owner["kind"] == OTHER:
        return
    path = subject.request.reading.path_of(names.SHARED_DEVICE)
    last = _last_ordinal(subject.owner)
    if last is None:
        plain = share.group.replace(names.ORDINAL, "").strip("-_.") or "group"
        fix = f'use a StatefulSet, or write "{plain}"'
        yield Problem(
            path,
            f"{quote(share.group)} has {names.ORDINAL}, which only a StatefulSet's pods have; {fix}",
            "group",
        )
    elif (excess := len(share.group.replace(names.ORDINAL, last)) - MAX_LABEL_LENGTH) > 0:
        yield Problem(
            path, f"{quote(share.group)} is too long for ordinal {last}; shorten it by {excess}", "group"
        )


def group_size(subject: Subject) -> Iterator[Problem]:
    """Refuse a StatefulSet whose replicas form one group, and together ask for more than a card."""
    share, reading = subject.request.share, subject.request.reading
    if subject.owner["kind"] != STATEFUL_SET or names.ORDINAL in str(share.group):
        return
    replicas = replicas_of(subject.owner)
    too_much = {
        names.GPU_REQUEST: (
            share.request,
            format_time,
            f"is {format_time(replicas * share.request)} cards, and a group has one",
        ),
        names.GPU_MEM: (share.fraction, format_percent, "is more than the card that they share"),
    }
    for key, (amount, show, total) in too_much.items():
        if replicas * amount > WHOLE_CARD:
            each = f'"{show(amount)}" for each of {replicas} replicas in {quote(share.group)}'
            fix = f'write "{show(WHOLE_CARD // replicas)}" or less'
            yield Problem(reading.path_of(key), f"{each} {total}; {fix}", "group")


def several_cards(subject: Subject) -> Iterator[Problem]:
    request = subject.request
    count = request.share.count
    if count == 1:
        return
    named = len({entry.lower() for entry in request.share.uuids if not entry.startswith("!")})
    if 0 < named < count:
        message = (
            f"names {named} of the {count} cards that gpu_count asks for; "
            f'name {count} cards of one node, or write {names.GPU_COUNT}: "{named}"'
        )
        yield Problem(request.reading.path_of(names.GPU_UUID), message, "gpu_uuid")
    for statement in request.reading.stated.get(names.PACING, ()):
        if statement.text == "hook":
            yield Problem(statement.path, f'"hook" cannot be kept: {_SEVERAL_CARDS}; remove it', "pacing")


def time_without_pacing(subject: Subject) -> Iterator[Problem]:
    """Refuse a request or limit that the pod's own keys switch off. The setting only earns a warning."""
    request = subject.request
    share = request.share
    for key, asks in ((names.GPU_REQUEST, share.request), (names.GPU_LIMIT, share.limit < WHOLE_CARD)):
        if not asks:
            continue
        name, statement = key.removeprefix(names.PREFIX), request.reading.stated[key][0]
        if share.count > 1:
            cause = f"{_SEVERAL_CARDS}; remove it, or remove gpu_count"
        elif subject.settings.pacing == "hook":
            cause = 'pacing "none" leaves time to the driver; remove one of the two'
        else:
            request.reading.warnings.append(
                f"{name} {quote(statement.text)} is not enforced, as this cluster's setting pacing is none"
            )
            continue
        yield Problem(statement.path, f"{quote(statement.written)} cannot be enforced: {cause}", name)


def loan_in_a_queue(subject: Subject) -> Iterator[Problem]:
    """Kueue charges only the guarantee, while a card keeps the headroom free as well."""
    request, owner = subject.request, subject.owner
    above = (owner, part_at(owner, ("spec", "jobTemplate")) if owner["kind"] == "CronJob" else {})
    if queues.is_queued(*above) or queues.is_charged(request.pod):
        fix = f'remove it, and write {names.GPU_MEM}: "{format_memory_limit(request.share)}"'
        message = f"cannot be used in a Kueue queue, which would not charge for borrowed memory; {fix}"
        yield Problem(request.reading.path_of(names.GPU_MEM_LIMIT), message, "queue")


def output_keys(subject: Subject) -> Iterator[Problem]:
    """Refuse the keys that the scheduler writes. A copy of a placed pod has them, and simply loses them."""
    request = subject.request
    for key in names.OUTPUT_KEYS:
        for statement in request.reading.stated.get(key, ()):
            is_pod = subject.owner["kind"] == POD
            if count := _meant_count(statement.text):
                fix = f'to ask for a number of cards write {names.GPU_COUNT}: "{count}"'
            elif is_pod and inject.VOLUME in (request.pod["spec"].get("volumes") or ()):
                continue
            else:
                fix = f"{names.GPU_UUID} chooses a card, and shared_device keeps pods on one"
            reason = WARNING if is_pod and not count else "output_key"
            yield Problem(statement.path, f"is written by cardshare; remove it ({fix})", reason)


def _meant_count(text: str) -> int | None:
    """Return the number of cards that "2", or a list of indices such as "0,1", stands for."""
    if not _NUMBERS.fullmatch(text):
        return None
    return text.count(",") + 1 if "," in text else int(text) or 1


Check = Callable[[Subject], Iterable[Problem]]

CHECKS: tuple[Check, ...] = (node_name, scheduler_name, own_volumes, output_keys)
# These are run only on a share that has a group, or that is unpaced.
GROUP_CHECKS: tuple[Check, ...] = (group_against_itself, ordinal, group_size)
UNPACED_CHECKS: tuple[Check, ...] = (several_cards, time_without_pacing)


def pod_problems(pod: Json, request: Request | None, owner: Json, settings: Settings) -> Iterator[Problem]:
    """Yield what is wrong with a pod or template that has a sound shape, and stands in `owner`."""
    if request is None:
        yield from _problems_without_share(pod, containers_of(pod))
        return
    yield from request.reading.problems
    if request.extended:
        yield from whole_cards(request)
    yield from other_gpus(request, settings)
    yield from container_problems(request.containers, settings)
    request.reading.warnings += unsupported_keys(pod, request.extended, owner, settings)
    subject = Subject(request, owner, settings)
    share = request.share
    for check in CHECKS + (GROUP_CHECKS if share.group else ()) + (() if share.paced else UNPACED_CHECKS):
        yield from check(subject)
    if share.borrows:
        yield from loan_in_a_queue(subject)


def _problems_without_share(pod: Json, containers: list[Container]) -> Iterator[Problem]:
    """Refuse what is ours in a pod that asks for no share."""
    if inject.VOLUME in (pod["spec"].get("volumes") or ()) and any(
        inject.MOUNTS[0] in (container.body.get("volumeMounts") or ()) for container in containers
    ):
        message = (
            f"this is a copy of a share pod that has lost its {names.PREFIX} annotations; copy them too, "
            "which kubectl debug --copy-to does with --keep-annotations"
        )
        yield Problem(ANNOTATIONS, message, "copy")
        return
    fix = f'remove it, and write the annotation {names.GPU_MEM}, such as "2Gi"'
    entries = resource_entries(containers, *names.RESOURCES)
    defaulted = quotas.defaulted_resources(pod) if entries else ()
    for path in {(container.name, path[-1]): path for container, path, _ in reversed(entries)}.values():
        if path[-1] in defaulted:
            yield quotas.defaulted_problem(path)
        else:
            message = f"is set by cardshare, and alone it would give neither card nor cap; {fix}"
            yield Problem(path, message, "resource")
    for index, volume in enumerate(pod["spec"].get("volumes") or ()):
        if _uses_our_driver(volume):
            message = f"the driver {names.CSI_DRIVER} serves only share pods; {fix}"
            yield Problem(("spec", "volumes", index), message, "volume")


def container_problems(containers: list[Container], settings: Settings) -> Iterator[Problem]:
    """Refuse the mounts and privileges with which a container could get round the hook."""
    for container in containers:
        security = container.body.get("securityContext")
        if security and security.get("privileged") and container.name not in settings.allow_privileged:
            message = (
                f"container {quote(container.name)} is privileged, so it would see every card; "
                "drop the privilege, or have the container named in the setting allowPrivileged"
            )
            yield Problem((*container.path, "securityContext", "privileged"), message, "privileged")
        for index, mount in enumerate(container.body.get("volumeMounts") or ()):
            path = mount["mountPath"]
            covers = ("cardshare" in path or ".so.preload" in path) and _covers_the_hook(path)
            if (covers or mount["name"] == names.VOLUME) and mount not in inject.MOUNTS:
                fix = "remove the mount"
                if container.name in _VELERO_HELPERS:
                    fix = "back the pod up again, as cardshare now keeps its volume out of Velero's backups"
                message = (
                    f"mounting {quote(mount['name'])} at {quote(mount['mountPath'])} could replace the hook "
                    f"or its limits; {fix}"
                )
                yield Problem((*container.path, "volumeMounts", index), message, "mount")


def _uses_our_driver(volume: Json) -> bool:
    return "csi" in volume and part_at(volume, ("csi",)).get("driver") == names.CSI_DRIVER


def _covers_the_hook(mount_path: str) -> bool:
    path = clean_path(mount_path)
    ours = (names.MOUNT_PATH, names.NIX_PRELOAD_PATH)
    return path in ours or path.startswith(tuple(f"{each}/" for each in (*ours, names.PRELOAD_PATH)))


def _last_ordinal(owner: Json) -> str | None:
    """Return the longest value that `{ordinal}` will take, or None where it has none."""
    if owner["kind"] == STATEFUL_SET:
        ordinals = ordinals_of(owner)
        return str(ordinals[-1] if ordinals else ordinals.start)
    owners = part_at(owner, ("metadata",)).get("ownerReferences") or ()
    is_replica = owner["kind"] == POD and any(reference.get("kind") == STATEFUL_SET for reference in owners)
    number = ordinal_of(owner)
    return number if is_replica and number.isascii() and number.isdigit() else None
