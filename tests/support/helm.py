"""Renders the chart with the real helm, and no cluster."""

import json
import subprocess

import yaml

from cardshare.sandbox.chart import NAMESPACE, RELEASE, manifests_dir
from cardshare.sandbox.tools import KUBERNETES_VERSION, kubernetes_tools

CHART = manifests_dir() / "chart"


def helm(*args, values=None):
    argv = [kubernetes_tools() / "helm", *args, "--values", "-"]
    return subprocess.run(argv, input=json.dumps(values or {}), capture_output=True, text=True)


def template(values=None, namespace=NAMESPACE, kubernetes=KUBERNETES_VERSION, hooks=False):
    flags = ["--namespace", namespace, "--kube-version", kubernetes, *([] if hooks else ["--no-hooks"])]
    return helm("template", RELEASE, CHART, *flags, values=values)


def render_text(values=None, **options):
    done = template(values, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def render(values=None, **options):
    """The chart's objects, by "Kind/name"."""
    objects = filter(None, yaml.load_all(render_text(values, **options), yaml.CSafeLoader))
    return {f"{obj['kind']}/{obj['metadata']['name']}": obj for obj in objects}
