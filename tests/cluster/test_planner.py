"""Evictions between shares and whole-card pods, with both real schedulers and the real Eviction API."""

import pytest

from cardshare.books.cards import CardState
from cardshare.deviceplugin.pods import PLACEHOLDER, RESERVATION
from cardshare.k8s.host import requests_of
from cardshare.kube.client import ApiError, connect
from cardshare.share import names
from tests.cluster.harness import SYSTEM_NAMESPACE, Cluster, Release, is_running, private_sandbox, wait_for
from tests.cluster.priorities import (
    event,
    own_pods,
    ranked,
    reserving_cluster,
    set_budget,
    start,
    survivors,
    wait_states,
    whole,
)
from tests.support.pods import pod, workload

CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
# No reservation ends merely for being unused.
VALUES = {"reservationIdleSeconds": 3600}
ZONE = "topology.kubernetes.io/zone"
NO_EXECUTE = {"key": "maintenance", "operator": "Exists", "effect": "NoExecute"}


@pytest.fixture(scope="module")
def release():
    with private_sandbox(values=VALUES) as own:
        yield Release(own, VALUES)


@pytest.fixture
def cluster(sandbox):
    yield from reserving_cluster(sandbox)


def waiting_placeholders(cluster, count):
    def found():
        pods = own_pods(cluster, PLACEHOLDER)
        return len(pods) == count and all(each["status"].get("conditions") for each in pods) and pods

    return wait_for(found, f"{count} placeholder(s) that the default scheduler has tried")


def hog(cluster, node, priority, *, leaving):
    """A pod with no share that requests all but so many of the CPUs that the agent leaves."""
    cores = int(cluster.get("node", node.name)["status"]["allocatable"]["cpu"])
    agent, *_ = wait_for(lambda: own_pods(cluster, "cardshare-agent"), "the agent's pod")
    made = ranked("hog", priority, cpu=f"{(cores - leaving) * 1000 - requests_of(agent).host.cpu_milli}m")
    made["spec"]["nodeName"] = node.name
    return made


def test_shares_that_arrive_together_stay_within_the_budget_of_whole_card_pods(cluster):
    cluster.add_node("4x16Gi,plugin")
    cluster.apply(*(whole(f"whole-{n}", "low", app="batch") for n in range(4)))
    cluster.wait_running(*(f"whole-{n}" for n in range(4)))
    set_budget(cluster, "batch", 3, allowed=1)
    cluster.apply(*(ranked(f"share-{n}", "high", "12Gi") for n in range(3)))
    wait_for(lambda: any(is_running(cluster.pod(f"share-{n}")) for n in range(3)), "one share to run")
    for placeholder in waiting_placeholders(cluster, 2):
        assert (placeholder["spec"]["priority"], placeholder["spec"]["preemptionPolicy"]) == (1000, "Never")
    assert sum(name.startswith("whole") for name in survivors(cluster)) == 3


def test_a_budget_for_a_whole_namespace_protects_its_whole_card_pod(cluster):
    cluster.add_node("2x16Gi,plugin")
    start(cluster, whole("guarded", "low"))
    spec = {"selector": {}, "minAvailable": 1}
    cluster.apply(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "all"}, "spec": spec}
    )
    with Cluster(cluster.sandbox) as other:
        start(other, whole("middle", "middle"))
        start(cluster, ranked("share", "high", "12Gi"))
        assert (survivors(cluster), survivors(other)) == ({"guarded", "share"}, set())
        assert "by a pod of another namespace (UID" in event(other, "middle", "Preempted")


def test_a_budget_holds_against_a_critical_share(cluster):
    cluster.add_node("1x16Gi,plugin")
    start(cluster, ranked("guarded", "high", "12Gi", app="guarded"))
    set_budget(cluster, "guarded", 1, allowed=0)
    cluster.apply(ranked("critical", "system-cluster-critical", "12Gi"))
    waiting_placeholders(cluster, 1)
    assert "PodDisruptionBudget" in cluster.cardshare("why", "critical", "-n", cluster.namespace).stdout
    assert [is_running(each) for each in own_pods(cluster, RESERVATION)] == [True]
    cluster.wait_running("guarded")


@pytest.mark.parametrize(
    ("cards", "running", "staying"),
    [
        (2, [ranked("share", "low", "12Gi")], set()),
        (2, [ranked("share", "low", "1Gi"), whole("whole", "low")], {"share"}),
        (3, [ranked("share", "low", "1Gi"), whole("old", "low"), whole("new", "low")], {"share", "whole"}),
    ],
    ids=["free and shared", "reserved and whole", "one of two whole"],
)
def test_a_share_of_two_cards_evicts_one_pod_of_either_kind(cluster, cards, running, staying):
    cluster.add_node(f"{cards}x16Gi,plugin")
    start(cluster, *running, ranked("wide", "high", "8Gi", gpu_count="2"))
    left = [name if name == "share" else "whole" for name in survivors(cluster) - {"wide"}]
    assert sorted(left) == sorted(staying)
    assert len(own_pods(cluster, RESERVATION)) == 2


def test_one_pod_is_evicted_as_the_dry_run_says_and_not_ten_on_another_node(cluster):
    cluster.add_node("2x16Gi,plugin")
    ten = {f"b{n}" for n in range(10)}
    cluster.apply(*(ranked(name, "low", "3Gi") for name in ten))
    cluster.wait_running(*ten)
    cluster.add_node("2x16Gi,plugin")
    start(cluster, ranked("one", "low", "12Gi"))
    wide = ranked("wide", "high", "100%", gpu_count="2")
    assert "evict 1 pod" in cluster.apply(wide, dry_run=True).stderr
    start(cluster, wide)
    assert survivors(cluster) == ten | {"wide"}
    assert f"{cluster.namespace}/wide" in event(cluster, "one", "Preempted")


def test_nobody_is_evicted_unless_the_reservation_fits_too_and_each_pod_is_judged_by_its_own_cpu(cluster):
    node = cluster.add_node("2x16Gi,plugin")
    start(cluster, whole("first", "low"), whole("second", "low"), hog(cluster, node, "high", leaving=4))
    cluster.apply(ranked("greedy", "high", "12Gi", cpu=4))
    cluster.wait_unschedulable("greedy")
    start(cluster, ranked("modest", "high", "12Gi", cpu="3999m"))
    assert len(survivors(cluster) & {"first", "second"}) == 1
    assert "Preempting" not in {each["reason"] for each in cluster.events("greedy")}


def test_a_plain_pod_whose_resize_is_infeasible_counts_for_what_it_has(cluster):
    node = cluster.add_node("1x16Gi,plugin")
    plain = ranked("plain", "low", cpu=1)
    plain["spec"]["nodeName"] = node.name
    start(cluster, plain, ranked("low", "low", "12Gi"))
    (status,) = cluster.pod("plain")["status"]["containerStatuses"]
    status |= {"resources": {"requests": {"cpu": "1"}}, "allocatedResources": {"cpu": "1"}}
    refusal = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}
    patch = {"status": {"containerStatuses": [status], "conditions": [refusal]}}
    cluster.api.patch(f"{cluster.pods_path}/plain/status", patch, "strategic")
    more = {"containers": [{"name": status["name"], "resources": {"requests": {"cpu": "1000"}}}]}
    cluster.api.patch(f"{cluster.pods_path}/plain/resize", {"spec": more}, "strategic")
    start(cluster, ranked("share", "high", "12Gi", cpu=1))
    assert survivors(cluster) == {"plain", "share"}


def test_a_share_gets_the_card_of_its_model_and_the_last_cpu_before_the_victims_successor(cluster):
    node = cluster.add_node("1x16Gi:A10+1x16Gi:A100,plugin")
    start(cluster, whole("on-a10", "low"), whole("on-a100", "low"), hog(cluster, node, "low", leaving=4))
    cluster.apply(whole("successor", "low"))
    start(cluster, ranked("share", "high", "1Gi", cpu=4, gpu_model="A100"))
    assert survivors(cluster) == {"on-a10", "share", "successor"}
    assert "nodeName" not in cluster.pod("successor")["spec"]


def test_a_share_preempts_for_its_anti_affinity_on_a_node_with_a_free_card(cluster):
    node = cluster.add_node("1x16Gi,plugin")
    low, share = ranked("low", "low", app="low"), ranked("share", "high", "1Gi")
    low["spec"]["nodeName"] = node.name
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "low"}}}
    share["spec"]["affinity"] = {
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    }
    start(cluster, low, share)
    assert survivors(cluster) == {"share"}


def test_nobody_is_evicted_for_a_reservation_that_a_quota_would_refuse(cluster):
    cluster.add_node("2x16Gi,plugin")
    start(cluster, whole("whole", "low"), ranked("middle", "middle", "12Gi"))
    quotas = f"/api/v1/namespaces/{SYSTEM_NAMESPACE}/resourcequotas"
    hard = {f"requests.{names.NVIDIA_RESOURCE}": "1"}
    cluster.api.create(quotas, {"metadata": {"name": "cards"}, "spec": {"hard": hard}})
    try:
        wait_for(lambda: cluster.api.get(f"{quotas}/cards")["status"].get("used"), "the quota to be counted")
        start(cluster, ranked("share", "high", "12Gi"))
    finally:
        cluster.api.delete(f"{quotas}/cards")
    assert survivors(cluster) == {"whole", "share"}
    assert "exceeded quota" in event(cluster, "share", "ReservationFailed")


def test_a_card_comes_back_for_a_whole_card_pod_although_its_shares_are_made_again(cluster):
    node = cluster.add_node("2x16Gi,plugin")
    start(cluster, ranked("middle", "middle", "15Gi"))
    cluster.apply(workload("StatefulSet", pod("batch", gpu_mem="6Gi"), replicas=2))
    cluster.wait_running("batch-0", "batch-1")
    cluster.sandbox.nodes.pause(node.name)
    cluster.apply(whole("urgent", "low"))
    assert "Evicted 2 pod(s)" in event(cluster, "urgent", "Preempting")
    cluster.apply(pod("small", gpu_mem="2Gi"))
    cluster.wait_unschedulable("small", "held for another waiting pod")
    cluster.sandbox.nodes.resume(node.name)
    cluster.wait_running("urgent", "middle")
    wait_states(cluster, node, CardState.SHARED, CardState.WHOLE)
    assert not any(
        e["reason"] == "ReservationLost" for name in survivors(cluster) for e in cluster.events(name)
    )


def test_a_whole_card_pod_evicts_only_on_the_node_of_its_volume(cluster):
    cluster.add_node("1x16Gi,plugin")
    start(cluster, pod("cheap", gpu_mem="15Gi"))
    node = cluster.add_node("1x16Gi,plugin")
    start(cluster, pod("x", gpu_mem="6Gi"), pod("y", gpu_mem="6Gi"))
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node.name]}]}
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = {"capacity": {"storage": "1Gi"}, "local": {"path": "/data"}, **common}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [here]}}
    claim = {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": node.name, **common}
    for kind, spec in (("PersistentVolume", volume), ("PersistentVolumeClaim", claim)):
        cluster.apply({"apiVersion": "v1", "kind": kind, "metadata": {"name": node.name}, "spec": spec})
    start(
        cluster,
        whole("urgent", "low", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": node.name}}]),
    )
    assert survivors(cluster) == {"cheap", "urgent"}


def test_whole_card_pods_that_must_spread_evict_once_in_each_zone(cluster):
    for zone, priority in (("a", None), ("a", None), ("b", "low")):
        node = cluster.add_node("1x16Gi,plugin", labels={ZONE: zone})
        start(cluster, pod(node.name, gpu_mem="15Gi", spec={"priorityClassName": priority}))
    rule = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    spread = [rule | {"labelSelector": {"matchLabels": {"app": "web"}}}]
    web = [whole(f"web-{n}", "modest", app="web", topologySpreadConstraints=spread) for n in range(2)]
    cluster.apply(*web)
    assert node.name in [each["spec"]["nodeName"] for each in cluster.wait_running("web-0", "web-1")]
    assert len(survivors(cluster)) == 3


def test_a_taint_ends_only_the_share_that_does_not_tolerate_it(cluster):
    node = cluster.add_node("1x16Gi,plugin")
    tolerant = ranked("tolerant", "low", "1Gi")
    tolerant["spec"]["tolerations"] = [NO_EXECUTE]
    start(cluster, ranked("first", "low", "1Gi"), tolerant)
    cluster.kubectl("taint", "node", node.name, "maintenance=now:NoExecute")
    cluster.wait_gone("first")
    assert is_running(own_pods(cluster, RESERVATION)[0]) and survivors(cluster) == {"tolerant"}


def test_the_extender_may_create_no_other_priority_class(cluster):
    async def create(name, **fields):
        async with connect(kubeconfig) as kube:
            body = {"metadata": {"name": name}, "value": 7, "preemptionPolicy": "Never", **fields}
            return await kube.create(CLASSES, body, dryRun="All")

    kubeconfig, ours = cluster.sandbox.sign_in("cardshare-scheduler"), f"{PLACEHOLDER}-7"
    assert cluster.api.run(create(ours))["value"] == 7
    for name, fields in (("other", {}), (ours, {"globalDefault": True}), (ours, {"preemptionPolicy": None})):
        with pytest.raises(ApiError, match="only the classes of its placeholders"):
            cluster.api.run(create(name, **fields))


def test_a_reservation_of_low_priority_is_no_shares_victim_and_loses_no_card_to_a_placeholder(
    cluster, release
):
    release.ensure(VALUES | {"reservations": {"priority": 50}})
    cluster.add_node("2x16Gi,plugin")
    start(cluster, whole("low", "low"), whole("above", "middle"))
    cluster.apply(ranked("high", "high", "12Gi"), ranked("middle", "middle", "12Gi"))
    cluster.wait_running("high")
    # The pod that outranks reservations would only take its card back.
    cluster.apply(ranked("second", "high", "12Gi"))
    assert [each["spec"]["priority"] for each in waiting_placeholders(cluster, 2)] == [50, 50]
    assert {each["metadata"]["name"] for each in cluster.pods() if is_running(each)} == {"high", "above"}
