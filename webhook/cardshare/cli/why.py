"""`cardshare why`."""

from contextlib import suppress
from typing import Annotated, Literal, cast

import typer

from cardshare.books.readers import read_other_pod, read_pod
from cardshare.books.records import Pod
from cardshare.cli.options import ContextOption, KubeconfigOption, fail
from cardshare.cli.seeing import (
    KINDS,
    POD,
    NamespaceOption,
    Output,
    OutputOption,
    current_books,
    is_forbidden,
    look,
    show,
)
from cardshare.cli.why_text import draw_why
from cardshare.explain.reports import VERSION, HookState, MissingPod, PodAnswer, WorkloadAnswer
from cardshare.explain.status import pod_entry
from cardshare.explain.waiting import queue_cause
from cardshare.explain.why import explain_booked, explain_waiting
from cardshare.k8s.api import EVENTS, PODS
from cardshare.k8s.objects import Json, annotations_of, condition_of, is_finished, labels_of, quote, status_of
from cardshare.kube.client import ApiError, Kube
from cardshare.kube.inquiries import Unanswered, ask
from cardshare.share import names
from cardshare.share.live import booked_share

_OPERATORS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
}


def command(
    target: Annotated[str, typer.Argument(metavar="POD", help="Or a workload, such as sts/desktop.")],
    namespace: NamespaceOption = None,
    output: OutputOption = Output.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Explain why a pod waits and what would let it run, or where it runs and whether the hook is in force.

    For a StatefulSet, Deployment, DaemonSet or Job, it also says why pods are missing. It needs only the
    view role in the pod's namespace.

    Example: cardshare why trainer-0 -n team-a
    """
    word, _, name = target.rpartition("/")
    kinds = [kind for kind in KINDS if not word or kind.is_called(word)]
    if not kinds or not name.strip("."):
        known = ", ".join(kind.name.lower() for kind in KINDS)
        fail(f"cannot explain {quote(target)}; write NAME or KIND/NAME, where KIND is one of {known}")

    async def question(kube: Kube) -> Json:
        where = namespace or kube.namespace
        for kind in kinds:
            if obj := await kube.find(kind.resource.path(where, name)):
                return {
                    "version": VERSION,
                    **await (_pod(kube, obj) if kind is POD else _workload(kube, obj)),
                }
        what = kinds[0].name if word else "pod or workload"
        return fail(
            f"there is no {what} {quote(name)} in the namespace {quote(where)}; choose another with -n", 1
        )

    show(look(kubeconfig, context, question), output, draw_why)


async def _pod(kube: Kube, obj: Json) -> PodAnswer:
    metadata, phase = obj["metadata"], obj["status"].get("phase")
    about: PodAnswer = {
        "kind": POD.name,
        "namespace": metadata["namespace"],
        "name": metadata["name"],
        "phase": phase,
    }
    pod = read_pod(obj) or read_other_pod(obj)
    if not isinstance(pod, Pod):
        return {**about, "state": _unbooked_state(obj)}
    about["share"] = pod_entry(pod)
    try:
        explained = await _from_the_books(kube, obj, pod)
    except ApiError as error:
        if not is_forbidden(error):
            raise
        question = {"name": pod.name, "uid": pod.uid, "bound": pod.allocation is not None}
        explained = cast(PodAnswer, await ask(kube, pod.namespace, "why", question))
    # The webhook may have seen the pod bound since it was read here.
    if "node" in explained:
        stuck = await _last_warning(kube, obj) if phase == "Pending" else None
        return {**about, "state": "booked", "hook": _hook(obj), "warning": stuck, **explained}
    scheduler = (condition_of(obj, "PodScheduled") or {}).get("message")
    return {**about, "state": "waiting", "scheduler": scheduler, **explained}


async def _from_the_books(kube: Kube, obj: Json, pod: Pod) -> PodAnswer:
    """Explain the pod to a user who may read the whole cluster."""
    books = await current_books(kube)
    # This is the very version that we explain, in case it has changed since.
    (books.put_other_pod if pod.whole else books.put_pod)(obj)
    if pod.allocation:
        return explain_booked(books, pod, pod.allocation)
    return cast(PodAnswer, explain_waiting(books, pod))


def _unbooked_state(pod: Json) -> Literal["ended", "not_injected", "no_share"]:
    if booked_share(pod) or is_finished(pod):
        return "ended"
    asks = any(key.startswith((names.PREFIX, names.KUBESHARE_PREFIX)) for key in annotations_of(pod))
    return "not_injected" if asks else "no_share"


def _hook(pod: Json) -> HookState:
    condition = condition_of(pod, names.HOOK_LOADED)
    if condition is None:
        return "unknown"
    if condition["status"] == "True":
        return "in_force"
    return "not_loaded" if condition.get("reason") == "NotLoaded" else "not_used_yet"


async def _workload(kube: Kube, obj: Json) -> WorkloadAnswer:
    """Return why pods are missing, and the whole answer for one pod: the first that waits, if any does."""
    path, selector = PODS.path(obj["metadata"]["namespace"]), _selector(obj["spec"]["selector"])
    pods = [pod async for pod in kube.items(path, labelSelector=selector)]
    waiting = [pod for pod in pods if not pod["spec"].get("nodeName") and not is_finished(pod)]
    wanted = obj["spec"].get("replicas")
    example = next(iter(waiting or pods), None)
    refusal = await _refusal(kube, obj, short=_is_short(obj, len(pods)))
    return {
        "kind": obj["kind"],
        "namespace": obj["metadata"]["namespace"],
        "name": obj["metadata"]["name"],
        "replicas": wanted,
        "pods": [pod["metadata"]["name"] for pod in pods],
        "waiting": [pod["metadata"]["name"] for pod in waiting],
        "refusal": refusal,
        "missing": await _missing(kube, obj) if refusal and not obj["spec"].get("suspend") else None,
        "pod": await _pod(kube, example) if example else None,
    }


def _is_short(obj: Json, pods: int) -> bool:
    """Return whether the workload has fewer pods than it wants now."""
    spec, status = obj["spec"], status_of(obj)
    if obj["kind"] != "Job":
        return bool(pods < spec.get("replicas", status.get("desiredNumberScheduled") or 1))
    left = spec["completions"] - status.get("succeeded", 0) if "completions" in spec else spec["parallelism"]
    has_ended = condition_of(obj, "Complete") or condition_of(obj, "Failed")
    return not has_ended and status.get("active", 0) < min(spec["parallelism"], left)


async def _missing(kube: Kube, obj: Json) -> MissingPod | None:
    """Explain the pod that a quota keeps the controller from creating. That needs the webhook."""
    question = {"kind": obj["kind"], "name": obj["metadata"]["name"]}
    with suppress(Unanswered):
        return cast(MissingPod, await ask(kube, obj["metadata"]["namespace"], "missing", question)) or None
    return None


async def _refusal(kube: Kube, obj: Json, *, short: bool) -> str | None:
    """A Deployment has it in its status. The others have only events, which outlive their cause."""
    if obj["spec"].get("suspend"):
        queue = labels_of(obj).get(names.QUEUE_LABEL)
        return queue_cause(queue) if queue else "it is suspended, and books nothing until it is resumed"
    if failure := condition_of(obj, "ReplicaFailure"):
        return str(failure.get("message"))
    return await _last_warning(kube, obj) if short else None


async def _last_warning(kube: Kube, obj: Json) -> str | None:
    metadata = obj["metadata"]
    selector = f"involvedObject.uid={metadata['uid']},type=Warning"
    events = [e async for e in kube.items(EVENTS.path(metadata["namespace"]), fieldSelector=selector)]
    # The scheduler's events are about a time before the pod had a node.
    since_bound = (event for event in events if event.get("reason") != "FailedScheduling")
    last = max(since_bound, key=lambda e: e.get("lastTimestamp") or e.get("eventTime") or "", default={})
    return last.get("message")


def _selector(selector: Json) -> str:
    terms = [f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items()]
    for rule in selector.get("matchExpressions") or ():
        values = ",".join(rule.get("values") or ())
        terms.append(_OPERATORS[rule["operator"]].format(key=rule["key"], values=values))
    return ",".join(terms)
