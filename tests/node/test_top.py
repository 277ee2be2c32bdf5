"""`cardshare top` on the real kubelet, beside the card's own record of what each program did."""

import json

import pytest

from cardshare.k8s.quantity import MIB
from tests.cluster.harness import wait_for
from tests.node.programs import FOR_EVER, program, real_pod
from tests.support.tenants import as_viewer

CONTEXT_MIB = 300
SHARES = {"unpaced": {"pacing": "none"}, "limited": {"gpu_limit": "0.3"}}


def test_a_tenants_figures_match_what_the_programs_really_used(tenant, node):
    commands = (
        *("init", f"alloc {200 * MIB}", f"alloc {1024 * MIB}"),
        *("load 20000 6000000 0 1 10000", f"sleep {FOR_EVER}"),
    )
    tags = {name: 170 + number for number, name in enumerate(SHARES)}
    for name, share in SHARES.items():
        tenant.apply(
            real_pod(name, program(*commands, env={"SIMCARD_TAG": str(tags[name])}), gpu_mem="1Gi", **share)
        )
    for name in SHARES:
        tenant.wait_printed(name, 4)

    def settled():
        pods = json.loads(tenant.cardshare("top", "-o", "json").stdout)["pods"]
        seen.append(pods)
        return all((pod["idleSeconds"] or 0) > 2 for pod in pods) and {pod["name"]: pod for pod in pods}

    seen = []
    with as_viewer(tenant):
        pods = wait_for(settled, lambda: f"both pods to be seen idle: {seen[-1]}")

    for name, pod in pods.items():
        held = 200 + CONTEXT_MIB
        assert (pod["memoryMiB"], pod["refusedAllocations"]) == (
            {"booked": 1024, "used": held, "peak": held},
            1,
        )
        worked = node.gpu.seconds_worked(tenant.card_of(name), tags[name])
        reported = node.metrics()["cardshare_pod_used_card_seconds_total", name]
        assert worked > 0.5
        assert reported == pytest.approx(worked, abs=0.5)
        assert pod["timeMilli"]["mean"] / 1000 * pod["observedSeconds"] == pytest.approx(worked, abs=0.5)
        tenant.wait_event(name, "an allocation was refused at the pod's cap of 1Gi")
    assert pods["unpaced"]["throttledSeconds"] == 0 < pods["limited"]["throttledSeconds"]
