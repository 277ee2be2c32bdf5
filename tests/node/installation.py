"""cardshare installed with helm on the test machine, and what a test needs to use it."""

import contextlib
import shutil
import sys

from prometheus_client.parser import text_string_to_metric_families

from cardshare.k8s.objects import is_ready
from cardshare.kube.client import ApiError
from cardshare.sandbox import chart
from cardshare.sandbox.api import Api, background
from cardshare.sandbox.control_plane import ControlPlane
from cardshare.sandbox.folder import Folder
from cardshare.sandbox.processes import Processes
from cardshare.sandbox.tools import kubernetes_tools
from cardshare.share.names import HOOK_LOADED
from tests.cluster.harness import WORKLOADS, Cluster, wait_for
from tests.node import images
from tests.node.gpu import Gpu
from tests.node.machine import API_ADDRESS, KUBELET_DIR, NODE, Machine, private_cgroup, private_network
from tests.support.agent import read_metrics
from tests.support.metrics import scrape

VALUES = {
    "image": {"repository": images.CARDSHARE, "tag": "test"},
    "scheduler": {"image": {"repository": images.SCHEDULER}},
    "agent": {"kubeletDir": KUBELET_DIR},
}
NODE_PATH = f"/api/v1/nodes/{NODE}"
OWN_PODS = f"/api/v1/namespaces/{chart.NAMESPACE}/pods"

# With no kube-proxy and no DNS, the API server goes straight to pods and to the node's address.
_API_SERVER_FLAGS = ["--enable-aggregator-routing", "--kubelet-preferred-address-types=InternalIP"]


@contextlib.contextmanager
def start(directory, gpu=None):
    """A control plane and one node. It takes over the images in `directory`/images."""
    gpu = gpu or Gpu(directory / "gpu")
    folder = Folder(directory / "cluster")
    with (
        folder.locked(),
        private_network(),
        private_cgroup() as cgroup,
        Processes(folder.logs) as processes,
        background() as loop,
    ):
        folder.kubectl.symlink_to(kubernetes_tools() / "kubectl")
        flags = {"kube-apiserver": _API_SERVER_FLAGS}
        plane = ControlPlane(folder.state, processes, address=API_ADDRESS, port=443, flags=flags)
        plane.start()
        machine = Machine(directory, processes, cgroup, plane.kubeconfig, gpu.runtimes)
        shutil.rmtree(directory / "images")
        yield Installation(folder, processes, plane, loop, machine, gpu)


class Installation:
    """It has the attributes of a Sandbox that `Cluster` uses."""

    def __init__(self, folder, processes, plane, loop, machine, gpu):
        self.folder = folder
        self.kubeconfig = plane.kubeconfig
        self.api = api = Api(loop, plane.kubeconfig)
        self.machine = machine
        self.gpu = gpu
        self._processes = processes
        self._plane = plane
        self._loop = loop
        wait_for(lambda: api.find(NODE_PATH), "the kubelet to register")
        # The controller that lifts a new node's taint is off.
        api.patch(
            NODE_PATH, {"metadata": {"labels": {"cardshare/enabled": "true"}}, "spec": {"taints": None}}
        )
        api.create(
            "/apis/node.k8s.io/v1/runtimeclasses", {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
        )

    def install(self, values=None):
        """Everything starts at once, in whatever order."""
        chart.install(
            self._processes, self.kubeconfig, VALUES | {"reservationIdleSeconds": 5} | (values or {})
        )
        self.wait_ready()

    def sign_in(self, token):
        """The API, for the holder of a token."""
        self._plane.write_kubeconfig(path := self.folder.state / "token.kubeconfig", token)
        return Api(self._loop, path)

    def helm(self, *words):
        home = {name: str(self.folder.state) for name in ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")}
        return self._processes.run(
            [kubernetes_tools() / "helm", "--kubeconfig", self.kubeconfig, *words], home
        )

    def own_pods(self, component=None):
        selector = f"app.kubernetes.io/component in ({component or 'webhook,scheduler,agent'})"
        return self.api.get(OWN_PODS, labelSelector=selector)["items"]

    def wait_ready(self):
        """Two webhooks, two schedulers and the agent are ready, and no old pod lingers."""

        def ready():
            pods = self.own_pods()
            return len(pods) == 5 and all(
                is_ready(p) and "deletionTimestamp" not in p["metadata"] for p in pods
            )

        wait_for(ready, lambda: f"cardshare to be ready:\n{self._story()}", timeout=240)

    def restart_kubelet(self):
        """A new kubelet calls pods ready, then unready, and is right only once it has probed them."""
        containers = {
            (pod["metadata"]["name"], container["name"])
            for pod in self.own_pods()
            for container in pod["spec"]["containers"]
            if "readinessProbe" in container
        }
        self.machine.kill_kubelet()
        wait_for(lambda: containers <= self._probed_ready(), "the new kubelet to probe cardshare's pods")
        self.wait_ready()

    def _probed_ready(self):
        with contextlib.suppress(ApiError):  # The kubelet does not listen yet.
            families = text_string_to_metric_families(self.api.text(f"{NODE_PATH}/proxy/metrics/probes"))
            return {
                (labels["pod"], labels["container"])
                for family in families
                for labels in (sample.labels for sample in family.samples)
                if (labels.get("probe_type"), labels.get("result")) == ("Readiness", "successful")
            }
        return set()

    def metrics(self):
        """The agent's samples, as `{(name, card or pod): value}`."""
        (agent,) = self.own_pods("agent")
        return read_metrics(scrape(self.api, f"http://{agent['status']['podIP']}:9464"))

    def _story(self):
        events = self.api.get(f"/api/v1/namespaces/{chart.NAMESPACE}/events", fieldSelector="type=Warning")
        logs = self.machine.run("sh", "-c", f"tail -n 5 /var/log/pods/{chart.NAMESPACE}_*/*/*.log || true")
        return "\n".join([*(event["message"] for event in events["items"][-15:]), logs])


class Tenant(Cluster):
    """A namespace under Pod Security `restricted`, whose pods really run, and really end."""

    def __enter__(self):
        super().__enter__()
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.api.patch(f"/api/v1/namespaces/{self.namespace}", {"metadata": {"labels": labels}})
        return self

    def __exit__(self, *_):
        for group, kind in WORKLOADS:
            self.api.delete(
                f"{group}/namespaces/{self.namespace}/{kind}", {"propagationPolicy": "Background"}
            )
        self.api.delete(f"/api/v1/namespaces/{self.namespace}")
        wait_for(
            lambda: not self.api.delete(self.pods_path)["items"], "the kubelet to finish the test's pods"
        )

    def cardshare(self, *args, check=True):
        """Start the command afresh, since a fork's parent may be outside the node's network namespace."""
        return self._run([sys.executable, "-m", "cardshare", *args], None, check)

    def run_in(self, name, *argv, container="main"):
        """Run a program in a container."""
        return self.kubectl("exec", name, "--container", container, "--", *argv).stdout.strip()

    def probe(self, name, *commands, container="main", launcher=()):
        """Run the simulator's CUDA program. For each command: the driver's result, then its values."""
        output = self.run_in(name, *launcher, "/usr/local/bin/probe", *commands, container=container)
        return [[int(word) for word in line.split()] for line in output.splitlines()]

    def wait_printed(self, name, lines, container="main"):
        """Wait until a container's program has printed so many lines, and return them."""

        def printed():
            log = self.api.text(f"{self.pods_path}/{name}/log", container=container).splitlines()
            return len(log) >= lines and log

        self.wait_running(name)
        return wait_for(printed, f"{name} to print {lines} lines")

    def wait_event(self, name, containing):
        def seen():
            return next((event for event in self.events(name) if containing in event["message"]), None)

        return wait_for(seen, lambda: f"an event of {name} with {containing!r}{self._story()}")

    def hook_condition(self, name):
        conditions = self.pod(name)["status"].get("conditions", ())
        return next((each["status"] for each in conditions if each["type"] == HOOK_LOADED), None)
