"""Admission's part in a change of a running pod's share, through the real API server and kubectl."""

import json

import pytest

from cardshare.share import names
from cardshare.share.live import wanted_share
from cardshare.share.model import Share
from tests.cluster.harness import wait_for
from tests.cluster.test_admission import denied
from tests.support.pods import labelled, pod, workload

ANNOTATE = ("annotate", "--overwrite", "pod", "pod")


def test_every_way_to_edit_a_pod_changes_its_share_and_none_forges_it(cluster):
    def wanted():
        return wanted_share(cluster.pod("pod"))

    cluster.add_node("1x16Gi")
    cluster.apply(pod(prefix="kubeshare/", gpu_mem="1Gi"))
    cluster.wait_running("pod")

    cluster.kubectl(
        *ANNOTATE, "kubeshare/gpu_mem=2Gi", "cardshare/gpu_mem_limit=4Gi", "cardshare/idle_after=1h"
    )
    assert wanted() == Share(2048, memory_limit_mib=4096, idle_after=3600)
    cluster.kubectl(*ANNOTATE, "cardshare/gpu_mem_limit-", "cardshare/idle_after-")
    assert wanted() == Share(2048)
    cluster.apply(pod(prefix="kubeshare/", gpu_mem="3Gi", gpu_limit="0.5"))
    assert wanted() == Share(3072, limit=500)
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f", "-", stdin=pod(gpu_mem="25%"))
    assert wanted().fraction == 250

    assert 'write "1536Mi"' in denied(cluster, *ANNOTATE, "cardshare/gpu_mem=1.5")
    for key in (names.RESIZE, names.ALLOCATION, names.REPORT):
        assert "is part of the books" in denied(cluster, *ANNOTATE, f"{key}=1")
    for key, words in (
        (names.GPU_MEM, "make it with kubectl annotate"),
        (names.REPORT, "only cardshare's agent"),
    ):
        patch = json.dumps({"metadata": {"annotations": {key: "9Gi"}}})
        assert words in denied(cluster, "patch", "pod", "pod", "--subresource=status", "-p", patch)
    assert wanted().fraction == 250


def test_a_pod_of_a_queued_job_cannot_grow_by_shedding_its_label(cluster):
    cluster.add_node("1x16Gi")
    cluster.apply(labelled(pod(gpu_mem="2Gi"), {"kueue.x-k8s.io/podset": "main"}))
    cluster.wait_running("pod")
    cluster.kubectl("label", "pod", "pod", "kueue.x-k8s.io/podset-")
    assert "Kueue queue" in denied(cluster, *ANNOTATE, "cardshare/gpu_mem=3Gi")
    assert "is part of the books" in denied(cluster, *ANNOTATE, f"{names.QUEUED}-")


def test_a_namespaces_default_is_checked(cluster):
    words = ("--overwrite", "namespace", cluster.namespace)
    assert 'write "24h"' in denied(cluster, "annotate", *words, "cardshare/idle_after=1d")
    assert "under metadata.annotations" in denied(cluster, "label", *words, "cardshare/idle_after=1h")
    assert not cluster.kubectl("annotate", *words, "cardshare/idle_after=1h").stderr


@pytest.mark.chart_values({"dialects": ["hami", "kai", "kubeshare2"]})
def test_kais_keys_kubeshare_2s_labels_and_hamis_quota_reach_the_webhook(cluster):
    cluster.add_node("1x16Gi")
    request = "nvidia.com/container.main.gpu-memory.request"
    trial = pod(annotations={request: "4Gi"})
    wait_for(lambda: names.GPU_MEM in cluster.apply(trial, dry_run=True).stdout, "the dialects to be on")
    cluster.apply(
        pod(annotations={request: "4Gi"}), labelled(pod("labelled"), {"sharedgpu/gpu_request": "0.5"})
    )
    assert wanted_share(cluster.wait_running("pod", "labelled")[0]) == Share(4096)
    cluster.kubectl(*ANNOTATE, f"{request}=5Gi")
    cluster.kubectl("label", "--overwrite", "pod", "labelled", "sharedgpu/gpu_request=0.25")
    assert wanted_share(cluster.pod("pod")) == Share(5120)
    assert wanted_share(cluster.pod("labelled")).request == 250

    created = cluster.kubectl("create", "quota", "hami", "--hard=limits.nvidia.com/gpumem=3000")
    assert 'write requests.cardshare/gpu-memory: "3000"' in created.stderr


def test_a_limit_above_every_card_is_refused_at_apply_and_on_a_running_pod(cluster):
    def refusal(obj):
        return cluster.apply(obj, dry_run=True, check=False).stderr

    cluster.add_node("1x16Gi")
    large, fix = pod(gpu_mem="1Gi", gpu_mem_limit="20Gi"), 'is more than any card has; write "16Gi" or less'
    wait_for(lambda: fix in refusal(large), "the webhook to see the card")
    for obj in (large, workload("Deployment", large)):
        assert fix in denied(cluster, "apply", "-f", "-", stdin=obj)
    cluster.apply(pod(gpu_mem="1Gi"))
    cluster.wait_running("pod")
    assert fix in denied(cluster, *ANNOTATE, "cardshare/gpu_mem_limit=20Gi")


def test_a_dry_run_says_whether_a_change_would_fit_and_changes_nothing(cluster):
    def forecast(size):
        return cluster.kubectl(*ANNOTATE, f"cardshare/gpu_mem={size}", "--dry-run=server").stderr

    cluster.add_node("1x16Gi")
    cluster.apply(pod(gpu_mem="2Gi"), pod("neighbour", gpu_mem="8Gi"))
    cluster.wait_running("pod", "neighbour")
    wait_for(lambda: "would stay pending" in forecast("9Gi"), lambda: f"a warning, not {forecast('9Gi')!r}")
    assert not forecast("8Gi")
    assert wanted_share(cluster.pod("pod")) == Share(2048)
