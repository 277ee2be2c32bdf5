"""`cardshare agent`: the node agent."""

from pathlib import Path
from typing import Annotated

import typer

from cardshare.agent.assembly import serve_agent
from cardshare.cli.options import ConfigOption, ContextOption, KubeconfigOption, fail, load_settings
from cardshare.k8s.objects import quote
from cardshare.kube.client import connect
from cardshare.runtime.server import run
from cardshare.share.names import ENABLED_LABEL


def command(
    node: Annotated[str, typer.Option(metavar="NAME", help="This machine's Node.", show_default=False)],
    kubelet_dir: Annotated[Path, typer.Option(metavar="DIR", help="The kubelet's --root-dir.")] = Path(
        "/var/lib/kubelet"
    ),
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="For probes and metrics.")] = 9464,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Empty for every address.")] = "127.0.0.1",
    namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where the reservations are, if not the current one.")
    ] = None,
    alone_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="A node without this label waits for NVIDIA's device plugin. May be repeated.",
        ),
    ] = None,
    config: ConfigOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Publish this node's cards, and hand each share pod its hook and limits.

    The chart runs it as a DaemonSet.

    Example: cardshare agent --node gpu-1 --kubelet-dir /var/lib/kubelet
    """
    settings = load_settings(config)
    if not (kubelet_dir / "plugins_registry").is_dir():
        fail(
            f"no kubelet uses {kubelet_dir}: it has no plugins_registry; "
            "give the kubelet's --root-dir as --kubelet-dir (in the chart, agent.kubeletDir)"
        )
    if bad := [label for label in alone_on or () if "=" not in label]:
        fail(f"--alone-on: {quote(bad[0])} is not KEY=VALUE; write, for example, {ENABLED_LABEL}=true")
    labels = dict(label.split("=", 1) for label in alone_on or ())

    async def serve() -> None:
        async with connect(kubeconfig, context) as kube:
            home = namespace or kube.namespace
            await serve_agent(
                kube, settings, node, kubelet_dir.absolute(), home, labels, (host or None, port)
            )

    run(serve())
