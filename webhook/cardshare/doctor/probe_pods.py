"""Makes the doctor's pods from the agent's image, runs them, and deletes them whatever happens."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from cardshare.doctor.survey import small_pod
from cardshare.k8s.api import EVENTS, PODS
from cardshare.k8s.eligibility import named_node, require_nodes
from cardshare.k8s.objects import Json, is_finished
from cardshare.kube.client import ApiError, Kube, KubeError
from cardshare.share import names


class NoAnswer(Exception):
    """A probe pod did not get as far as reporting."""


class ProbePods:
    """`agent` is the spec of the agent's pods. Each pod has `patience` seconds to do its part."""

    def __init__(self, kube: Kube, namespace: str, agent: Json, patience: float) -> None:
        self._kube = kube
        self._agent = agent
        self._patience = patience
        self._namespace = namespace

    def share_pod(self, command: list[str], containers: list[str], share: Json, node: str | None) -> Json:
        """Return a pod that the scheduler places, on `node` if one is given."""
        pod = self._pod(command, containers, share)
        if node:
            require_nodes(pod["spec"], [named_node(node)])
        return pod

    def plain_pod(self, command: list[str], node: str) -> Json:
        """Return a pod with no share that asks the runtime for all cards, as every CUDA image does."""
        pod = self._pod(command, ["plain"], {}, nodeName=node)
        pod["spec"]["containers"][0]["env"].append({"name": names.VISIBLE_DEVICES, "value": "all"})
        return pod

    def twin_of(self, share: Json, command: list[str]) -> Json:
        """Return a pod with no share and no hook, to which the runtime gives a running share's cards."""
        spec, annotations = share["spec"], share["metadata"]["annotations"]
        pod = self._pod(
            command,
            [annotations[names.CONTAINERS]],
            {key: value for key, value in annotations.items() if key.startswith(names.NRI_PREFIX)},
            nodeName=spec["nodeName"],
            runtimeClassName=spec.get("runtimeClassName"),
        )
        devices = {"name": names.VISIBLE_DEVICES, "value": annotations[names.DEVICES]}
        pod["spec"]["containers"][0]["env"].append(devices)
        return pod

    def _pod(self, command: list[str], containers: list[str], annotations: Json, **spec: object) -> Json:
        agent = self._agent["containers"][0]
        container = {
            "image": agent["image"],
            "imagePullPolicy": agent["imagePullPolicy"],
            "command": command,
            "env": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        return small_pod(
            [{"name": name, **container} for name in containers],
            annotations,
            imagePullSecrets=self._agent.get("imagePullSecrets"),
            tolerations=self._agent.get("tolerations"),
            # If the doctor is killed, the pod still frees its share. One pod may have to outlive another.
            activeDeadlineSeconds=2 * int(self._patience) + 1,
            terminationGracePeriodSeconds=1,
            **spec,
        )

    @asynccontextmanager
    async def run(self, pod: Json, until: Callable[[Json], bool] = is_finished) -> AsyncIterator[Json]:
        """Create the pod, give it once it meets the condition, and delete it when the block ends."""
        try:
            name = (await self._kube.create(PODS.path(self._namespace), pod))["metadata"]["name"]
        except ApiError as error:
            raise NoAnswer(f"the probe pod is refused: {error}") from error
        try:
            yield await self._wait(name, until)
        finally:
            with suppress(KubeError):
                await self._kube.delete(PODS.path(self._namespace, name))

    async def log(self, pod: Json) -> str:
        """Return what the pod's only container has printed."""
        try:
            return await self._kube.text(PODS.path(self._namespace, pod["metadata"]["name"]) + "/log")
        except ApiError as error:
            raise NoAnswer(f"the probe pod's log cannot be read: {error}") from error

    async def _wait(self, name: str, until: Callable[[Json], bool]) -> Json:
        try:
            async with asyncio.timeout(self._patience):
                while not until(pod := await self._kube.get(PODS.path(self._namespace, name))):
                    await asyncio.sleep(0.5)
        except TimeoutError:
            cause = await self._last_warning(name)
            raise NoAnswer(f"the probe pod has not run after {self._patience:g} s: {cause}") from None
        except ApiError as error:
            raise NoAnswer(f"the probe pod was lost: {error}") from error
        return pod

    async def _last_warning(self, name: str) -> str:
        about = f"involvedObject.name={name},type=Warning"
        events = (await self._kube.get(EVENTS.path(self._namespace), fieldSelector=about))["items"]
        return str(events[-1]["message"]) if events else "no event says why"
