"""The SharePod controller, fed with what no API server of today would store."""

import asyncio
from collections import defaultdict

import pytest

from cardshare.controllers.sharepods import SharePodController
from cardshare.k8s.api import PODS, SHARE_PODS
from cardshare.kube.client import ApiError, Unreachable
from cardshare.share.sharepods import pod_for
from tests.support.admission import admitted
from tests.support.damage import damaged
from tests.support.memory_api import MemoryApi, stored
from tests.support.pods import pod, workload

TERM = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
AFFINITY = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [TERM]}}}


def share_pod(name, **spec):
    return stored(workload("SharePod", pod(name, prefix="kubeshare/", gpu_mem="1Gi", spec=spec)))


@pytest.fixture
async def api():
    api = MemoryApi()
    async with api.serving(SharePodController(api).run()):
        yield api


async def gets_its_pod(api, name):
    """Work is taken in order, so this also shows that everything before it was tried."""
    api.put(SHARE_PODS, share_pod(name))
    await api.until(lambda: "podUID" in api.objects[SHARE_PODS.path("team", name)].get("status", {}))


async def test_no_damaged_share_pod_stops_the_controller(api):
    whole = share_pod("bad", nodeName="a", affinity=AFFINITY, restartPolicy="Never")
    whole["metadata"]["labels"] = {"app": "bad"}
    whole["status"] = {"phase": "Pending", "podUID": "gone"}
    for status in (whole, {**whole, "status": {}}):
        for index, (_, obj) in enumerate(damaged(status)):
            obj["metadata"] |= {"name": f"bad-{index}-{len(status['status'])}", "uid": f"bad-{index}"}
            api.put(SHARE_PODS, obj)
    await gets_its_pod(api, "good")
    assert any(event["reason"] == "Unreadable" for event in api.events)


async def test_no_damaged_pod_stops_the_controller(api):
    owner = share_pod("bad")
    whole = stored(admitted(pod_for(owner)))
    whole["status"] = {"phase": "Failed", "conditions": [{"type": "PodScheduled", "status": "False"}]}
    for index, (_, obj) in enumerate(damaged(whole)):
        obj["metadata"]["name"] = name = f"bad-{index}"
        api.put(PODS, obj)
        api.put(SHARE_PODS, {**owner, "metadata": {**owner["metadata"], "name": name}})
    await gets_its_pod(api, "good")


@pytest.mark.parametrize("error", [Unreachable("no answer"), ApiError(403, "", "quota"), KeyError("bug")])
async def test_a_key_that_fails_is_retried_later_and_holds_up_no_other(api, error):
    times, create = defaultdict(list), api.create

    async def failing_once(path, body):
        name = body["metadata"].get("name")
        times[name].append(asyncio.get_running_loop().time())
        if name == "unlucky" and len(times[name]) == 1:
            raise error
        return await create(path, body)

    api.create = failing_once
    api.put(SHARE_PODS, share_pod("unlucky"))
    await gets_its_pod(api, "next")
    await api.until(lambda: PODS.path("team", "unlucky") in api.objects)
    first, second = times["unlucky"]
    assert times["next"][0] < second
    assert second - first > 0.05
