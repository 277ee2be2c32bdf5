"""Shares beside whole-card pods, on the real kubelet with its device manager and PodResources service."""

import contextlib
import random
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from cardshare.agent.publish import published_cards
from cardshare.books.cards import CardState, read_tenures
from cardshare.books.faults import Fault, FaultKind
from cardshare.k8s.objects import is_finished
from cardshare.share import names
from tests.cluster.harness import is_running, wait_for
from tests.node.gpu import CARDS
from tests.node.installation import NODE_PATH, OWN_PODS
from tests.node.machine import NODE
from tests.node.programs import program, real_pod
from tests.support.watching import Watcher

UUIDS = [card.uuid for card in CARDS]
PLUGIN = Path(__file__).with_name("device_plugin.py")
# Every disturbance happens once, in an order and among arrivals that the seed decides.
SEED = 15


def states(node):
    return sorted(state for state, _ in (read_tenures(node.api.get(NODE_PATH)) or {}).values())


def faults(node):
    return {card.fault for card in published_cards(node.api.get(NODE_PATH))}


def wait_all_free(node):
    wait_for(lambda: states(node) == [CardState.FREE] * len(CARDS), lambda: f"free cards, not {states(node)}")


@contextlib.contextmanager
def running_plugin(node, name, ids):
    process = node.machine.spawn(name, sys.executable, PLUGIN, *ids)
    try:
        yield process
    finally:
        process.kill()


@pytest.fixture(scope="module")
def plugin_node(node):
    """Afterwards the plugin is removed for good, as docs/device-plugin.md says."""
    yield node
    node.machine.run("rm", "-f", "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")
    node.restart_kubelet()
    # The kubelet would do this by itself after five minutes.
    gone = {names.NVIDIA_RESOURCE: None}
    node.api.patch(f"{NODE_PATH}/status", {"status": {"capacity": gone, "allocatable": gone}})
    node.api.patch(NODE_PATH, {"metadata": {"annotations": {names.HOLDERS: None}}})
    wait_for(lambda: all(card.open for card in published_cards(node.api.get(NODE_PATH))), "open cards")


@pytest.fixture
def plugin(request, plugin_node, tenant):
    with running_plugin(plugin_node, request.node.name, UUIDS) as process:
        wait_all_free(plugin_node)
        yield process


def share(name, mem="40%"):
    return real_pod(name, program(env={"KIND": "share"}), gpu_mem=mem)


def whole(name):
    main = program(env={"KIND": "whole"}, limits={names.NVIDIA_RESOURCE: "1"})
    return real_pod(name, main, spec={"runtimeClassName": "nvidia"})


class Witness(Watcher):
    """Looks at the node's processes, not at any record: which kinds of pod have each card at one time?"""

    def __init__(self, machine):
        super().__init__(seconds=0.05)
        self.seen = defaultdict(set)
        self.clashes = set()
        self._processes = machine.files / "proc"
        self._before = set()

    def look(self):
        now, kinds = set(self._users()), defaultdict(set)
        # A look takes time, so only processes that two looks have found surely ran together.
        for _, card, kind in now & self._before:
            kinds[card].add(kind)
            self.seen[kind].add(card)
        self.clashes |= {card for card, found in kinds.items() if len(found) > 1}
        self._before = now

    def _users(self):
        for process in self._processes.glob("[0-9]*"):
            with contextlib.suppress(OSError):
                for entry in (process / "environ").read_bytes().split(b"\0"):
                    if entry.startswith(b"KIND="):
                        for line in (process / "root/usr/lib/state/cards").read_text().splitlines():
                            yield process.name, line.split()[0], entry[5:].decode()


class Churn:
    def __init__(self, tenant, node, plugin, seed):
        self._tenant = tenant
        self._node = node
        self._plugin = plugin
        self._random = random.Random(seed)
        self._made = 0

    def run(self):
        disturbances = [
            self._node.machine.kill_kubelet,
            self._plugin.restart,
            lambda: self._crash("agent", "agent"),
            lambda: self._crash("scheduler", "extender"),
            self._delete_reservations,
            lambda: self._end_all("share"),
            lambda: self._end_all("whole"),
        ]
        self._random.shuffle(disturbances)
        for disturb in disturbances:
            for make in self._random.sample([share, share, whole, whole], 3):
                self._made += 1
                self._tenant.api.create(self._tenant.pods_path, make(f"{make.__name__}-{self._made}"))
            disturb()
            self.settle()
            pods = self._tenant.pods()
            self._delete(self._random.sample(pods, len(pods) * 2 // 3))

    def settle(self):
        """Wait until every card is in use, or no pod waits for one."""

        def settled():
            pods = [pod for pod in self._tenant.pods() if not is_finished(pod)]
            bound = [pod for pod in pods if "nodeName" in pod["spec"]]
            cards = {pod["metadata"].get("annotations", {}).get(names.CARDS, id(pod)) for pod in bound}
            return all(map(is_running, bound)) and (len(cards) >= len(CARDS) or bound == pods)

        wait_for(
            settled, lambda: f"the pods to settle, with cards {states(self._node)}{self._tenant._story()}"
        )

    def _crash(self, component, container):
        for pod in self._node.own_pods(component):
            for status in pod["status"]["containerStatuses"]:
                if status["name"] == container and "running" in status["state"]:
                    self._node.machine.kill_container(status["containerID"])

    def _delete_reservations(self):
        selector = "app.kubernetes.io/component=reservation"
        self._tenant.api.delete(OWN_PODS, labelSelector=selector)

    def _end_all(self, kind):
        self._delete([pod for pod in self._tenant.pods() if pod["metadata"]["name"].startswith(kind)])

    def _delete(self, pods):
        names = [pod["metadata"]["name"] for pod in pods]
        if names:
            self._tenant.kubectl("delete", "pod", *names, "--wait=false", "--ignore-not-found")


def test_each_kind_of_pod_gets_its_own_card_and_a_deleted_reservation_outlasts_its_shares(
    tenant, node, plugin
):
    with Witness(node.machine) as witness:
        tenant.apply(whole("whole"), share("a"), share("b"))
        tenant.wait_running("whole", "a", "b")
        cards = {
            name: tenant.run_in(name, "cut", "-d ", "-f1", "/usr/lib/state/cards")
            for name in ("whole", "a", "b")
        }
        assert cards["a"] == cards["b"] == tenant.card_of("a") != cards["whole"]

        tenant.apply(whole("next"))
        tenant.wait_unschedulable("next", "Insufficient nvidia.com/gpu")
        tenant.api.delete(OWN_PODS, labelSelector="app.kubernetes.io/component=reservation")
        tenant.wait_running("next")
        assert (tenant.pod("a"), tenant.pod("b")) == (None, None)
        wait_for(lambda: witness.seen["whole"] == set(UUIDS), "the witness to see the second whole-card pod")
    assert witness.seen["share"] == {cards["a"]}
    assert not witness.clashes


def test_no_card_has_a_share_and_a_whole_card_pod_at_once_whatever_comes_goes_or_crashes(
    tenant, node, plugin
):
    with Witness(node.machine) as witness:
        Churn(tenant, node, plugin, SEED).run()
    assert not witness.clashes
    assert witness.seen.keys() == {"share", "whole"}
    tenant.api.delete(tenant.pods_path)
    wait_all_free(node)
    wait_for(lambda: not node.own_pods("reservation"), "the last reservation to go")


def test_the_plugins_own_time_slicing_closes_the_cards_and_the_doctor_names_it(tenant, plugin_node):
    with running_plugin(plugin_node, "slices", [f"{uuid}::{n}" for uuid in UUIDS for n in range(2)]):
        # A pod that came earlier could keep its first reason until the scheduler next tries it.
        wait_for(lambda: faults(plugin_node) == {Fault(FaultKind.PLUGIN_SHARES)}, "the agent to see slices")
        tenant.apply(share("share"))
        tenant.wait_unschedulable("share", FaultKind.PLUGIN_SHARES.value)
        report = tenant.cardshare("doctor", check=False).stdout
    assert f"{NODE} card 0" in report
    assert "remove sharing from the plugin's configuration" in report
