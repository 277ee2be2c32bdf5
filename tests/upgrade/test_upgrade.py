"""The manual's upgrade from the last release to the working tree, under pods that run beside the plugin.

Each class is a stage of it, and its fixture takes the cluster there from the stage before.
"""

import contextlib
import json
import re
from importlib import metadata

import pytest
import yaml

from cardshare.sandbox.chart import NAMESPACE, RELEASE
from cardshare.share import names
from tests.cluster.harness import is_running, wait_for
from tests.node import images
from tests.node.installation import VALUES, Tenant
from tests.node.machine import KUBELET_DIR
from tests.node.programs import BUSY, OUT_OF_MEMORY, holding, program, real_pod
from tests.node.test_device_plugin import UUIDS, running_plugin, wait_all_free
from tests.released.record import CA_PATH, MIB
from tests.released.recordings import VERSION
from tests.support.pods import workload
from tests.support.watching import Watcher

pytestmark = pytest.mark.timeout(2400)

AGENTS = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/cardshare-agent"
HELD = 100 * MIB
RELEASED_CONTEXT = 300 * MIB
LIMIT = 0.3
OLD_PODS = {"holder": 1024, "limited": 1024, "desk-0": 2048, "large": 19456}
"""The pods that run from the start, with their MiB. They fill one card but for about 1 GiB."""


def manual(heading):
    """Return each block of commands under a heading of the manual's page on upgrading."""
    section = (images.ROOT / "docs/upgrade.md").read_text().split(f"\n## {heading}\n")[1].partition("\n#")[0]
    return re.findall(r"^```sh\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


class Watch(Watcher):
    """Looks again and again at one pod's card and cap from inside, and keeps whatever was wrong."""

    def __init__(self, story):
        super().__init__(seconds=1)
        self.looks, self.wrong = 0, []
        self._story = story

    def look(self):
        try:
            self._story.assert_capped("desk-0", OLD_PODS["desk-0"])
            assert self._story.card_seen_by("desk-0") == self._story.card
            self.looks += 1
        except Exception as error:
            self.wrong.append(error)


class Story:
    """The cluster, and what it showed before the upgrade."""

    def __init__(self, tenant):
        self.tenant, self.node = tenant, tenant.sandbox
        self.card = tenant.card_of("holder")
        self.containers = self.old_containers()
        self.ca = tenant.api.get(CA_PATH)["data"]
        self.reservations = self.live_reservations()
        self.watch = Watch(self)

    def old_containers(self):
        pods = self.tenant.wait_running(*OLD_PODS)
        return [pod["status"]["containerStatuses"][0]["containerID"] for pod in pods]

    def live_reservations(self):
        pods = filter(is_running, self.node.own_pods("reservation"))
        return {pod["metadata"]["uid"] for pod in pods}

    def tags(self, component):
        """Return the tags of cardshare's image that the pods of a component run."""
        used = (each["image"] for pod in self.node.own_pods(component) for each in pod["spec"]["containers"])
        return {image.partition(":")[2] for image in used if image.startswith(images.CARDSHARE)}

    def run_in_ours(self, *argv):
        """Return what a command prints in the containers of the webhook, the extender and the agent."""
        return {
            self.tenant.kubectl(
                "exec", "--namespace", NAMESPACE, pod["metadata"]["name"], "--", *argv
            ).stdout.strip()
            for pod in self.node.own_pods()
        }

    def card_seen_by(self, name):
        return self.tenant.run_in(name, "cut", "-d ", "-f1", "/usr/lib/state/cards")

    def booked(self):
        """Return the MiB of each pod that today's `status` shows on the old pods' card."""
        (node,) = json.loads(self.tenant.cardshare("status", "-o", "json").stdout)["nodes"]
        (card,) = (card for card in node["cards"] if card["uuid"] == self.card)
        return {pod["name"]: pod["memoryMiB"] for pod in card["pods"]}

    def assert_capped(self, name, mib):
        replies = self.tenant.probe(name, "init", f"alloc {MIB}", f"alloc {mib * MIB}", "total")
        assert [reply[0] for reply in replies] == [0, 0, OUT_OF_MEMORY, 0]
        assert replies[-1][1] == mib * MIB

    def assert_old_pods_unharmed(self):
        assert self.old_containers() == self.containers
        assert self.live_reservations() == self.reservations
        assert self.booked().items() >= OLD_PODS.items()
        (_, (_, free, total, _)) = self.tenant.probe("holder", "init", "info")
        assert (total, total - free) == (1024 * MIB, HELD + 2 * RELEASED_CONTEXT)
        (taken,) = self.node.gpu.time_taken(self.card, 1, seconds=3)
        assert LIMIT / 3 < taken < LIMIT + 0.04


def update_agents(node, strategy):
    node.api.patch(AGENTS, {"spec": {"updateStrategy": {"type": strategy}}})


@pytest.fixture(scope="module")
def released(node, release):
    values = release / "values.json"
    values.write_text(json.dumps(VALUES | {"image": {"repository": images.CARDSHARE}}))
    flags = ("--namespace", NAMESPACE, "--create-namespace", "--values", values)
    done = node.helm("install", RELEASE, release / "manifests/chart", *flags)
    assert done.returncode == 0, done.stdout
    node.wait_ready()
    with running_plugin(node, "plugin", UUIDS), Tenant(node) as tenant:
        wait_all_free(node)
        together = {"sched_affinity": "old"}
        busy = program(*BUSY, env={"SIMCARD_TAG": "1"})
        tenant.apply(real_pod("holder", program(*holding(HELD)), gpu_mem="1Gi", **together))
        tenant.wait_printed("holder", 2)
        tenant.apply(
            real_pod("limited", busy, gpu_mem="1Gi", gpu_limit=str(LIMIT), **together),
            workload("StatefulSet", real_pod("desk", gpu_mem="2Gi", shared_device="desk", **together)),
            real_pod("large", gpu_mem="19Gi", **together),
        )
        tenant.wait_printed("limited", 1)
        tenant.wait_running(*OLD_PODS)
        tenant.apply(real_pod("other-card", gpu_mem="20992Mi"))
        tenant.wait_running("other-card")
        tenant.apply(real_pod("waiting", gpu_mem="4Gi", **together))
        tenant.wait_unschedulable("waiting")
        yield Story(tenant)


def built_tag(shell):
    return yaml.safe_load((shell.checkout / "dist/image.yaml").read_text())["image"]["tag"]


@pytest.fixture(scope="module")
def watching(released):
    with contextlib.ExitStack() as stack:
        stack.enter_context(released.watch)
        yield stack


@pytest.fixture(scope="module")
def mid_rollout(released, watching, shell):
    """Start the manual's commands, but hold back the agent, as on a node whose turn comes last."""
    update_agents(released.node, "OnDelete")
    shell.start("".join(manual("Steps")))

    def servers_are_new():
        return shell.is_running() and VERSION not in released.tags("webhook,scheduler")

    wait_for(servers_are_new, lambda: f"the new webhook and scheduler{released.node._story()}", 1200)
    released.node.wait_ready()
    return released


@pytest.fixture(scope="module")
def upgraded(mid_rollout, watching, shell):
    update_agents(mid_rollout.node, "RollingUpdate")
    mid_rollout.printed = shell.finish()
    mid_rollout.node.wait_ready()
    watching.close()
    return mid_rollout


class TestBefore:
    def test_the_release_runs_the_pods(self, released):
        assert released.run_in_ours("cardshare", "--version") == {f"cardshare {VERSION}"}
        assert len(released.reservations) == len(UUIDS)
        released.assert_old_pods_unharmed()


class TestDuringTheRollout:
    def test_old_pods_keep_running_and_stay_on_the_books(self, mid_rollout):
        mid_rollout.assert_old_pods_unharmed()

    def test_an_old_agent_serves_a_pod_that_a_new_extender_bound(self, mid_rollout):
        tenant = mid_rollout.tenant
        tenant.apply(real_pod("between", gpu_mem="2Gi", gpu_request="0.2", gpu_limit="0.5"))
        tenant.wait_running("between")
        assert mid_rollout.tags("agent") == {VERSION}
        mid_rollout.assert_capped("between", 2048)
        limits = tenant.run_in("between", "cat", "/usr/local/cardshare/limits").splitlines()
        assert {"request 200", "limit 500"} <= set(limits)


class TestAfter:
    def test_the_new_code_is_what_runs_and_the_doctor_told_the_versions_apart(self, upgraded, shell):
        today = metadata.version("cardshare")
        assert upgraded.run_in_ours("cardshare", "--version") == {f"cardshare {today}"}
        assert upgraded.tags("webhook,scheduler,agent") == {built_tag(shell)}
        before, after = re.findall(r"^(\w+) +versions +(.*)", upgraded.printed, re.MULTILINE)
        assert before[0] == "warning" and f"this command is {today}, the webhook {VERSION}" in before[1]
        assert after[0] == "ok"

    def test_a_pod_had_its_card_and_its_cap_at_every_look(self, upgraded):
        assert upgraded.watch.wrong == []
        assert upgraded.watch.looks > 10

    def test_old_pods_keep_running_and_stay_on_the_books(self, upgraded):
        upgraded.assert_old_pods_unharmed()
        assert upgraded.tenant.api.get(CA_PATH)["data"] == upgraded.ca
        assert not upgraded.tenant.pod("waiting")["spec"].get("nodeName")

    def test_the_new_agent_reads_an_old_pods_volume(self, upgraded):
        def used():
            return upgraded.node.metrics().get(("cardshare_pod_used_memory_bytes", "holder"))

        assert wait_for(used, "the holder's metrics") == HELD + RELEASED_CONTEXT
        assert upgraded.tenant.hook_condition("holder") == "True"

    def test_the_doctor_finds_nothing_wrong(self, upgraded):
        done = upgraded.tenant.cardshare("doctor", "-o", "json", check=False)
        assert [finding for finding in json.loads(done.stdout)["findings"] if finding["level"] != "ok"] == []

    def test_a_new_hook_and_an_old_one_share_a_card_and_each_keeps_its_limit(self, upgraded):
        tenant, busy = upgraded.tenant, program(*BUSY, env={"SIMCARD_TAG": "2"})
        tenant.apply(real_pod("new", busy, gpu_mem="1000Mi", gpu_limit=str(LIMIT), shared_device="desk"))
        tenant.wait_printed("new", 1)
        assert tenant.card_of("new") == upgraded.card
        for taken in upgraded.node.gpu.time_taken(upgraded.card, 1, 2, seconds=3):
            assert LIMIT / 3 < taken < LIMIT + 0.04

    def test_a_pod_with_an_old_hook_is_not_resized_and_says_so(self, upgraded):
        """The second pod was admitted by a new webhook, so only its agent knows how old its hook is."""
        tenant, grow = upgraded.tenant, ("--overwrite", f"{names.GPU_MEM}=2100Mi")
        assert "an earlier release" in tenant.kubectl("annotate", "pod/desk-0", *grow, check=False).stderr
        tenant.kubectl("annotate", "pod/between", *grow)

        def reasons():
            conditions = tenant.pod("between")["status"]["conditions"]
            return [each["reason"] for each in conditions if each["type"] == names.RESIZE_PENDING]

        wait_for(lambda: reasons() == ["Infeasible"], reasons)
        upgraded.assert_capped("between", 2048)

    def test_the_same_steps_bring_a_second_build_of_the_same_version(self, upgraded, shell):
        first = built_tag(shell)
        (shell.checkout / "webhook/cardshare/second_build.py").write_text('print("second")\n')
        shell.start("".join(manual("Steps")))
        shell.finish()
        upgraded.node.wait_ready()
        assert built_tag(shell) != first
        assert upgraded.run_in_ours("python3", "-m", "cardshare.second_build") == {"second"}
        upgraded.assert_old_pods_unharmed()

    def test_an_old_pods_container_restarts_under_its_cap_after_the_kubelet_has(self, upgraded):
        def container():
            return upgraded.tenant.pod("large")["status"]["containerStatuses"][0]

        upgraded.node.machine.kill_kubelet()
        upgraded.node.machine.kill_container(container()["containerID"])
        wait_for(lambda: (now := container())["restartCount"] and now["ready"], "a restart")
        upgraded.assert_capped("large", OLD_PODS["large"])

    def test_old_pods_can_be_deleted_and_one_that_waited_gets_their_memory(self, upgraded):
        tenant = upgraded.tenant
        uids = [tenant.pod(name)["metadata"]["uid"] for name in OLD_PODS]
        tenant.kubectl("delete", "statefulset/desk", "pod/holder", "pod/limited", "pod/large", "--wait=false")
        tenant.wait_gone(*OLD_PODS)
        for uid in uids:
            upgraded.node.machine.run(
                "test", "!", "-e", f"{KUBELET_DIR}/pods/{uid}/volumes/kubernetes.io~csi/cardshare"
            )
        tenant.wait_running("waiting")
        upgraded.assert_capped("waiting", 4096)
        assert upgraded.booked().keys().isdisjoint(OLD_PODS)


class TestRollingBack:
    def test_the_manual_lists_the_pods_to_delete_and_the_others_keep_their_caps(self, upgraded, shell):
        tenant, (listing, rolling_back) = upgraded.tenant, manual("Roll back")
        tenant.apply(real_pod("borrower", gpu_mem="1Gi", gpu_mem_limit="2Gi"))
        tenant.wait_running("borrower")
        shell.start(f"{{ {listing}}} >listed")
        shell.finish()
        listed = (shell.checkout / "listed").read_text().splitlines()
        assert listed == [f"{tenant.namespace} between", f"{tenant.namespace} borrower"]
        tenant.kubectl("delete", "pod", "between", "borrower")

        shell.start(f"REVISION=1\n{rolling_back}")
        shell.finish()
        upgraded.node.wait_ready()
        assert upgraded.run_in_ours("cardshare", "--version") == {f"cardshare {VERSION}"}
        upgraded.assert_capped("waiting", 4096)
        tenant.apply(real_pod("back", gpu_mem="1Gi"))
        tenant.wait_running("back")
        upgraded.assert_capped("back", 1024)
        tenant.kubectl("delete", "pod", "waiting")
