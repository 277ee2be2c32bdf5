"""`cardshare serve`: the admission webhook, put together."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from cardshare.admission.review import MAX_BODY
from cardshare.cli.options import ConfigOption, ContextOption, KubeconfigOption, fail, load_settings
from cardshare.controllers.sharepods import SharePodController
from cardshare.kube.client import Kube, connect
from cardshare.runtime.logs import log_as_json
from cardshare.runtime.server import Server, run
from cardshare.settings import Settings
from cardshare.tls.certificates import CertificateError
from cardshare.tls.rotator import CertRotator
from cardshare.tls.serving import CertificateFiles, ServingCertificate
from cardshare.webhook.agents import Agents
from cardshare.webhook.explainer import Explainer
from cardshare.webhook.inquiries import add_inquiries
from cardshare.webhook.private import PRIVATE_PATHS, PrivatePaths
from cardshare.webhook.routes import add_private_routes, add_routes
from cardshare.webhook.view import LiveView

# How long the API servers may take to learn that a replica has left the Service.
DRAIN_SECONDS = 5


def command(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The HTTPS port.")] = 8443,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Empty for every address.")] = "127.0.0.1",
    tls_cert: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Serve this certificate, and reload it when it changes."),
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="The key of --tls-cert.")] = None,
    no_cluster: Annotated[bool, typer.Option("--no-cluster", help="Never contact an API server.")] = False,
    namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where cardshare is installed, if not the current one.")
    ] = None,
    config: ConfigOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Serve the admission webhook: POST /mutate and /validate, GET /healthz, /readyz and /metrics.

    Without --tls-cert it keeps its own CA in the cluster; with --no-cluster, it makes a throw-away one.

    Example: cardshare serve --port 8443 --no-cluster
    """
    settings = load_settings(config)
    if (tls_cert is None) != (tls_key is None):
        fail("--tls-cert and --tls-key go together; give both or neither")
    log_as_json()
    server = Server(max_body=MAX_BODY)
    serving = _first_certificate(server, tls_cert, tls_key)
    add_routes(server.app, settings)
    listen = partial(server.serve, host or None, port, tls=serving.context)

    async def in_cluster() -> None:
        async with connect(kubeconfig, context) as kube:
            if tls_cert is None:
                rotator = CertRotator(kube, namespace or kube.namespace, serving)
                server.background("certificates", rotator.run)
                server.ready_when("the CA to be in caBundle", lambda: rotator.trusted)
            _add_cluster_work(server, kube, settings, namespace or kube.namespace)
            await listen(drain_seconds=DRAIN_SECONDS)

    run(listen() if no_cluster else in_cluster())


def _first_certificate(server: Server, certificate: Path | None, key: Path | None) -> ServingCertificate:
    """Return the certificate in the files or else a throw-away one, for probes before there is a CA."""
    serving = ServingCertificate()
    if certificate is None or key is None:
        serving.present_throwaway()
        return serving
    files = CertificateFiles(certificate, key, serving)
    try:
        files.load()
    except CertificateError as error:
        fail(str(error))
    server.background("certificate files", files.follow)
    return serving


def _add_cluster_work(server: Server, kube: Kube, settings: Settings, namespace: str) -> None:
    server.require_tokens(kube)
    paths = server.app[PRIVATE_PATHS] = PrivatePaths(kube)
    server.background("private paths", paths.run)
    server.ready_when("the private paths to be written", lambda: paths.written)
    view = LiveView(kube, settings)
    add_private_routes(server.app, settings, view, kube)
    server.background("forecast", view.run)
    agents = Agents(kube, namespace)
    add_inquiries(server.app, {"usage": agents.usage, **Explainer(kube, view).answerers})
    server.background("agent watch", agents.pods.run)
    if "kubeshare" in settings.dialects:
        server.background("SharePods", SharePodController(kube).run)
