"""Finds cardshare in a cluster, for the commands that look at it from outside."""

import yaml
from pydantic import ValidationError

from cardshare.kube.client import ApiError, Kube
from cardshare.settings import Settings

SETTINGS = "cardshare-settings"
_CONFIGURATION = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/cardshare"


class DamagedSettings(Exception):
    """The ConfigMap is damaged, or of another version."""


async def installed_settings(kube: Kube) -> Settings | None:
    """The settings that the servers run with; None if they are absent, forbidden or of another version."""
    try:
        configuration = await kube.get(_CONFIGURATION)
        namespace = configuration["webhooks"][0]["clientConfig"]["service"]["namespace"]
        return await settings_in(kube, namespace)
    except (ApiError, KeyError, DamagedSettings):
        return None


async def settings_in(kube: Kube, namespace: str) -> Settings | None:
    """None if the namespace has no settings. Raises DamagedSettings."""
    found = await kube.find(f"/api/v1/namespaces/{namespace}/configmaps/{SETTINGS}")
    if found is None:
        return None
    try:
        return Settings.model_validate(yaml.safe_load(found["data"]["settings.yaml"]))
    except (KeyError, yaml.YAMLError, ValidationError) as error:
        raise DamagedSettings from error
