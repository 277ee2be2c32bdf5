import copy

import pytest

from cardshare.admission.updates import judge_binding, judge_debug_containers, judge_update
from cardshare.settings import Settings
from tests.support.admission import admitted, env_of, patched
from tests.support.pods import container, pod, workload

SETTINGS = Settings()


def reasons(new, old):
    return [problem.reason for problem in judge_update(new, old, SETTINGS).problems]


def test_an_old_pod_that_was_never_injected_can_lose_its_finalizer():
    new = pod(gpu_mem="1.5")
    old = {**new, "metadata": {**new["metadata"], "finalizers": ["example.test/wait"]}}
    assert not any(judge_update(new, old, SETTINGS))


@pytest.mark.parametrize("kind", ["Pod", "SharePod"])
@pytest.mark.parametrize(
    ("keys", "change"),
    [
        ({"gpu_mem": "2Gi"}, "changed on"),
        ({}, "removed from"),
        ({"gpu_mem": "1Gi", "cards": "a"}, "added to"),
    ],
)
def test_our_keys_are_fixed_once_a_pod_exists(kind, keys, change):
    new, old = (obj if kind == "Pod" else workload(kind, obj) for obj in (pod(**keys), pod(gpu_mem="1Gi")))
    (problem,) = judge_update(new, old, SETTINGS).problems
    assert f"cannot be {change} an existing {kind}" in problem.message


def test_an_update_that_leaves_a_bad_share_alone_passes_with_a_warning():
    shell = container("shell", securityContext={"privileged": True})
    old = workload("Deployment", pod(gpu_mem="1.5", containers=[shell]))
    new = workload("Deployment", pod(gpu_mem="1.5", containers=[container(), shell]), replicas=9)
    verdict = judge_update(new, old, SETTINGS)
    assert (verdict.problems, len(verdict.warnings)) == ([], 2)


def test_an_update_is_refused_for_the_faults_that_it_brings():
    old = workload("Deployment", pod(gpu_mem="1.5"))
    assert reasons(workload("Deployment", pod(gpu_mem="1.5", spec={"nodeName": "n"})), old) == ["node_name"]


def test_an_update_of_the_share_must_mend_all_of_it():
    old = workload("Deployment", pod(gpu_mem="1.5"))
    assert reasons(workload("Deployment", pod(gpu_mem="1.5", gpu_limit="1")), old) == ["gpu_mem"]


def test_a_group_that_is_too_large_may_shrink_but_not_grow():
    def group(replicas):
        return workload(
            "StatefulSet", pod(gpu_mem="1Gi", gpu_request="0.5", shared_device="a"), replicas=replicas
        )

    assert [reasons(group(n), group(5)) for n in (4, 5, 6)] == [[], [], ["group"]]


def test_only_new_debug_containers_are_patched_and_they_get_no_card():
    old = admitted(pod(gpu_mem="1Gi", spec={"ephemeralContainers": [container("first")]}))
    new = copy.deepcopy(old)
    new["spec"]["ephemeralContainers"].append(container("second", env={"NVIDIA_VISIBLE_DEVICES": "all"}))
    first, second = patched(new, judge_debug_containers(new, old, SETTINGS).patch)["spec"][
        "ephemeralContainers"
    ]
    assert (env_of(first), env_of(second)) == ({}, {"NVIDIA_VISIBLE_DEVICES": "void"})

    new["spec"]["ephemeralContainers"][1] |= {
        "securityContext": {"privileged": True},
        "volumeMounts": [{"name": "cardshare", "mountPath": "/x"}],
    }
    assert [p.reason for p in judge_debug_containers(new, old, SETTINGS).problems] == ["privileged", "mount"]


@pytest.mark.parametrize(
    ("user", "keys", "has_share", "allowed"),
    [
        (SETTINGS.extender_user, {"cardshare/cards": "a"}, True, True),
        ("someone", {}, True, False),
        ("someone", {"cardshare/cards": "a"}, False, False),
        ("someone", {}, False, True),
    ],
)
def test_only_the_extender_binds_a_share_pod(user, keys, has_share, allowed):
    target = admitted(pod(gpu_mem="1Gi")) if has_share else pod()
    verdict = judge_binding({"metadata": {"annotations": keys}}, user, target, SETTINGS)
    assert (not verdict.problems) == allowed
