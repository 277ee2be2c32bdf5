"""A tenant follows what `why` and the dry run say, and the real control plane does as they said."""

import json
import re
import shlex

import pytest

from cardshare.books.readers import read_pod
from cardshare.share import names
from tests.cluster.harness import Cluster, wait_for
from tests.cluster.priorities import install_classes, ranked, start, survivors
from tests.support.plugin import whole_card_pod
from tests.support.pods import pod, workload
from tests.support.tenants import become_viewer

MEMORY = f"requests.{names.MEMORY_RESOURCE}"


@pytest.fixture
def other(cluster):
    """Another team, whose pods are all named `theirs`."""
    install_classes(cluster)
    with Cluster(cluster.sandbox) as team:
        yield team


@pytest.fixture
def tenant(cluster, other):
    """Runs `cardshare` with the view role. Returns the output on one line, once that matches `until`."""
    viewer = become_viewer(cluster)

    def run(*words, until=""):
        seen = []

        def matches():
            done = viewer.cardshare(*words, check=False)
            seen.append(" ".join((done.stdout + done.stderr).split()))
            assert not re.search(f"theirs|{other.namespace}", seen[-1])
            return done.returncode == 0 and re.search(until, seen[-1])

        # The webhook's watch may be a moment behind.
        wait_for(matches, lambda: f"{until!r} in {seen[-1]!r}")
        return seen[-1]

    return run


def set_quota(cluster, hard):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpu"}, "spec": {"hard": hard}}
    cluster.apply(quota)
    wait_for(lambda: cluster.get("quota", "gpu")["status"].get("used"), "the quota to be counted")


def forecast(cluster, obj, expected):
    seen = []

    def matches():
        seen.append(cluster.apply(obj, dry_run=True).stderr)
        return expected in seen[-1]

    wait_for(matches, lambda: f"the forecast {expected!r}, and saw {seen[-1]!r}")
    return seen[-1]


def test_a_group_that_waits_at_two_of_three_is_told_of_its_quota(cluster, tenant):
    cluster.add_node("2x16Gi")
    # The API server counts no percentage against a quota in MiB, so the third pod is created and waits.
    set_quota(cluster, {MEMORY: "8192"})
    group = pod("web", gpu_mem="25%", shared_device="g")
    cluster.apply(workload("StatefulSet", group, replicas=2))
    cluster.wait_running("web-0", "web-1")
    cluster.kubectl("scale", "statefulset", "web", "--replicas=3")
    cluster.wait_unschedulable("web-2", "ResourceQuota")

    cause = 'would exceed the ResourceQuota "gpu"'
    forecast(cluster, workload("StatefulSet", group, replicas=3), cause)
    tenant("status", until=f"8192 MiB of 8192 MiB used.* kubectl shows 0 MiB used.*{cause}")
    assert "delete" not in tenant("why", "sts/web", until=cause)
    first = json.loads(tenant("why", "web-2", "-o", "json"))["changes"][0]
    assert [quota["hard"] for quota in first["quotas"]] == [{MEMORY: "12288"}]
    set_quota(cluster, first["quotas"][0]["hard"])
    assert cluster.card_of("web-2") == cluster.card_of("web-0")


def test_a_quota_that_is_a_little_short_is_the_first_remedy_and_evicts_as_many_as_it_says(
    cluster, other, tenant
):
    cluster.add_node("1x12Gi+1x1Gi")
    start(other, *(ranked(f"theirs-{i}", "low", "4Gi") for i in range(3)))
    start(cluster, ranked("small", "high", "1Gi"))
    set_quota(cluster, {MEMORY: "8192"})
    cluster.apply(workload("Deployment", ranked("web", "high", "8Gi")))

    first = json.loads(tenant("why", "web", "-o", "json", until='"changes"'))["missing"]["changes"][0]
    assert (first["quotas"][0]["hard"], first["pods"], first["evicts"]) == ({MEMORY: "9216"}, [], 2)
    set_quota(cluster, first["quotas"][0]["hard"])
    cluster.kubectl("rollout", "status", "deployment", "web", "--timeout=90s")
    assert len(survivors(other)) == 1


def test_the_forecast_and_why_show_the_plan_that_is_carried_out(cluster, other, tenant):
    crowded = cluster.add_node("2x16Gi,plugin")
    start(other, *(ranked(f"theirs-{i}", "low", "8Gi") for i in range(4)))
    node = cluster.add_node("2x16Gi,plugin")
    start(other, ranked("theirs-alone", "low", "8Gi"))
    forecast(cluster, ranked("big", "high", "100%", gpu_count="2"), "it would evict 1 pod(s) of lower")

    cluster.sandbox.nodes.pause(node.name)
    cluster.apply(ranked("big", "high", "100%", gpu_count="2"))
    tenant("why", "big", until=f"held for it on {node.name}. .* to end: 1 pod of another namespace")
    cluster.sandbox.nodes.resume(node.name)
    cluster.wait_running("big")
    assert {each["spec"]["nodeName"] for each in other.wait_running(*survivors(other))} == {crowded.name}
    assert len(survivors(other)) == 4


@pytest.mark.chart_values({"reservationIdleSeconds": 5})
def test_a_waiting_whole_card_pod_is_listed_and_its_remedy_works(cluster, other, tenant):
    cluster.add_node("2x16Gi,plugin")
    start(other, ranked("theirs", "high", "12Gi"))
    start(cluster, ranked("mine", "high", "12Gi"))
    cluster.apply(whole_card_pod("whole", priorityClassName="low"))

    tenant("status", until="whole 1 whole card, priority 10 each of 2 cards is reserved for shares")
    assert re.search(r"let it run - end mine on \S+ card \d$", tenant("why", "whole", until="waits"))
    assert f"{other.namespace}/theirs" in cluster.cardshare("why", "whole", "-n", cluster.namespace).stdout
    cluster.kubectl("delete", "pod", "mine", "--wait=false")
    cluster.wait_running("whole")


def test_a_notebook_that_cannot_grow_is_told_what_fits_and_how_to_take_it_back(cluster, other, tenant):
    def annotate(*words):
        return cluster.kubectl("annotate", "--overwrite", "pod", "notebook", *words).stderr

    def booked():
        record = read_pod(cluster.pod("notebook"))
        return None if record.resize_pending else record.total.memory_mib

    node = cluster.add_node("1x16Gi")
    start(other, pod("theirs", gpu_mem="8Gi"))
    start(cluster, pod("notebook", gpu_mem="2Gi", gpu_mem_limit="6Gi", idle_after="1h"))
    annotate("simulated/gpu_used=3Gi", "simulated/idle=true")
    tenant("status", until="2048 MiB, up to 6144 MiB, 1024 MiB borrowed, idle since")

    grow = (f"{names.GPU_MEM}=10Gi", f"{names.GPU_MEM_LIMIT}=10Gi")
    cause = "too little memory free for gpu_mem 10Gi"
    assert cause in annotate(*grow, "--dry-run=server")
    annotate(*grow)
    said = tenant("why", "notebook", until=rf"resize Deferred.*{cause}")
    edit = json.loads(tenant("why", "notebook", "-o", "json"))["resize"]["waiting"]["changes"][0]
    cluster.kubectl(*shlex.split(said.rpartition(" kubectl ")[2].partition(node.name)[0]))
    wait_for(lambda: booked() == 2048, "the change to be taken back")

    annotate(*grow)
    annotate(*(f"{key}={value}" if value else f"{key}-" for key, value in edit["annotations"].items()))
    wait_for(lambda: booked() == 8192, "the smaller change to take effect")


def test_a_percentage_is_readable_in_the_schedulers_event(cluster):
    cluster.add_node("1x8Gi")
    start(cluster, pod("first", gpu_mem="1Gi"))
    cluster.apply(pod("all", gpu_mem="100%"))
    assert "%" not in cluster.wait_unschedulable("all", "too little memory free for gpu_mem 100 percent")
