"""`cardshare top`."""

import shlex
from functools import partial
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from cardshare.books.readers import read_pod
from cardshare.books.records import Pod
from cardshare.cli.options import ContextOption, KubeconfigOption, fail
from cardshare.cli.seeing import POD, NamespaceOption, Output, OutputOption, look, show
from cardshare.cli.top_text import draw_top
from cardshare.k8s.api import PODS
from cardshare.k8s.objects import Json, quote
from cardshare.kube.client import Kube
from cardshare.kube.inquiries import ask_usage
from cardshare.kube.reader import Reader
from cardshare.share.names import SCHEDULER
from cardshare.usage.answers import Report
from cardshare.usage.report import report

_BOOKED = f"spec.schedulerName={SCHEDULER},spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


def command(
    name: Annotated[str | None, typer.Argument(metavar="[POD]", help="Only this pod.")] = None,
    namespace: NamespaceOption = None,
    everywhere: Annotated[bool, typer.Option("--all-namespaces", "-A", help="As for kubectl.")] = False,
    selector: Annotated[
        str | None, typer.Option("--selector", "-l", metavar="LABELS", help="As for kubectl.")
    ] = None,
    output: OutputOption = Output.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Show what each pod and namespace uses of what it has booked, and what a pod should ask for instead.

    The most wasteful come first. It needs only the view role, and no Prometheus.

    Example: cardshare top --all-namespaces
    """
    if name and POD.is_called(name.rpartition("/")[0]):
        name = name.rpartition("/")[2]
    elif name and "/" in name:
        fail(f"{quote(name)} is not a pod; choose a workload's pods with -l")
    if name and everywhere:
        fail("a pod's name needs its namespace; give -n in place of -A")

    async def question(kube: Kube) -> tuple[Report, str | None]:
        where = None if everywhere else namespace or kube.namespace
        return await _gather(kube, where, name, selector), where

    answer, where = look(kubeconfig, context, question, "give -n with a namespace that you may view")
    if name and not answer["pods"]:
        fail(f"no pod {quote(name)} has a card in the namespace {quote(where or '')}; see cardshare why", 1)
    _aim_commands(answer, {"--kubeconfig": kubeconfig, "--context": context})
    show(dict(answer), output, partial(draw_top, namespace=where))


def _aim_commands(answer: Report, flags: dict[str, object]) -> None:
    """A command must reach the cluster that was looked at, where another may have a pod of the same name."""
    given = "".join(f" {flag}={shlex.quote(str(value))}" for flag, value in flags.items() if value)
    for advice in (advice for pod in answer["pods"] for advice in pod["advice"]):
        advice["command"] = advice["command"] and advice["command"] + given


async def _gather(kube: Kube, namespace: str | None, name: str | None, selector: str | None) -> Report:
    pods: list[Pod] = []
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        listing = progress.add_task("Listing pods", total=None)

        def take(obj: Json) -> None:
            if (pod := read_pod(obj)) and name in (None, pod.name):
                pods.append(pod)
                progress.advance(listing)

        await Reader(kube).load(PODS, take, namespace, fieldSelector=_BOOKED, labelSelector=selector)
        progress.update(listing, total=len(pods))
        nodes = {pod.node for pod in pods if pod.node}
        asking = progress.add_task("Asking nodes", total=len(nodes))
        usage = await ask_usage(kube, namespace, nodes, partial(progress.advance, asking))
    return report(pods, usage["pods"], usage["silentNodes"])
