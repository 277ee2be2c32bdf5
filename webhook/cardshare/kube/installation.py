"""Finds cardshare in a cluster, for the commands that look at it from outside."""

import yaml
from pydantic import ValidationError

from cardshare.kube.client import ApiError, Kube
from cardshare.settings import Settings

_CONFIGURATION = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/cardshare"


async def installed_settings(kube: Kube) -> Settings | None:
    """The settings that the servers run with; None if they are absent, forbidden or of another version."""
    try:
        configuration = await kube.get(_CONFIGURATION)
        namespace = configuration["webhooks"][0]["clientConfig"]["service"]["namespace"]
        config_map = await kube.get(f"/api/v1/namespaces/{namespace}/configmaps/cardshare-settings")
        return Settings.model_validate(yaml.safe_load(config_map["data"]["settings.yaml"]))
    except (ApiError, KeyError, yaml.YAMLError, ValidationError):
        return None
