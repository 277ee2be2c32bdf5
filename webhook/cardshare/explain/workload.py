"""An object under review, as the forecast sees it: the pods that it would make, and those that it has."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from cardshare.admission import kinds
from cardshare.books.books import Books
from cardshare.books.groups import GroupPlan, read_plan
from cardshare.books.readers import read_waiting
from cardshare.books.records import Pod
from cardshare.explain.quotas import existing
from cardshare.k8s.objects import Json, annotations_of, labels_of, status_of
from cardshare.k8s.pods import Controller, may_preempt
from cardshare.k8s.selectors import selects
from cardshare.share.model import Share
from cardshare.share.sharepods import pod_spec_for


class Priority(NamedTuple):
    """What a PriorityClass gives a pod."""

    value: int = 0
    may_preempt: bool = True


@dataclass(frozen=True)
class Workload:
    """A Pod counts as a workload of one. `pods` are those of its pods that are booked."""

    obj: Json
    namespace: str
    share: Share
    template: Json
    priority: Priority
    plan: GroupPlan | None
    pods: tuple[Pod, ...]

    @classmethod
    def of(
        cls, books: Books, obj: Json, share: Share, namespace: str, classes: dict[str, Priority]
    ) -> "Workload":
        """Read an object. `classes` has the PriorityClasses by name, and the default one under ""."""
        if obj["kind"] == kinds.SHARE_POD:
            template = {**obj, "spec": pod_spec_for(obj)}
        else:
            template = kinds.part_at(obj, kinds.pod_path(obj, books.settings) or ())
        spec = template.get("spec") or {}
        priority = classes.get(spec.get("priorityClassName") or "", Priority())
        if spec.get("priority") is not None:
            priority = Priority(spec["priority"], may_preempt(spec))
        plan = None
        if obj["kind"] == kinds.STATEFUL_SET:
            metadata = {"uid": "", "name": "", **obj["metadata"], "namespace": namespace}
            plan = read_plan({**obj, "metadata": metadata}, books.settings)
        exists = "resourceVersion" in obj["metadata"]
        pods = tuple(pod for pod in books.pods_in(namespace) if _owns(obj, pod)) if exists else ()
        return cls(obj, namespace, share, template, priority, plan, pods)

    @property
    def kind(self) -> str:
        return str(self.obj["kind"])

    @property
    def spec(self) -> Json:
        return self.template.get("spec") or {}

    @property
    def ordinals(self) -> range:
        """Return one number for each pod that the object runs at a time."""
        if self.kind not in ("Job", "CronJob"):
            return kinds.ordinals_of(self.obj)
        spec = kinds.part_at(
            self.obj, ("spec", "jobTemplate", "spec") if self.kind == "CronJob" else ("spec",)
        )
        parallelism, completions = spec.get("parallelism", 1), spec.get("completions")
        return range(parallelism if completions is None else min(parallelism, completions))

    def new_pod(self, ordinal: int) -> Pod:
        """Return the record of a pod that the object would make."""
        # Only a StatefulSet's pods may have a name that a group's plan counts.
        joint = "-" if self.kind == kinds.STATEFUL_SET else "/"
        name = f"{self.obj['metadata'].get('name') or ''}{joint}{ordinal}"
        return replace(self._first_pod, uid=f"new {name}", name=name, share=self.share.for_ordinal(ordinal))

    def missing_pod(self, books: Books) -> Pod:
        """Return the record of the next pod that the object's controller tries to create."""
        names = {pod.name for pod in existing(books, self.namespace)}
        new = (self.new_pod(ordinal) for ordinal in islice(self.ordinals, len(names) + 1))
        pod = next((pod for pod in new if pod.name not in names), self.new_pod(self.ordinals.start))
        status, youngest = status_of(self.obj), max(self.pods, key=lambda p: p.age, default=None)
        if self.kind == "Deployment" and status.get("updatedReplicas", 0) < status.get("replicas", 0):
            return replace(
                pod, controller=Controller("ReplicaSet", f"{self.obj['metadata']['name']}-next", "")
            )
        return replace(pod, controller=youngest.controller if youngest else None)

    @cached_property
    def _first_pod(self) -> Pod:
        """A template's other resources may be a dialect's, which admission takes away, so none is counted."""
        spec = {**self.spec, "priority": self.priority.value}
        metadata = {"uid": "", "name": "", "namespace": self.namespace, "labels": labels_of(self.template)}
        metadata["annotations"] = annotations_of(self.template)
        pod = read_waiting({"metadata": metadata, "spec": spec}, self.share)
        return replace(pod, extra=()).with_spec(may_preempt=self.priority.may_preempt, gates=())


def _owns(obj: Json, pod: Pod) -> bool:
    kind, name, controller = obj["kind"], obj["metadata"].get("name") or "", pod.controller
    if kind in (kinds.POD, kinds.SHARE_POD):
        return pod.name == name
    if controller is None:
        return False
    if kind == "Deployment":
        return controller.kind == "ReplicaSet" and selects(obj["spec"].get("selector"), pod.labels)
    if kind == "CronJob":
        return controller.kind == "Job" and bool(re.fullmatch(f"{re.escape(name)}-[0-9]+", controller.name))
    return (controller.kind, controller.name) == (kind, name)
