"""The examples for HAMi, KAI, Volcano and KubeShare 2, with their dialects off and then on."""

import json

from cardshare.doctor.requests import check_dialects
from cardshare.doctor.survey import take_survey
from cardshare.sandbox.chart import manifests_dir
from cardshare.share import names
from cardshare.share.live import booked_cards, booked_share
from cardshare.share.model import Share
from tests.cluster.harness import wait_for
from tests.support.pods import container, pod

EXAMPLES = manifests_dir() / "examples/other-systems"
SHARES = {
    "hami": Share(3000, 300, 300, models=("!T4",)),
    "kai": Share(0, fraction=250),
    "volcano": Share(2048, count=2, paced=False),
    "kubeshare2": Share(0, 200, 500, fraction=200),
}


def doctors_findings(cluster):
    findings = check_dialects(cluster.api.run(take_survey(cluster.api.kube)))
    return "\n".join(f"{finding.message}; {finding.fix}" for finding in findings)


def test_the_examples_are_left_alone_until_their_dialects_are_on_and_then_run(cluster, release):
    cluster.add_node("4x16Gi")
    assert cluster.kubectl("apply", "-f", EXAMPLES).stderr == ""
    wait_for(lambda: len(cluster.pods()) == 8, "the pods to be made")
    assert not any(map(booked_share, cluster.pods()))
    found = doctors_findings(cluster)
    assert [
        name for name in SHARES if f"{name}, which is off: {cluster.namespace}/from-{name}" in found
    ] == list(SHARES)
    assert 'dialects=["kubeshare","gpushare","kai"]' in found

    release.ensure({"dialects": list(SHARES)})
    trial = pod(annotations={"gpu-fraction": "0.5"})
    wait_for(lambda: "unlike in KAI" in cluster.apply(trial, dry_run=True).stderr, "the dialects to be on")
    assert doctors_findings(cluster).count("was off when they were created") == 4
    cluster.kubectl("delete", "pods", "--all")
    wait_for(lambda: len(cluster.pods()) == 8, "the pods to be made again")
    cluster.wait_running(*(each["metadata"]["name"] for each in cluster.pods()))
    for name, share in SHARES.items():
        for live in cluster.pods(f"app=from-{name}"):
            assert (booked_share(live), len(set(booked_cards(live)))) == (share, share.count)
            assert live["spec"]["schedulerName"] == names.SCHEDULER

    asked = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 1000}
    mig = pod(containers=[container(limits=asked)], annotations={"nvidia.com/vgpu-mode": "mig"})
    assert "MIG slice" in cluster.apply(mig, check=False).stderr

    cluster.sandbox.processes["webhook-0"].kill()
    plain = pod(containers=[container(limits={"nvidia.com/gpu": 1})])
    assert json.loads(cluster.apply(plain).stdout)["spec"]["schedulerName"] == "default-scheduler"
