"""Shorthand for asking admission about an object."""

import copy
import json

import jsonpatch

from cardshare.admission.verdict import judge
from cardshare.settings import Settings

SLICING = {
    "dialects": ["kubeshare", "gpushare", "timeslicing"],
    "timeSlicing": {"replicas": 12, "gpuMem": "1280Mi"},
}


def verdict_on(obj, *, adopt=False, **settings):
    return judge(obj, Settings.model_validate(settings), adopt=adopt)


def faults(obj, **options):
    return [str(problem) for problem in verdict_on(obj, **options).problems]


def only_fault(obj, **options):
    (fault,) = faults(obj, **options)
    return fault


def patched(obj, patch):
    return jsonpatch.apply_patch(copy.deepcopy(obj), json.loads(json.dumps(patch)))


def admitted(obj, **options):
    verdict = verdict_on(obj, **options)
    assert not verdict.problems
    return patched(obj, verdict.patch)


def env_of(container):
    """Variables by name; each name must stand once."""
    entries = container.get("env") or []
    by_name = {entry["name"]: entry.get("value", entry.get("valueFrom")) for entry in entries}
    assert len(by_name) == len(entries)
    return by_name


def review(obj, *, old=None, **request):
    operation = "UPDATE" if old else "CREATE"
    return {
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "request": {"uid": "uid-1", "operation": operation, "object": obj, "oldObject": old, **request},
    }
