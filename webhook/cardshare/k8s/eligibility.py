"""Which nodes a pod may use at all. The stock scheduler decides that; this repeats its commonest rules.

Without it, a forecast or an explanation would offer cards that the pod's selector or a taint rules out.
"""

from typing import NamedTuple

from cardshare.k8s.objects import Json, quote
from cardshare.k8s.selectors import meets

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_RULES = ("matchExpressions", "matchFields")
_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
# Admission gives every share pod this toleration, so a template that lacks it is not barred.
_INJECTED = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
_TAINT_WORDS = {
    _CORDON["key"]: "is cordoned",
    "node.kubernetes.io/not-ready": "is not ready",
    "node.kubernetes.io/unreachable": "is not ready",
}


class NodeConstraints(NamedTuple):
    """What selectors and tolerations see of a node."""

    name: str
    labels: dict[str, str]
    taints: list[Json]

    @classmethod
    def of(cls, node: Json) -> "NodeConstraints":
        metadata, spec = node["metadata"], node.get("spec") or {}
        taints = ([_CORDON] if spec.get("unschedulable") else []) + (spec.get("taints") or [])
        barring = [t for t in taints if t["effect"] != "PreferNoSchedule" and not _tolerates(_INJECTED, t)]
        return cls(metadata["name"], metadata.get("labels") or {}, barring)

    def unselected(self, spec: Json) -> str | None:
        """Return why a pod with this spec does not select the node, to complete "the node ..."."""
        for key, value in (spec.get("nodeSelector") or {}).items():
            if self.labels.get(key) != value:
                return f"lacks the label {quote(f'{key}={value}')} of the pod's nodeSelector"
        affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
        required = affinity.get(REQUIRED)
        if required and not any(map(self._matches, required.get("nodeSelectorTerms") or ())):
            return "does not match the pod's node affinity"
        return None

    def barred(self, spec: Json) -> str | None:
        """Return why a pod with this spec may not use the node, in the same form, or None if it may."""
        return (self.unselected(spec) if spec else None) or self.untolerated(spec)

    def untolerated(self, spec: Json) -> str | None:
        for taint in self.taints:
            if not any(_tolerates(toleration, taint) for toleration in spec.get("tolerations") or ()):
                return _TAINT_WORDS.get(taint["key"]) or f"has the untolerated taint {quote(taint['key'])}"
        return None

    def _matches(self, term: Json) -> bool:
        sources = {"matchExpressions": self.labels, "matchFields": {"metadata.name": self.name}}
        met = [meets(rule, values) for key, values in sources.items() for rule in term.get(key) or ()]
        return bool(met) and all(met)


def node_selection(spec: Json) -> Json:
    """Return the part of a pod's spec that `NodeConstraints` reads, and its claims on other devices."""
    selection = {key: spec[key] for key in ("nodeSelector", "tolerations", "resourceClaims") if spec.get(key)}
    if affinity := (spec.get("affinity") or {}).get("nodeAffinity"):
        selection["affinity"] = {"nodeAffinity": affinity}
    return selection


def named_node(name: str, operator: str = "In") -> Json:
    """Return a node selector term for the Node of this name, whose hostname label may differ."""
    return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]}]}


def all_of(*terms: Json) -> Json:
    """Return a node selector term that matches the nodes that all of these do."""
    rules = {key: [rule for term in terms for rule in term.get(key) or ()] for key in _RULES}
    return {key: found for key, found in rules.items() if found}


def require_nodes(spec: Json, alternatives: list[Json]) -> None:
    """Narrow a pod's nodes to those that also match one of these terms."""
    if any(alternatives):
        parent = spec
        for key in ("affinity", "nodeAffinity", REQUIRED):
            parent[key] = parent.get(key) or {}
            parent = parent[key]
        terms = parent.get("nodeSelectorTerms") or [{}]
        parent["nodeSelectorTerms"] = [all_of(old, new) for old in terms for new in alternatives if new]


def _tolerates(toleration: Json, taint: Json) -> bool:
    if any(toleration.get(field) not in (None, "", taint.get(field)) for field in ("key", "effect")):
        return False
    return toleration.get("operator") == "Exists" or bool(
        toleration.get("value", "") == taint.get("value", "")
    )
