"""What a test needs to use the sandbox as a user would: kubectl, a namespace, nodes and patience."""

import contextlib
import json
import os
import secrets
import subprocess
import tempfile
import time
from pathlib import Path

from cardshare.kube.client import ApiError
from cardshare.sandbox.chart import NAMESPACE as SYSTEM_NAMESPACE
from cardshare.sandbox.cluster import SYSTEM_NODE, Sandbox
from cardshare.sandbox.hardware import has_plugin, parse_cards
from cardshare.share import names
from tests.support.forks import run_cardshare

# Where the workloads that a test may leave behind are deleted, owners first.
WORKLOADS = (
    ("/apis/batch/v1", "cronjobs"),
    ("/apis/batch/v1", "jobs"),
    ("/apis/apps/v1", "deployments"),
    ("/apis/apps/v1", "replicasets"),
    ("/apis/apps/v1", "daemonsets"),
    ("/apis/apps/v1", "statefulsets"),
)
COMMAND_SECONDS = 180


def wait_for(condition, what, timeout=90):
    """Return the first truthy value of `condition()`. `what` may be a function, called on failure."""
    began = time.monotonic()
    while not (value := condition()):
        if (waited := time.monotonic() - began) > timeout:
            raise AssertionError(f"waited {timeout} s for {what() if callable(what) else what}")
        # Each look takes processor time from what is awaited, so a long wait looks less often.
        time.sleep(min(max(waited / 5, 0.1), 0.5))
    return value


@contextlib.contextmanager
def private_sandbox(**options):
    """A sandbox for tests that would break the shared one. Takes `Sandbox`'s options."""
    with (
        tempfile.TemporaryDirectory(prefix="cardshare-") as folder,
        Sandbox(Path(folder), **options) as sandbox,
    ):
        yield sandbox


class Release:
    """The chart in a sandbox that tests share. An upgrade takes seconds, so none is undone until need be."""

    def __init__(self, sandbox, values=None):
        self.sandbox = sandbox
        self.usual_values = self._values = values or {}

    def ensure(self, values):
        if values != self._values:
            self.spoil()
            self.sandbox.upgrade(values)
            self._values = values

    def spoil(self):
        """Make the next test begin with an upgrade, whatever its values."""
        self._values = None


def is_running(pod):
    return (
        pod is not None and pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
    )


def _checked(done, check):
    assert not check or done.returncode == 0, f"{done.args[1:]} failed:\n{done.stdout}{done.stderr}"
    return done


class Cluster:
    """One test's view of a sandbox: a fresh namespace. Its pods and every GPU node go afterwards."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.api = sandbox.api
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.pods_path = f"/api/v1/namespaces/{self.namespace}/pods"
        self.env = {
            **os.environ,
            "KUBECONFIG": str(sandbox.kubeconfig),
            "KUBECACHEDIR": str(sandbox.folder.state / "kubectl-cache"),
        }
        self._node_count = 0

    def __enter__(self):
        self.api.create("/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        account = f"/api/v1/namespaces/{self.namespace}/serviceaccounts/default"
        wait_for(lambda: self.api.find(account), "the namespace's service account")
        return self

    def __exit__(self, *_):
        # A Terminating namespace takes no new pods, but its controller would need seconds for the rest.
        if self.api.find(f"/api/v1/namespaces/{self.namespace}"):
            self.api.delete(f"/api/v1/namespaces/{self.namespace}")
        for group, kind in WORKLOADS:
            self.api.delete(
                f"{group}/namespaces/{self.namespace}/{kind}", {"propagationPolicy": "Background"}
            )
        wait_for(self._pods_removed, "the test's pods to go")
        for node in self.api.get("/api/v1/nodes")["items"]:
            if (name := node["metadata"]["name"]) != SYSTEM_NODE:
                self._remove_node(name)

    def kubectl(self, *args, stdin=None, check=True):
        """Run the real kubectl in the namespace. `stdin` is text, an object, or a list of objects."""
        if isinstance(stdin, list):
            stdin = {"apiVersion": "v1", "kind": "List", "items": stdin}
        text = json.dumps(stdin) if isinstance(stdin, dict) else stdin
        return self._run([self.sandbox.folder.kubectl, "--namespace", self.namespace, *args], text, check)

    def cardshare(self, *args, check=True):
        """Run our own command against the sandbox. Give `-n` where the command takes it."""
        return _checked(run_cardshare(args, self.env, COMMAND_SECONDS), check)

    def apply(self, *objects, dry_run=False, check=True):
        """`kubectl apply`; the objects as the API server returned them are in `stdout`, as JSON."""
        flags = ["--dry-run=server"] if dry_run else []
        stdin = objects[0] if len(objects) == 1 else list(objects)
        return self.kubectl("apply", "-f", "-", "-o", "json", *flags, stdin=stdin, check=check)

    def get(self, kind, name=None):
        """`kubectl get`: one object, or with no name the list of them."""
        found = json.loads(self.kubectl("get", kind, *([name] if name else []), "-o", "json").stdout)
        return found if name else found["items"]

    def add_node(self, cards, name=None, labels=None, device_plugin=False):
        """Add a node with cards such as "2x8192Mi", "1x8Gi+1x16Gi" or "2x16Gi,plugin"."""
        self._node_count += 1
        name = name or f"{self.namespace}-gpu-{self._node_count}"
        device_plugin = device_plugin or has_plugin(cards)
        return self.sandbox.nodes.add(name, parse_cards(name, cards), labels, device_plugin=device_plugin)

    def fail_card(self, node, index, xid=79):
        """Have the node's simulated driver report an Xid, as the manual says."""
        self.kubectl("annotate", "node", node.name, f"simulated/xid={index}:{xid}")

    def pod(self, name):
        """The pod, or None."""
        return self.api.find(f"{self.pods_path}/{name}")

    def pods(self, selector=None):
        return self.api.get(self.pods_path, labelSelector=selector)["items"]

    def card_of(self, name):
        """The UUID of the pod's card, once it runs."""
        return self.wait_running(name)[0]["metadata"]["annotations"][names.CARDS]

    def events(self, name):
        """The events of the objects with this name."""
        path = f"/api/v1/namespaces/{self.namespace}/events"
        return self.api.get(path, fieldSelector=f"involvedObject.name={name}")["items"]

    def finish(self, name, phase="Succeeded"):
        """End a pod, as its kubelet would when the program exits."""
        self.api.patch(f"{self.pods_path}/{name}/status", {"status": {"phase": phase}})

    def replace_pod(self, name):
        """Delete a pod that a controller makes again, and wait for its successor to exist.

        kubectl must not do the waiting: it can take the successor for the old pod, and then never returns.
        """
        old = self.pod(name)["metadata"]["uid"]
        self.kubectl("delete", "pod", name, "--wait=false")
        wait_for(lambda: (new := self.pod(name)) and new["metadata"]["uid"] != old, f"a new {name}")

    def wait_running(self, *pod_names):
        """Return the pods once they all run, and none is Terminating."""

        def running():
            by_name = {pod["metadata"]["name"]: pod for pod in self.pods()}
            pods = [by_name.get(name) for name in pod_names]
            return all(map(is_running, pods)) and pods

        return wait_for(running, lambda: f"{', '.join(pod_names)} to run{self._story()}")

    def wait_unschedulable(self, name, containing=""):
        """Return the message of the pod's FailedScheduling event that holds this text."""

        def message():
            failures = (
                event["message"] for event in self.events(name) if event["reason"] == "FailedScheduling"
            )
            return next((text for text in failures if containing in text), None)

        return wait_for(message, lambda: f"{name} to be unschedulable with {containing!r}{self._story()}")

    def wait_gone(self, *pod_names):
        wait_for(lambda: not any(map(self.pod, pod_names)), f"{', '.join(pod_names)} to go")

    def _run(self, argv, stdin, check):
        done = subprocess.run(
            argv, input=stdin or "", env=self.env, capture_output=True, text=True, timeout=COMMAND_SECONDS
        )
        return _checked(done, check)

    def _story(self):
        events = self.api.get(f"/api/v1/namespaces/{self.namespace}/events", fieldSelector="type=Warning")[
            "items"
        ]
        return "".join(f"\n  {event['involvedObject']['name']}: {event['message']}" for event in events[-20:])

    def _pods_removed(self):
        self.api.delete(self.pods_path, {"gracePeriodSeconds": 0})
        left = self.pods()
        for pod in left:
            with contextlib.suppress(ApiError):  # it may have gone since the list
                self.api.patch(
                    f"{self.pods_path}/{pod['metadata']['name']}", {"metadata": {"finalizers": None}}
                )
        return not left

    def _remove_node(self, name):
        self.sandbox.nodes.remove(name)
        pods = f"/api/v1/namespaces/{SYSTEM_NAMESPACE}/pods"
        self.api.delete(pods, {"gracePeriodSeconds": 0}, fieldSelector=f"spec.nodeName={name}")
