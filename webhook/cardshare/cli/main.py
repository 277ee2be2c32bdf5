"""The `cardshare` command. Only the command that is asked for is imported, so `check` starts fast."""

import importlib
import sys
from importlib import metadata
from typing import Annotated

import typer

COMMANDS = {
    "check": "Give the webhook's verdict on manifests, with no cluster.",
    "status": "Show what is booked, held and free on each card.",
    "why": "Explain why a pod waits, or where it runs.",
    "doctor": "Check an installation, and name the fix for each fault.",
    "run": "Run one command under the hook on this host.",
    "demo": "Start a sandbox, apply the examples and show what happens.",
    "sandbox": "Run a throw-away control plane with simulated GPU nodes.",
    "serve": "Serve the admission webhook.",
    "extender": "Serve the scheduler extender.",
    "agent": "Run the node agent.",
}
# The extra that brings each optional import.
_EXTRAS = {"rattler": "sandbox", "grpc": "agent", "google": "agent", "pynvml": "agent"}


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"cardshare {metadata.version('cardshare')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Share NVIDIA GPUs between Kubernetes pods, with limits that hold.

    Example: cardshare check manifests/
    """


def _not_asked_for() -> None:
    """Stands for a command in the list that --help prints."""


def build_app(asked: str | None) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_root)
    for name, summary in COMMANDS.items():
        if name != asked:
            app.command(name, help=summary)(_not_asked_for)
            continue
        module = importlib.import_module(f"cardshare.cli.{name}")
        app.command(name, context_settings=getattr(module, "CONTEXT_SETTINGS", None))(module.command)
    return app


def main() -> None:
    asked = next((word for word in sys.argv[1:] if not word.startswith("-")), None)
    try:
        build_app(asked)(
            prog_name="kubectl cardshare" if sys.argv[0].endswith("kubectl-cardshare") else "cardshare"
        )
    except ModuleNotFoundError as missing:
        extra = _EXTRAS.get((missing.name or "").partition(".")[0])
        if extra is None:
            raise
        sys.exit(
            f"cardshare {asked} needs the extra '{extra}'; in the checkout, run: pip install '.[{extra}]'"
        )
