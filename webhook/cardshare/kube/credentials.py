"""Where the API server is and who we are, found as kubectl finds them and kept fresh."""

import asyncio
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from kubernetes.aio.client import Configuration
from kubernetes.aio.config import ConfigException
from kubernetes.aio.config.incluster_config import SERVICE_HOST_ENV_NAME, InClusterConfigLoader
from kubernetes.aio.config.kube_config import KubeConfigLoader, KubeConfigMerger

from cardshare.kube.errors import BadKubeconfig

REFRESH_SECONDS = 60.0
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# The library checks little, so a file of the wrong shape surfaces as any of these.
_LOAD_ERRORS = (
    ConfigException,
    OSError,
    yaml.YAMLError,
    ValueError,
    TypeError,
    KeyError,
    AttributeError,
)


class Credentials:
    """A kubeconfig or, where there is none, the pod's service account."""

    def __init__(
        self,
        kubeconfig: Path | None,
        context: str | None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.configuration = Configuration()
        self.namespace = "default"
        self._files = _kubeconfig_files(kubeconfig)
        self._context = context
        self._clock = clock
        self._loader: Any = None
        self._fresh_until = float("-inf")
        self._lock = asyncio.Lock()

    async def headers(self) -> dict[str, str]:
        """The headers that identify us. Token files are reread, and exec plugins rerun when due."""
        if self._clock() >= self._fresh_until:
            async with self._lock:
                if self._clock() >= self._fresh_until:
                    await self._load()
                    self._fresh_until = self._clock() + REFRESH_SECONDS
        token = self.configuration.api_key.get("BearerToken")
        return {"Authorization": token.strip()} if token else {}

    def forget(self) -> None:
        """Start afresh at the next call, because the API server refused what we hold."""
        self._loader = None
        self._fresh_until = float("-inf")

    async def _load(self) -> None:
        try:
            if self._files:
                await self._load_kubeconfig()
            else:
                self._load_service_account()
        except _LOAD_ERRORS as error:
            source = ", ".join(map(str, self._files)) or "the pod's service account"
            raise BadKubeconfig(f"cannot use {source} as a kubeconfig: {error}") from error

    async def _load_kubeconfig(self) -> None:
        loader = self._loader = self._loader or self._new_loader()
        await loader.load_and_set(self.configuration)
        self.namespace = loader.current_context["context"].get("namespace") or "default"

    def _new_loader(self) -> Any:
        merged = KubeConfigMerger(os.pathsep.join(map(str, self._files)))
        # For kubectl the first file that names a current context wins; for the library, the last.
        named = (config.get("current-context") for config in merged.config_files.values())
        context = self._context or next(filter(None, named), None)
        return KubeConfigLoader(merged.config, context, config_base_path=None)

    def _load_service_account(self) -> None:
        loader = InClusterConfigLoader(SERVICE_ACCOUNT / "token", str(SERVICE_ACCOUNT / "ca.crt"))
        loader.load_and_set(self.configuration)
        self.namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()


def _kubeconfig_files(given: Path | None) -> list[Path]:
    """The files that kubectl would read; none means that we run in a pod."""
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    names = [given] if given else [Path(name) for name in listed.split(os.pathsep) if name]
    found = [path for name in names if (path := name.expanduser()).exists()]
    if not found and (given or SERVICE_HOST_ENV_NAME not in os.environ):
        raise BadKubeconfig(
            f"there is no kubeconfig at {given or listed}; name one with --kubeconfig or KUBECONFIG"
        )
    return found
