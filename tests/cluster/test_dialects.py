"""What users of gpushare and NVIDIA time-slicing tried, written as they wrote it."""

import json
import re

import pytest

from tests.cluster.harness import is_running, wait_for
from tests.support.admission import SLICING, env_of
from tests.support.pods import container, pod, workload


def gpushare(name, amount):
    return container(name, limits={"aliyun.com/gpu-mem": amount})


def running(cluster, selector, count):
    def found():
        pods = [each for each in cluster.pods(selector) if is_running(each)]
        return len(pods) == count and pods

    return wait_for(found, f"{count} pods of {selector} to run")


def test_an_x_server_and_its_application_see_one_card(cluster):
    node = cluster.add_node("3x14Gi")
    graphics = {"env": [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "graphics,utility"}]}
    together = pod("desk", containers=[gpushare("xorg", 1) | graphics, gpushare("app", 1) | graphics])
    rivals = workload("Deployment", pod("web", containers=[gpushare("main", 2)]), replicas=2)
    apart = [
        workload("StatefulSet", pod(n, containers=[gpushare(n, 1)], shared_device="seat"))
        for n in ("x", "app")
    ]
    result = cluster.apply(workload("StatefulSet", together), apart[0], rivals, apart[1])
    assert "is enforced here" in result.stderr

    (desk,) = cluster.wait_running("desk-0")
    assert desk["metadata"]["annotations"]["cardshare/cards"] in [card.uuid for card in node.cards]
    xorg, app = map(env_of, desk["spec"]["containers"])
    assert xorg == app
    assert "cardshare/devices" in app["NVIDIA_VISIBLE_DEVICES"]["fieldRef"]["fieldPath"]
    assert (app["NVIDIA_DRIVER_CAPABILITIES"], app["ALIYUN_COM_GPU_MEM_POD"]) == ("graphics,utility", "2")
    assert cluster.card_of("x-0") == cluster.card_of("app-0")
    running(cluster, "app=web", 2)


@pytest.mark.chart_values({"gpushareUnit": "MiB"})
def test_gpushare_in_mib_books_a_whole_card_on_a_small_node_object(cluster):
    cluster.add_node("1x7618Mi")
    cluster.apply(pod("a", containers=[gpushare("main", 7000)]), pod("b", containers=[gpushare("main", 618)]))
    assert cluster.card_of("a") == cluster.card_of("b")
    cluster.apply(pod("c", containers=[gpushare("main", 12196)]))
    cluster.wait_unschedulable("c")

    node = cluster.add_node("8x12196Mi")
    assert cluster.card_of("c") in [card.uuid for card in node.cards]
    assert len(json.dumps(cluster.get("node", node.name))) < 8000


@pytest.mark.chart_values({"memoryUnit": "128Mi", "dialects": []})
def test_settings_reach_the_webhook_and_its_match_conditions(cluster):
    result = cluster.apply(pod(gpu_mem="1000Mi"))
    assert "rounded up to 1Gi" in result.stderr
    limits = json.loads(result.stdout)["spec"]["containers"][0]["resources"]["limits"]
    assert limits == {"cardshare/gpu-memory": "1024"}

    cluster.sandbox.processes["webhook-0"].kill()
    theirs = pod("theirs", prefix="kubeshare/", gpu_mem="1.5", containers=[gpushare("main", 1)])
    wait_for(
        lambda: cluster.apply(theirs, check=False).returncode == 0, "other systems' pods to be left alone"
    )
    assert cluster.pod("theirs")["spec"]["schedulerName"] == "default-scheduler"


@pytest.mark.chart_values(SLICING)
def test_slices_are_shares_only_where_a_namespace_opts_in(cluster):
    def slices(name, count, resource="nvidia.com/gpu", **keys):
        return pod(name, containers=[container(limits={resource: count})], **keys)

    def adopted():
        result = cluster.apply(slices("trial", 1), dry_run=True)
        return json.loads(result.stdout)["spec"]["schedulerName"] == "cardshare"

    node = cluster.add_node("1x15360Mi")
    cluster.kubectl("label", "namespace", cluster.namespace, "cardshare/adopt=true")
    wait_for(adopted, "the namespace's label to be in force")
    cluster.apply(slices("four", 4, gpu_limit="0.5"))
    cluster.wait_running("four")
    assert re.search(
        r"cardshare/gpu-memory +5120 +5120", cluster.kubectl("describe", "node", node.name).stdout
    )
    (reported,) = json.loads(cluster.cardshare("status", "-o", "json").stdout)["nodes"]
    assert reported["cards"][0]["memoryMiB"]["free"] == 10240
    too_many = workload("Deployment", slices("many", 13, "nvidia.com/gpu.shared"))
    assert "13 slices, and a card has 12" in cluster.apply(too_many, check=False).stderr

    cluster.kubectl("label", "namespace", cluster.namespace, "cardshare/adopt-")
    wait_for(lambda: not adopted(), "the namespace's label to be gone")
    cluster.sandbox.processes["webhook-0"].kill()
    cluster.apply(slices("whole", 1))
    assert "cardshare/gpu_mem" not in cluster.pod("whole")["metadata"]["annotations"]
