"""Resizing, borrowing, idle pods and the backstop, with real programs on the real kubelet."""

import contextlib
import json
import shlex

import pytest

from cardshare.books.reports import read_report
from cardshare.k8s.quantity import MIB
from cardshare.share.names import RESIZE_PENDING
from tests.cluster.harness import wait_for
from tests.cudahook.rig import Probe
from tests.node.gpu import CARDS
from tests.node.programs import FOR_EVER, OUT_OF_MEMORY, program, real_pod

GI, CONTEXT = 1024 * MIB, 300 * MIB


def on_first_card(name, *containers, **share):
    return real_pod(name, *containers, gpu_uuid=CARDS[0].uuid, **share)


@pytest.fixture
def start(tenant):
    """Starts a CUDA program in a pod. The test then gives that same process one command at a time."""

    def start(name):
        tenant.wait_running(name)
        kubectl = [tenant.sandbox.folder.kubectl, "--namespace", tenant.namespace]
        probe = Probe([*kubectl, "exec", "-i", name, "--", "/usr/local/bin/probe"], env=tenant.env)
        exits.callback(probe.end)
        probe("init")
        return probe

    with contextlib.ExitStack() as exits:
        yield start


def resize(tenant, name, **keys):
    tenant.kubectl("annotate", "--overwrite", "pod", name, *(f"cardshare/{k}={v}" for k, v in keys.items()))


def pending_reason(tenant, name):
    conditions = tenant.pod(name)["status"]["conditions"]
    return next((each["reason"] for each in conditions if each["type"] == RESIZE_PENDING), None)


def container_of(pod):
    return pod["status"]["containerStatuses"][0]


def top(tenant, name, *flags):
    done = tenant.cardshare("top", name, "-n", tenant.namespace, "-o", "json", *flags)
    (entry,) = json.loads(done.stdout)["pods"]
    return entry


def test_a_refused_program_is_resized_and_a_shrunk_pods_room_goes_to_a_waiting_pod(tenant, node, start):
    tenant.apply(on_first_card("large", gpu_mem="20Gi"), on_first_card("small", gpu_mem="1Gi"))
    # With this pod, the node's total has no room for the waiting pod either.
    tenant.apply(real_pod("filler", gpu_mem="23Gi", gpu_uuid=CARDS[1].uuid))
    large, small = start("large"), start("small")

    assert small.code("alloc", GI) == OUT_OF_MEMORY
    cluster = f"--kubeconfig={node.kubeconfig}"
    (advice,) = wait_for(lambda: top(tenant, "small", cluster)["advice"], "advice after the refusal")
    assert advice["command"].endswith(f" {cluster}")
    tenant.kubectl(*shlex.split(advice["command"])[1:])
    wait_for(lambda: small("total") == 1536 * MIB, "the larger cap")
    assert small.code("alloc", GI) == 0
    assert small.values("nvml", 2)[1] == 1536 * MIB

    block = large("alloc", 10 * GI)
    tenant.apply(on_first_card("waiting", gpu_mem="16Gi"))
    tenant.wait_unschedulable("waiting")
    resize(tenant, "large", gpu_mem="2Gi")
    wait_for(lambda: read_report(tenant.pod("large")).cards, "the shrink to be reported as unfinished")
    assert large.code("alloc", 2 * MIB) == OUT_OF_MEMORY
    assert pending_reason(tenant, "large") == "InProgress"
    assert "nodeName" not in tenant.pod("waiting")["spec"]

    large("free", block)
    assert start("waiting").code("alloc", 16 * GI - CONTEXT) == 0
    assert pending_reason(tenant, "large") is None
    entry = top(tenant, "small")
    assert (entry["memoryMiB"]["booked"], entry["advice"]) == (1536, [])

    node.machine.kill_container(container_of(tenant.pod("small"))["containerID"])
    wait_for(
        lambda: (status := container_of(tenant.pod("small")))["restartCount"] and status["ready"], "a restart"
    )
    assert start("small")("total") == 1536 * MIB


def test_pods_borrow_return_and_give_way_and_a_killed_agent_changes_none_of_that(tenant, node, start):
    notebook = {"gpu_mem": "1Gi", "gpu_mem_limit": "14Gi"}
    tenant.apply(on_first_card("a", **notebook), on_first_card("b", **notebook))
    tenant.apply(on_first_card("sleepy", idle_after="10s", **notebook))
    tenant.apply(real_pod("forgotten", gpu_mem="20Gi", idle_after="10s", gpu_uuid=CARDS[1].uuid))
    tenant.wait_running("forgotten")
    tenant.apply(real_pod("waiting", gpu_mem="20Gi", gpu_uuid=CARDS[1].uuid))
    a, b, sleepy = start("a"), start("b"), start("sleepy")

    block = a("alloc", 13 * GI)
    assert b.code("alloc", 13 * GI) == OUT_OF_MEMORY
    crashed = container_of(node.own_pods("agent")[0])["containerID"]
    node.machine.kill_container(crashed)
    assert b.code("alloc", 13 * GI) == OUT_OF_MEMORY
    b("free", b("alloc", GI - CONTEXT))
    wait_for(lambda: container_of(node.own_pods("agent")[0])["containerID"] != crashed, "a new agent")
    node.wait_ready()
    assert b.code("alloc", 13 * GI) == OUT_OF_MEMORY

    a("free", block)
    sleepy("alloc", 13 * GI)
    assert tenant.wait_event("sleepy", "no GPU work")["reason"] == "GpuIdle"
    assert b.code("alloc", 13 * GI) == 0
    tenant.wait_gone("sleepy")
    assert "GaveWay" in [event["reason"] for event in tenant.events("sleepy")]

    a("alloc", 8 * GI)
    tenant.apply(on_first_card("guaranteed", gpu_mem="8Gi"))
    assert start("guaranteed").code("alloc", 8 * GI - CONTEXT) == 0
    assert tenant.wait_event("a", "are borrowed")["reason"] == "GpuLoanRecalled"
    assert tenant.pod("a") is None and b.code("alloc", 2 * MIB) == 0

    assert start("waiting").code("alloc", 20 * GI - CONTEXT) == 0
    assert tenant.wait_event("forgotten", "has been idle since")["reason"] == "GaveWay"


def test_a_pod_that_goes_round_the_hook_is_evicted_despite_its_budget(tenant, start):
    drawing = on_first_card("drawing", program(f"graphics {10 * GI}", f"sleep {FOR_EVER}"), gpu_mem="1Gi")
    drawing["metadata"]["labels"] = {"app": "drawing"}
    tenant.kubectl("create", "poddisruptionbudget", "drawing", "--selector=app=drawing", "--min-available=1")
    tenant.apply(on_first_card("neighbour", gpu_mem="20Gi"))
    neighbour = start("neighbour")
    tenant.apply(drawing)

    assert (
        tenant.wait_event("drawing", "no process has used it under the hook")["reason"] == "GpuHookNotLoaded"
    )
    event = tenant.wait_event("drawing", "9216 MiB over its cap of 1024 MiB")
    assert event["reason"] == "GpuMemoryExceeded"
    tenant.wait_gone("drawing")
    assert neighbour.code("alloc", 20 * GI - CONTEXT) == 0
