"""Asks cardshare's webhook a question through the API server, which needs only the `view` role."""

import asyncio
import json
from collections.abc import Callable, Collection

from cardshare.k8s.api import INQUIRIES
from cardshare.k8s.objects import Json
from cardshare.kube.client import ApiError, Kube, KubeError
from cardshare.usage.answers import MOST_NODES, UsageAnswer

_AT_ONCE = 20


class Unanswered(KubeError):
    """The webhook gave no answer; the message says why."""


async def ask(kube: Kube, namespace: str, topic: str, question: Json) -> Json:
    """Send an Inquiry as a dry run, and return its answer."""
    inquiry = {
        "apiVersion": INQUIRIES.api_version,
        "kind": INQUIRIES.kind,
        "metadata": {"name": topic},
        "spec": {topic: question},
    }
    try:
        reply = await kube.create(INQUIRIES.path(namespace), inquiry, dryRun="All")
    except ApiError as error:
        raise Unanswered(f"cardshare's webhook gave no answer: {error}") from error
    if "answer" not in reply:  # Its entry fails open.
        raise Unanswered("cardshare's webhook gave no answer; try again, or run cardshare doctor")
    answer: Json = json.loads(reply["answer"])
    return answer


async def ask_usage(
    kube: Kube, namespace: str | None, nodes: Collection[str], progress: Callable[[int], object]
) -> UsageAnswer:
    """Collect the figures of a namespace's pods, or of all pods, and tell `progress` of each node done."""
    whole = UsageAnswer(pods={}, silentNodes={})
    turns = asyncio.Semaphore(_AT_ONCE)

    async def collect(batch: list[str]) -> None:
        question = {"nodes": batch, "allNamespaces": namespace is None}
        try:
            async with turns:
                # An Inquiry needs some namespace, and this one cannot be deleted.
                answer = await ask(kube, namespace or "default", "usage", question)
        except KubeError as error:
            answer = {"pods": {}, "silentNodes": dict.fromkeys(batch, str(error))}
        whole["pods"].update(answer["pods"])
        whole["silentNodes"].update(answer["silentNodes"])
        progress(len(batch))

    names = sorted(nodes)
    await asyncio.gather(*(collect(names[at : at + MOST_NODES]) for at in range(0, len(names), MOST_NODES)))
    return whole
