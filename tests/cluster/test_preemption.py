"""Preemption and fair waiting, through the real scheduler and the real Eviction API."""

import json
import re

import pytest

from cardshare.books.records import DISPLACED
from cardshare.books.reports import Report, encode_report
from cardshare.sandbox.api import Api
from cardshare.share import names
from tests.cluster.harness import wait_for
from tests.cluster.placing import cards_of, stays_waiting, wait_all_tried
from tests.cluster.priorities import event, install_classes, ranked, set_budget, start, survivors
from tests.support.metrics import scrape
from tests.support.pods import workload


@pytest.fixture(autouse=True)
def classes(cluster):
    install_classes(cluster)


def hold_of(cluster, name):
    text = cluster.pod(name)["metadata"]["annotations"].get(names.HOLD)
    return json.loads(text) if text else None


def wait_for_hold(cluster, name):
    return wait_for(lambda: hold_of(cluster, name), f"a hold for {name}")


def wait_for_survivors(cluster, *expected):
    wait_for(lambda: survivors(cluster) == set(expected), lambda: f"{expected}, not {survivors(cluster)}")


def why(cluster, name):
    return cluster.cardshare("why", name, "-n", cluster.namespace, check=False).stdout


def counted(cluster):
    """The extender's counts of preemptions and of victims."""
    page = scrape(cluster.api, cluster.sandbox.processes["extender-0"].url)
    return [float(count) for count in re.findall(r"^cardshare_preemption\w+_total (.+)$", page, re.M)]


def cores(cluster, node):
    return int(cluster.get("node", node.name)["status"]["allocatable"]["cpu"])


def test_the_fewest_pods_of_the_lowest_priority_are_evicted_and_told_why(cluster):
    cluster.add_node("2x8Gi")
    start(cluster, ranked("middle", "middle", "8Gi"))
    start(cluster, ranked("large", "low", "4Gi"), ranked("a", "low", "2Gi"), ranked("b", "low", "2Gi"))

    forecast = cluster.apply(ranked("urgent", "high", "4Gi"), dry_run=True)
    assert "evict 1 pod" in forecast.stderr
    before = counted(cluster)
    start(cluster, ranked("urgent", "high", "4Gi"))
    assert survivors(cluster) == {"middle", "a", "b", "urgent"}
    assert not hold_of(cluster, "urgent")
    assert f"{cluster.namespace}/urgent (priority 1000)" in event(cluster, "large", "Preempted")
    assert counted(cluster) == [before[0] + 1, before[1] + 1]


@pytest.mark.parametrize(
    ("victim", "urgent"),
    [
        ({"gpu_request": "0.8"}, {"gpu_request": "0.5"}),
        ({"sched_anti_affinity": "x"}, {"sched_anti_affinity": "x"}),
        ({"gpu_request": "0.1"}, {"pacing": "none"}),
    ],
    ids=["time", "tag", "pacing"],
)
def test_only_the_pod_in_the_way_is_evicted(cluster, victim, urgent):
    cluster.add_node("1x8Gi")
    start(cluster, ranked("victim", "low", "1Gi", **victim), ranked("bystander", "low", "1Gi"))
    start(cluster, ranked("urgent", "high", "1Gi", **urgent))
    assert survivors(cluster) == {"bystander", "urgent"}


def test_cpu_is_taken_from_a_pod_with_no_share_and_the_card_from_another(cluster):
    node = cluster.add_node("1x8Gi")
    hog = ranked("hog", "low", cpu=cores(cluster, node) - 1)
    hog["spec"]["nodeName"] = node.name
    start(cluster, hog, ranked("card", "low", "6Gi"), ranked("bystander", "low", "1Gi"))
    start(cluster, ranked("urgent", "high", "4Gi", cpu=4))
    assert survivors(cluster) == {"bystander", "urgent"}


def test_cpu_alone_is_preempted_when_the_card_is_free(cluster):
    node = cluster.add_node("2x8Gi")
    start(cluster, ranked("hog", "low", "1Gi", cpu=cores(cluster, node) - 1))
    start(cluster, ranked("urgent", "high", "1Gi", cpu=4))
    assert survivors(cluster) == {"urgent"}


def test_nobody_is_evicted_for_cpu_when_no_card_could_then_be_had(cluster):
    node = cluster.add_node("1x8Gi")
    start(cluster, ranked("peer", "high", "6Gi"), ranked("hog", "low", "1Gi", cpu=cores(cluster, node) - 1))
    cluster.apply(ranked("hopeless", "high", "4Gi", cpu=4))
    stays_waiting(cluster, "hopeless", "Insufficient cpu")
    start(cluster, ranked("later", "middle", "1Gi"))
    assert survivors(cluster) == {"peer", "hog", "hopeless", "later"}


def test_a_pod_with_two_cards_and_a_groups_first_member_make_room_for_all_they_need(cluster):
    cluster.add_node("3x4Gi")
    start(cluster, *(ranked(f"low-{i}", "low", "2Gi") for i in range(6)))
    start(cluster, ranked("wide", "high", "100%", gpu_count="2"))
    assert len(survivors(cluster)) == 3
    cluster.apply(workload("StatefulSet", ranked("web", "middle", "2Gi", shared_device="g"), replicas=2))
    assert len(set(cards_of(cluster, "web-0", "web-1"))) == 1
    assert survivors(cluster) == {"wide", "web-0", "web-1"}


def test_a_budget_holds_and_its_evictions_are_added_up(cluster):
    cluster.add_node("1x8Gi")
    start(cluster, ranked("a", "low", "4Gi", app="batch"), ranked("b", "low", "4Gi", app="batch"))
    set_budget(cluster, "batch", 1, allowed=1)
    cluster.apply(ranked("urgent", "high", "8Gi"))
    assert len(wait_for_hold(cluster, "urgent")["victims"]) == 2
    assert "PodDisruptionBudget" in why(cluster, "urgent")
    assert survivors(cluster) == {"a", "b", "urgent"}

    set_budget(cluster, "batch", 0)
    cluster.wait_running("urgent")
    assert survivors(cluster) == {"urgent"}


def test_the_room_goes_to_the_preemptor_across_a_restart_with_no_second_round(cluster):
    node = cluster.add_node("2x4Gi")
    start(cluster, ranked("victim", "low", "4Gi"), ranked("other", "middle", "4Gi"))
    cluster.sandbox.nodes.pause(node.name)
    cluster.apply(ranked("urgent", "high", "4Gi"), ranked("rival", "low", "4Gi"))
    wait_for_survivors(cluster, "other", "urgent", "rival")
    assert hold_of(cluster, "urgent")["victims"] == [cluster.pod("victim")["metadata"]["uid"]]
    assert "victim" in why(cluster, "urgent")

    cluster.sandbox.processes["extender-0"].kill()
    cluster.sandbox.nodes.resume(node.name)
    cluster.wait_gone("victim")
    cluster.sandbox.processes["extender-0"].start()
    cluster.wait_running("urgent", "other")
    assert "nodeName" not in cluster.pod("rival")["spec"]


def test_a_hold_ends_when_its_pod_is_deleted_or_its_node_is_cordoned(cluster):
    node = cluster.add_node("1x4Gi")
    start(cluster, ranked("small", "low", "2Gi"))
    cluster.apply(ranked("large", "polite", "4Gi"))
    wait_for_hold(cluster, "large")
    cluster.kubectl("cordon", node.name)
    wait_for(lambda: not hold_of(cluster, "large"), "the hold to end")
    cluster.kubectl("uncordon", node.name)
    wait_for_hold(cluster, "large")

    cluster.apply(ranked("next", "low", "2Gi"))
    stays_waiting(cluster, "next", "held for another waiting pod")
    cluster.kubectl("delete", "pod", "large")
    cluster.wait_running("next", "small")


def test_a_stream_of_small_pods_does_not_starve_a_large_one_that_may_not_evict(cluster):
    cluster.add_node("1x4Gi")
    start(cluster, *(ranked(f"small-{i}", "low", "1Gi") for i in range(4)))
    cluster.apply(ranked("large", "polite", "4Gi"), *(ranked(f"next-{i}", "low", "1Gi") for i in range(4)))
    wait_all_tried(cluster, 9)
    for number in range(4):
        cluster.wait_running(f"small-{number}")
        cluster.finish(f"small-{number}")
    cluster.wait_running("large")


def test_a_freed_card_always_goes_to_the_waiting_pod_of_highest_priority(cluster):
    cluster.add_node("1x4Gi")
    start(cluster, ranked("round-0", "polite", "4Gi"))
    cluster.apply(*(ranked(f"low-{i}", "low", "4Gi") for i in range(5)))
    for number in range(1, 5):
        cluster.api.create(cluster.pods_path, ranked(f"round-{number}", "polite", "4Gi"))
        stays_waiting(cluster, f"round-{number}", "too little memory")
        cluster.finish(f"round-{number - 1}")
        cluster.wait_running(f"round-{number}")


def test_a_groups_hold_stops_at_the_quota_and_yields_to_a_higher_priority(cluster):
    cluster.add_node("1x16Gi")
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["middle"]}]}
    spec = {"hard": {"requests.cardshare/gpu-memory": "4096"}, "scopeSelector": scope}
    cluster.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": spec})
    wait_for(lambda: cluster.get("resourcequota", "q")["status"].get("used"), "the quota to be counted")
    # The first replica never counts as available, so the others are not created.
    member = ranked("web", "middle", "1Gi", shared_device="g")
    cluster.apply(workload("StatefulSet", member, replicas=16, minReadySeconds=3600))
    cluster.wait_running("web-0")

    start(cluster, ranked("beyond-the-hold", "polite", "12Gi"))
    cluster.apply(ranked("lower", "low", "3Gi"))
    stays_waiting(cluster, "lower", "held for a group's missing pods")
    start(cluster, ranked("higher", "polite", "3Gi"))


def test_a_hold_that_a_tenant_wrote_evicts_nobody_and_keeps_nothing(cluster):
    node = cluster.add_node("1x4Gi")
    start(cluster, ranked("important", "high", "2Gi"))
    card = {"uuid": node.cards[0].uuid, "memoryMiB": 4096, "timeMilli": 0, "timeLimitMilli": 1000}
    hold = {"version": 1, "node": node.name, "cards": [card]}
    forged = ranked("forged", "middle", "4Gi")
    victims = [cluster.pod("important")["metadata"]["uid"]]
    forged["metadata"]["annotations"][names.HOLD] = json.dumps(hold | {"victims": victims})
    cluster.apply(forged)
    wait_for(lambda: not hold_of(cluster, "forged"), "the hold to be removed")
    start(cluster, ranked("modest", "low", "2Gi"))
    cluster.wait_running("important")


def test_a_resize_preempts_on_its_own_card(cluster):
    cluster.add_node("1x8Gi")
    start(
        cluster, ranked("grows", "high", "2Gi"), ranked("large", "low", "4Gi"), ranked("small", "low", "1Gi")
    )
    cluster.add_node("1x16Gi")
    cluster.kubectl("annotate", "--overwrite", "pod", "grows", f"{names.GPU_MEM}=4Gi")
    event(cluster, "grows", "Resized")
    assert survivors(cluster) == {"grows", "large"}


def test_an_idle_workload_gives_way_once_and_the_two_do_not_take_turns(cluster):
    def notebooks(name, mib):
        made = ranked(name, "low", mib, idle_after="1h")
        made["metadata"]["annotations"]["simulated/idle"] = "true"
        return workload("StatefulSet", made, replicas=1)

    cluster.add_node("1x8Gi")
    cluster.apply(notebooks("first", "5Gi"))
    cluster.wait_running("first-0")
    cluster.apply(notebooks("second", "6Gi"))
    (second,) = cluster.wait_running("second-0")
    assert re.search(
        r"idle since 20.*Z, and gave way to pod .*/second-0", event(cluster, "first-0", "GaveWay")
    )
    assert (
        second["metadata"]["annotations"][DISPLACED] == cluster.get("statefulset", "first")["metadata"]["uid"]
    )

    wait_for(
        lambda: "idleSince" in cluster.pod("second-0")["metadata"]["annotations"].get(names.REPORT, ""),
        "idle",
    )
    stays_waiting(cluster, "first-0", "too little memory")
    # Had first-0 a right to the room, it would have been held for it by now.
    start(cluster, ranked("newcomer", "low", "7Gi"))
    assert "/newcomer" in event(cluster, "second-0", "GaveWay")


def test_an_idle_pod_whose_loan_is_wanted_is_evicted_within_its_budget(cluster):
    node = cluster.add_node("1x8Gi")
    start(cluster, *(ranked(name, "low", "1Gi", app=name, idle_after="1h") for name in ("guarded", "lender")))
    set_budget(cluster, "guarded", 1, allowed=0)
    cluster.sandbox.nodes.stop_agent(node.name)
    report = encode_report(Report(idle_since="2026-01-01T00:00:00Z", loan_wanted=True))
    agent = Api(cluster.api.loop, cluster.sandbox.sign_in("cardshare-agent"))
    for name in ("guarded", "lender"):
        agent.patch(
            f"{cluster.pods_path}/{name}/status", {"metadata": {"annotations": {names.REPORT: report}}}
        )
    assert "a neighbour wants what it borrowed" in event(cluster, "lender", "GaveWay")
    assert survivors(cluster) == {"guarded"}


@pytest.mark.chart_values({"preemption": False})
def test_with_preemption_off_a_pod_waits_its_turn(cluster):
    cluster.add_node("1x4Gi")
    start(cluster, ranked("small", "low", "2Gi"))
    cluster.apply(ranked("urgent", "high", "4Gi"))
    wait_for_hold(cluster, "urgent")
    cluster.apply(ranked("next", "low", "2Gi"))
    stays_waiting(cluster, "next", "held for another waiting pod")
    cluster.wait_running("small")
    cluster.finish("small")
    cluster.wait_running("urgent")
