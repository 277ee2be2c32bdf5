"""Booking, packing and waiting, through kubectl and the real scheduler."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from cardshare.books.faults import Fault
from cardshare.share import names
from tests.cluster.harness import wait_for
from tests.cluster.placing import by_card, cards_of, statefulset, stays_waiting, wait_all_tried
from tests.support.pods import pod, workload


def test_all_7618_mib_of_a_card_can_be_booked_and_the_next_pod_hears_why_it_waits(cluster):
    (card,) = cluster.add_node("1x7618Mi").cards
    cluster.apply(pod("large", gpu_mem="7Gi"), pod("rest", gpu_mem="450Mi"))
    assert cards_of(cluster, "large", "rest") == [card.uuid] * 2
    assert (
        cluster.pod("rest")["metadata"]["annotations"][names.DEVICES] == f"runtime.nvidia.com/gpu={card.uuid}"
    )

    cluster.apply(pod("more", gpu_mem="1Mi"))
    stays_waiting(cluster, "more", "1 node(s) where every card has too little memory free for gpu_mem 1Mi")
    cluster.finish("rest")
    assert cluster.card_of("more") == card.uuid


def test_50_parallel_pods_for_10_places_bind_exactly_10(cluster):
    cluster.add_node("1x5Gi+1x2Gi")
    cluster.add_node("1x3Gi")
    with ThreadPoolExecutor(50) as pool:
        list(
            pool.map(lambda i: cluster.api.create(cluster.pods_path, pod(f"p{i}", gpu_mem="1Gi")), range(50))
        )
    wait_all_tried(cluster, 50)
    assert sorted(map(len, by_card(cluster).values())) == [2, 3, 5]


def test_a_dry_run_books_nothing(cluster):
    cluster.add_node("1x4Gi")
    cluster.apply(
        pod("dry", gpu_mem="4Gi"), statefulset("group", 2, gpu_mem="2Gi", shared_device="g"), dry_run=True
    )
    cluster.apply(pod("real", gpu_mem="4Gi"))
    cluster.wait_running("real")
    assert [each["metadata"]["name"] for each in cluster.pods()] == ["real"]


def test_replicas_are_packed_so_that_whole_cards_stay_free(cluster):
    for _ in range(3):
        cluster.add_node("2x8Gi")
    cluster.apply(workload("Deployment", pod("web", gpu_mem="2Gi"), replicas=4))
    wait_all_tried(cluster, 4)
    assert list(map(len, by_card(cluster).values())) == [4]


@pytest.mark.chart_values({"spread": True})
def test_spread_puts_one_replica_on_each_card(cluster):
    for _ in range(2):
        cluster.add_node("2x8Gi")
    cluster.apply(statefulset("web", 4, gpu_mem="2Gi"))
    assert len(set(cards_of(cluster, *(f"web-{i}" for i in range(4))))) == 4


def test_the_schedulers_own_rules_still_hold_and_a_soft_affinity_outweighs_packing(cluster):
    first, second = cluster.add_node("1x8Gi"), cluster.add_node("1x8Gi", labels={"zone": "b"})
    cluster.apply(pod("chosen", gpu_mem="6Gi", spec={"nodeSelector": {"kubernetes.io/hostname": first.name}}))
    assert cluster.card_of("chosen") == first.cards[0].uuid
    zone = {"weight": 1, "preference": {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [zone]}}
    cluster.apply(pod("soft", gpu_mem="1Gi", spec={"affinity": affinity}))
    assert cluster.card_of("soft") == second.cards[0].uuid


def test_a_terminating_pod_keeps_its_room(cluster):
    node = cluster.add_node("1x4Gi")
    cluster.apply(pod("old", gpu_mem="4Gi"))
    cluster.wait_running("old")
    cluster.apply(pod("next", gpu_mem="4Gi"))
    stays_waiting(cluster, "next", "too little memory free")
    cluster.wait_running("old")

    cluster.sandbox.nodes.pause(node.name)
    cluster.kubectl("delete", "pod", "old", "--wait=false")
    cluster.apply(pod("later", gpu_mem="1Gi"))
    stays_waiting(cluster, "later", "too little memory free")
    cluster.kubectl("delete", "pod", "later")
    cluster.sandbox.nodes.resume(node.name)
    cluster.wait_running("next")


def test_a_card_with_a_fault_or_a_damaged_inventory_costs_only_itself(cluster):
    lost, damaged = cluster.add_node("1x4Gi"), cluster.add_node("1x4Gi")
    cluster.sandbox.nodes.publish(lost.name, [replace(lost.cards[0], fault=Fault.decode("it is lost"))])
    cluster.api.patch(f"/api/v1/nodes/{damaged.name}", {"metadata": {"annotations": {names.INVENTORY: "{"}}})
    sound = cluster.add_node("1x8Gi")
    cluster.apply(pod("first", gpu_mem="8Gi"))
    assert cluster.card_of("first") == sound.cards[0].uuid

    cluster.apply(pod("second", gpu_mem="4Gi"))
    stays_waiting(cluster, "second", "every card takes no new pods (it is lost)")
    stays_waiting(cluster, "second", "the annotation cardshare/inventory is damaged: it is not JSON")
    cluster.sandbox.nodes.publish(damaged.name, damaged.cards)
    assert cluster.card_of("second") == damaged.cards[0].uuid


def test_models_several_cards_and_percentages_are_placed_within_the_quota(cluster):
    small, first, second = cluster.add_node("1x24Gi:A10+2x80Gi:A100").cards
    hard = {"requests.cardshare/gpu-memory": str(100 * 1024)}
    cluster.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}
    )
    wait_for(lambda: cluster.get("resourcequota", "q")["status"].get("used"), "the quota to be counted")
    cluster.apply(pod("wide", gpu_mem="50%", gpu_count="2"), pod("half", gpu_mem="50%", gpu_model="a10"))
    assert cards_of(cluster, "wide", "half") == [f"{first.uuid},{second.uuid}", small.uuid]
    given = json.loads(cluster.pod("wide")["metadata"]["annotations"][names.ALLOCATION])
    assert [card["memoryMiB"] for card in given["cards"]] == [40 * 1024] * 2

    cluster.apply(pod("over", gpu_mem="50%"))
    stays_waiting(cluster, "over", 'would exceed the ResourceQuota "q"')
    cluster.finish("half")
    assert cluster.card_of("over") == small.uuid
