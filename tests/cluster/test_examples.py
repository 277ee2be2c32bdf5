"""Every shipped example is applied, runs, and gets from `check` the verdict that the API server gives."""

import json
import re

import pytest
import yaml

from cardshare.sandbox.chart import manifests_dir
from cardshare.sandbox.hardware import parse_cards
from cardshare.share import names
from tests.cluster.harness import is_running, wait_for

FOLDER = manifests_dir() / "examples"
EXAMPLES = sorted(FOLDER.glob("*.yaml"))
SLICING = {
    "dialects": ["kubeshare", "gpushare", "timeslicing"],
    "timeSlicing": {"gpuMem": "4Gi", "replicas": 4},
}
# One mistake for each way of asking for memory.
MISTAKES = {
    r"(share/gpu_mem): \S+": r'\1: "1.5"',
    r"(aliyun.com/gpu-mem): \S+": r"\1: 1.5",
}


def objects_in(path):
    return list(yaml.safe_load_all(path.read_text()))


def pods_asked_for(paths):
    objects = [obj for path in paths for obj in objects_in(path) if obj["kind"] != "ResourceQuota"]
    return sum(obj["spec"].get("replicas", 1) for obj in objects)


def cards_of_running_pods(cluster, count):
    def cards():
        placed = [pod["metadata"] for pod in cluster.pods() if is_running(pod)]
        return len(placed) == count and {pod["name"]: pod["annotations"][names.CARDS] for pod in placed}

    return wait_for(cards, f"{count} pods to run")


def test_the_examples_run_side_by_side_and_do_what_their_comments_say(cluster):
    cluster.add_node("4x16Gi")
    cluster.add_node("2x24Gi")
    cluster.kubectl("apply", "-f", FOLDER / "quota.yaml")
    wait_for(lambda: cluster.get("quota", "gpu-shares")["status"].get("used"), "the quota to be in force")

    assert cluster.kubectl("apply", "-f", FOLDER).stderr.count("Warning") <= 1  # gpushare's: now enforced

    card = cards_of_running_pods(
        cluster, pods_asked_for(EXAMPLES) - pods_asked_for([FOLDER / "from-time-slicing.yaml"])
    )
    assert card["desktop-0"] == card["desktop-1"] == card["desktop-2"]
    assert (card["render-0"], card["render-1"]) == (card["encode-0"], card["encode-1"])
    rankers = [uuid for name, uuid in card.items() if name.startswith("ranker")]
    assert [list(card.values()).count(uuid) for uuid in rankers] == [1, 1]
    containers = cluster.pod("workstation")["spec"]["containers"]
    assert [any(mount["name"] == names.VOLUME for mount in c["volumeMounts"]) for c in containers] == [
        True,
        True,
        False,
    ]
    booked = sum(
        int(container["resources"].get("requests", {}).get(names.MEMORY_RESOURCE, 0))
        for pod in cluster.pods()
        for container in pod["spec"]["containers"]
    )
    wait_for(
        lambda: (
            cluster.get("quota", "gpu-shares")["status"]["used"][f"requests.{names.MEMORY_RESOURCE}"]
            == str(booked)
        ),
        "the quota to count every share",
    )


def test_the_examples_that_choose_cards_get_what_they_ask_for(cluster):
    cluster.add_node("1x24Gi:A10+2x80Gi:A100", name="mixed")
    a10, *a100s = (card.uuid for card in parse_cards("mixed", "3x1Gi"))
    assert not cluster.kubectl("apply", "-f", FOLDER / "cards").stderr

    card = cards_of_running_pods(cluster, 5)
    assert card["transcoder"] == a10
    assert len({a10, *a100s}.intersection(card["trainer"].split(","))) == 2


def test_the_example_of_priorities_evicts_one_experiment(cluster):
    def running():
        return sorted(pod["metadata"]["labels"]["app"] for pod in cluster.pods() if is_running(pod))

    classes, experiments, production = sorted((FOLDER / "priorities").iterdir())
    cluster.add_node("1x16Gi")
    cluster.kubectl("apply", "-f", classes, "-f", experiments)
    cards_of_running_pods(cluster, 2)
    cluster.kubectl("apply", "-f", production)
    wait_for(lambda: running() == ["experiments", "production"], "the production pod to take one's place")
    cluster.kubectl("delete", "-f", classes)


@pytest.mark.chart_values(SLICING)
def test_the_time_slicing_example_runs_after_the_two_steps_in_its_comment(cluster):
    cluster.kubectl("label", "namespace", cluster.namespace, "cardshare/adopt=true")
    cluster.add_node("1x16Gi")

    cluster.kubectl("apply", "-f", FOLDER / "from-time-slicing.yaml")

    cards_of_running_pods(cluster, 2)
    for pod in cluster.pods():
        limits = pod["spec"]["containers"][0]["resources"]["limits"]
        assert limits == {names.MEMORY_RESOURCE: "4096", names.COMPUTE_RESOURCE: "250"}


@pytest.mark.parametrize("spoilt", [False, True], ids=["as shipped", "with a mistake"])
def test_check_and_the_api_server_agree_on_every_example(cluster, tmp_path, spoilt):
    changed = set()
    for example in EXAMPLES:
        text = example.read_text()
        for pattern, mistake in MISTAKES.items() if spoilt else ():
            text = re.sub(pattern, mistake, text)
        (tmp_path / example.name).write_text(text)
        if text != example.read_text():
            changed |= {obj["metadata"]["name"] for obj in objects_in(example)}

    checked = cluster.cardshare("check", tmp_path, "-o", "json", check=False)
    applied = cluster.kubectl("apply", "--dry-run=server", "-o", "name", "-f", tmp_path, check=False)

    verdicts = json.loads(checked.stdout)
    assert checked.returncode == applied.returncode == int(spoilt)
    assert {verdict["name"] for verdict in verdicts if not verdict["allowed"]} == changed
    assert {verdict["name"] for verdict in verdicts if verdict["allowed"]} == {
        line.partition("/")[2] for line in applied.stdout.split()
    }
    for verdict in verdicts:
        for error in verdict["errors"]:
            assert f"{error['field']}: {error['message']}" in applied.stderr
