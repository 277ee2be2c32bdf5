"""Draws docs/status.svg from what `cardshare status` prints in a sandbox: `python -m docs.draw_status`."""

import io
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from tests.cluster.harness import Cluster, private_sandbox
from tests.support.pods import pod, workload

# rich's own template, less the web font that it would fetch.
SVG = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg" xml:space="preserve">
<style>
.{unique_id}-matrix {{ font: {char_height}px "DejaVu Sans Mono", Menlo, Consolas, monospace; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""


def fill(cluster):
    """Two cards in use, a group with two replicas yet to start, and a pod that must wait."""
    cluster.add_node("2x15360Mi", "gpu-1")
    cluster.apply(pod("trainer", gpu_mem="10Gi", gpu_request="0.5", gpu_limit="0.6"))
    cluster.apply(pod("notebook", gpu_mem="2Gi", gpu_request="0.1"))
    cluster.wait_running("trainer", "notebook")
    desktop = pod("desktop", gpu_mem="3Gi", gpu_request="0.2", shared_device="desktop")
    cluster.apply(workload("StatefulSet", desktop, replicas=3, minReadySeconds=3600))
    cluster.wait_running("desktop-0")
    cluster.apply(pod("finetune", gpu_mem="8Gi"))
    cluster.wait_unschedulable("finetune")


def main():
    with private_sandbox() as sandbox:
        cluster = Cluster(sandbox)
        cluster.namespace, cluster.pods_path = "team-a", "/api/v1/namespaces/team-a/pods"
        with cluster:
            fill(cluster)
            cluster.env |= {"FORCE_COLOR": "1", "COLUMNS": "80", "TERM": "xterm-256color"}
            printed = cluster.cardshare("status").stdout
    console = Console(record=True, width=80, file=io.StringIO())
    console.print(Text("$ kubectl cardshare status"), Text.from_ansi(printed.rstrip()), sep="\n")
    svg = console.export_svg(title="", theme=MONOKAI, code_format=SVG, unique_id="s")
    Path(__file__).with_name("status.svg").write_text(svg)


if __name__ == "__main__":
    main()
