"""Reads everything that the checks look at, once, so that they need no I/O."""

import asyncio
from dataclasses import dataclass
from datetime import datetime

from cardshare.agent import dra
from cardshare.deviceplugin.manifests import with_one_card
from cardshare.deviceplugin.pods import RESERVATION
from cardshare.k8s import api
from cardshare.k8s.objects import Json, is_finished, is_terminating
from cardshare.k8s.times import utc_now
from cardshare.kube.client import ApiError, Kube
from cardshare.kube.installation import SETTINGS, DamagedSettings, namespace_of, settings_in
from cardshare.settings import Settings
from cardshare.share import names
from cardshare.tls.rotator import CONFIGURATION, CONFIGURATION_KINDS

_COMPONENT = "app.kubernetes.io/component"
_UNPLACED = f"status.phase=Pending,spec.nodeName=,spec.schedulerName!={names.SCHEDULER}"


class NotInstalled(Exception):
    """There is nothing to check, or it cannot be read. The text is fit to show to a user."""


@dataclass(frozen=True)
class Survey:
    """The cluster's objects. `workloads` are by component, and `trial` is the result of a share's dry run."""

    now: datetime
    namespace: str
    settings: Settings
    version: Json
    configurations: list[Json | None]
    trial: Json | ApiError
    workloads: dict[str, Json | None]
    own_pods: list[Json]
    share_pods: list[Json]
    unplaced_pods: list[Json]
    nodes: list[Json]
    lease: Json | None
    csi_driver: Json | None
    runtime_class: Json | None
    tls_secret: Json | None
    # ResourceQuotas and LimitRanges, or None if the user may not list them.
    quotas: list[Json] | None = None
    # A reservation as a dry run admitted it, or the refusal, or None if its PodTemplate is missing.
    reservation_trial: Json | ApiError | None = None
    # The nodes on which NVIDIA's DRA driver has ResourceSlices.
    dra_nodes: frozenset[str] = frozenset()
    # The namespaces that opt in to the time-slicing dialect.
    adopting: frozenset[str] = frozenset()

    def pods_of(self, component: str) -> list[Json]:
        """Return the component's pods that are neither Terminating nor finished."""
        return [
            pod
            for pod in self.own_pods
            if pod["metadata"]["labels"].get(_COMPONENT) == component
            and not is_terminating(pod)
            and not is_finished(pod)
        ]

    def kubectl(self, words: str) -> str:
        """Return a kubectl command for cardshare's namespace."""
        return f"kubectl -n {self.namespace} {words}"


async def take_survey(kube: Kube) -> Survey:
    configurations = [await kube.find(f"{kind}/{CONFIGURATION}") for kind in CONFIGURATION_KINDS]
    namespace = namespace_of(*configurations)
    settings = await _read_settings(kube, namespace)
    webhook, scheduler, agent, lease, csi_driver = await asyncio.gather(
        kube.find(api.DEPLOYMENTS.path(namespace, "cardshare-webhook")),
        kube.find(api.DEPLOYMENTS.path(namespace, "cardshare-scheduler")),
        kube.find(api.DAEMON_SETS.path(namespace, "cardshare-agent")),
        kube.find(api.LEASES.path(namespace, "cardshare-scheduler")),
        kube.find(f"/apis/storage.k8s.io/v1/csidrivers/{names.CSI_DRIVER}"),
    )
    now = utc_now()  # beside the Lease, which is judged by it
    runtime, secret = settings.runtime_class_name, _tls_secret_name(webhook)
    own_pods = kube.items(api.PODS.path(namespace), labelSelector="app.kubernetes.io/name=cardshare")
    adopting = kube.items(api.NAMESPACES.path(), labelSelector=f"{names.ADOPT_LABEL}=true")
    return Survey(
        now=now,
        namespace=namespace,
        settings=settings,
        version=await kube.get("/version"),
        configurations=configurations,
        trial=await _try_a_share(kube, namespace),
        workloads={"webhook": webhook, "scheduler": scheduler, "agent": agent},
        own_pods=[pod async for pod in own_pods],
        share_pods=await live_share_pods(kube),
        unplaced_pods=[pod async for pod in kube.items(api.PODS.path(), fieldSelector=_UNPLACED)],
        nodes=[node async for node in kube.items(api.NODES.path())],
        lease=lease,
        csi_driver=csi_driver,
        runtime_class=await kube.find(api.RUNTIME_CLASSES.path(name=runtime)) if runtime else None,
        tls_secret=await kube.find(api.SECRETS.path(namespace, secret)) if secret else None,
        quotas=await _quotas(kube),
        reservation_trial=await _try_a_reservation(kube, namespace),
        dra_nodes=await _dra_nodes(kube),
        adopting=frozenset([each["metadata"]["name"] async for each in adopting]),
    )


async def _dra_nodes(kube: Kube) -> frozenset[str]:
    if (resource := await dra.resource_slices(kube)) is None:
        return frozenset()
    slices = kube.items(resource.path(), fieldSelector=f"spec.driver={dra.DRIVER}")
    return frozenset([each["spec"].get("nodeName", "") async for each in slices])


async def _quotas(kube: Kube) -> list[Json] | None:
    try:
        return [
            {**obj, "apiVersion": kind.api_version, "kind": kind.kind}
            for kind in (api.RESOURCE_QUOTAS, api.LIMIT_RANGES)
            async for obj in kube.items(kind.path())
        ]
    except ApiError:
        return None


async def live_share_pods(kube: Kube) -> list[Json]:
    """Return every pod that still needs cardshare, whether to start or to finish deleting."""
    pods = kube.items(api.PODS.path(), fieldSelector=f"spec.schedulerName={names.SCHEDULER}")
    return [pod async for pod in pods if not is_finished(pod)]


def small_pod(containers: list[Json], annotations: Json | None = None, **spec: object) -> Json:
    """Return a pod that passes Pod Security `restricted`, and any quota that requires requests."""
    common = {
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "metadata": {"generateName": "cardshare-doctor-", "annotations": annotations or {}},
        "spec": {
            "containers": [common | container for container in containers],
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            **spec,
        },
    }


async def _read_settings(kube: Kube, namespace: str) -> Settings:
    try:
        settings = await settings_in(kube, namespace)
    except DamagedSettings as error:
        raise NotInstalled(
            f"the ConfigMap {SETTINGS} in {namespace} is damaged, or of another version; "
            "put it back with helm upgrade, or use the cardshare command of the installed version"
        ) from error
    if settings is None:
        raise NotInstalled(
            f"cardshare is not installed here: {namespace} has no ConfigMap {SETTINGS}; in the checkout, "
            f"run: helm upgrade --install cardshare manifests/chart -n {namespace} --create-namespace"
        )
    return settings


async def _try_a_share(kube: Kube, namespace: str) -> Json | ApiError:
    pod = small_pod([{"name": "trial", "image": "trial"}], {names.GPU_MEM: "1Gi"})
    return await _dry_run(kube, namespace, pod)


async def _try_a_reservation(kube: Kube, namespace: str) -> Json | ApiError | None:
    if (template := await kube.find(api.POD_TEMPLATES.path(namespace, RESERVATION))) is None:
        return None
    return await _dry_run(kube, namespace, with_one_card(template, f"{RESERVATION}-trial"))


async def _dry_run(kube: Kube, namespace: str, pod: Json) -> Json | ApiError:
    try:
        return await kube.create(api.PODS.path(namespace), pod, dryRun="All")
    except ApiError as error:
        return error


def _tls_secret_name(webhook: Json | None) -> str | None:
    volumes = webhook["spec"]["template"]["spec"].get("volumes", ()) if webhook else ()
    return next((volume["secret"]["secretName"] for volume in volumes if volume["name"] == "tls"), None)
