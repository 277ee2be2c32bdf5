"""The kinds of object that cardshare reads or writes, and their paths in the Kubernetes API."""

from typing import NamedTuple
from urllib.parse import quote


class ApiResource(NamedTuple):
    """One row of `kubectl api-resources`."""

    api_version: str
    kind: str
    plural: str

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        """Return the path of a collection or of one object. Names are escaped, as a user may choose them."""
        root = "/apis" if "/" in self.api_version else "/api"
        scope = "" if namespace is None else f"/namespaces/{quote(namespace, safe='')}"
        leaf = "" if name is None else f"/{quote(name, safe='')}"
        return f"{root}/{self.api_version}{scope}/{self.plural}{leaf}"


_ADMISSION = "admissionregistration.k8s.io/v1"

CONFIG_MAPS = ApiResource("v1", "ConfigMap", "configmaps")
EVENTS = ApiResource("v1", "Event", "events")
LIMIT_RANGES = ApiResource("v1", "LimitRange", "limitranges")
NODES = ApiResource("v1", "Node", "nodes")
NAMESPACES = ApiResource("v1", "Namespace", "namespaces")
PODS = ApiResource("v1", "Pod", "pods")
POD_TEMPLATES = ApiResource("v1", "PodTemplate", "podtemplates")
RESOURCE_QUOTAS = ApiResource("v1", "ResourceQuota", "resourcequotas")
SECRETS = ApiResource("v1", "Secret", "secrets")
DEPLOYMENTS = ApiResource("apps/v1", "Deployment", "deployments")
DAEMON_SETS = ApiResource("apps/v1", "DaemonSet", "daemonsets")
JOBS = ApiResource("batch/v1", "Job", "jobs")
STATEFUL_SETS = ApiResource("apps/v1", "StatefulSet", "statefulsets")
DISRUPTION_BUDGETS = ApiResource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
PRIORITY_CLASSES = ApiResource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
RUNTIME_CLASSES = ApiResource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses")
LEASES = ApiResource("coordination.k8s.io/v1", "Lease", "leases")
INQUIRIES = ApiResource("cardshare.io/v1", "Inquiry", "inquiries")
SHARE_PODS = ApiResource("kubeshare.nthu/v1", "SharePod", "sharepods")
MUTATING_WEBHOOKS = ApiResource(_ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
VALIDATING_WEBHOOKS = ApiResource(
    _ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"
)
