"""The real scheduler, with the chart's profile, keeps to the extender's choice of a node."""

from collections import Counter

import pytest

from tests.cluster.placing import by_card, cards_of, statefulset, wait_all_tried
from tests.support.pods import container, pod, workload

ZONE = "topology.kubernetes.io/zone"
NOWHERE = {"weight": 1, "preference": {"matchExpressions": [{"key": "absent", "operator": "Exists"}]}}


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node.name}}


def test_neither_a_fuller_node_nor_one_that_has_the_image_draws_a_pod_from_the_gap_it_fills(cluster):
    fuller, snug = cluster.add_node("2x8Gi"), cluster.add_node("4x8Gi")
    images = [{"names": ["model:1"], "sizeBytes": 20 * 2**30}]
    cluster.api.patch(f"/api/v1/nodes/{fuller.name}/status", {"status": {"images": images}})
    cluster.apply(pod("whole", gpu_mem="8Gi", spec=on(fuller)), pod("most", gpu_mem="6Gi", spec=on(snug)))
    cluster.wait_running("whole", "most")

    containers = [{**container(), "image": "model:1"}]
    wishful = {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [NOWHERE]}}}
    for name, spec in (("plain", {}), ("wishful", wishful)):
        cluster.apply(pod(name, containers=containers, gpu_mem="1Gi", spec=spec))
        assert cluster.card_of(name) == cluster.card_of("most")


def test_a_burst_of_pods_loses_no_bind_and_leaves_no_gap(cluster):
    for _ in range(6):
        cluster.add_node("1x8Gi")
    cluster.apply(workload("Deployment", pod("web", gpu_mem="50%"), replicas=10))
    wait_all_tried(cluster, 10)
    assert list(map(len, by_card(cluster).values())) == [2] * 5


def test_replicas_take_different_nodes_and_cards_among_those_in_use(cluster):
    first, second, _ = (cluster.add_node("2x8Gi") for _ in range(3))
    in_use = [*first.cards, second.cards[0]]
    cluster.apply(*(pod(f"p{i}", gpu_mem=f"{3 - i}Gi", gpu_uuid=c.uuid) for i, c in enumerate(in_use)))
    cluster.wait_running("p0", "p1", "p2")
    cluster.apply(statefulset("web", 3, gpu_mem="1Gi"))
    cards = cards_of(cluster, "web-0", "web-1", "web-2")
    assert set(cards) == {card.uuid for card in in_use}
    assert second.cards[0].uuid in cards[:2]


def test_replicas_that_ask_to_be_spread_over_zones_are_packed_within_each(cluster):
    for zone in "aabb":
        cluster.add_node("1x8Gi", labels={ZONE: zone})
    manifest = workload("Deployment", pod("web", gpu_mem="1Gi"), replicas=6)
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}
    manifest["spec"]["template"]["spec"]["topologySpreadConstraints"] = [
        {**rule, "labelSelector": manifest["spec"]["selector"]}
    ]
    cluster.apply(manifest)
    wait_all_tried(cluster, 6)
    assert list(map(len, by_card(cluster).values())) == [3, 3]


@pytest.mark.chart_values({"spread": True})
def test_spread_also_spreads_bare_pods_that_ask_for_a_percentage(cluster):
    for _ in range(4):
        cluster.add_node("1x8Gi")
    cluster.apply(*(pod(f"p{number}", gpu_mem="10%") for number in range(8)))
    wait_all_tried(cluster, 8)
    assert Counter(map(len, by_card(cluster).values())) == {2: 4}
