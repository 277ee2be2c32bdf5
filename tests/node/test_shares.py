"""What a share gives the programs in a pod."""

import pytest

from cardshare.agent.publish import published_cards
from cardshare.k8s.quantity import MIB
from tests.cluster.harness import wait_for
from tests.node.gpu import CARDS
from tests.node.installation import NODE_PATH
from tests.node.programs import BUSY, OUT_OF_MEMORY, holding, program, real_pod
from tests.support.pods import workload
from tests.support.stalls import Stalls

OVERHEAD = 300 * MIB
CAP = 1024 * MIB


def results(replies):
    return [reply[0] for reply in replies]


def wait_for_times(tenant, card, wanted):
    """A busy machine can spoil one look at the card's clock, so it gets several.

    The host's stalls may leave the card idle. They excuse no wrong split, and nothing above the sum.
    """
    seen, total = [], sum(wanted.values())

    def as_wanted():
        stalls = Stalls()
        seen.append(taken := tenant.sandbox.gpu.time_taken(card, *wanted, seconds=3))
        assert sum(taken) < total + 0.04, f"times of {wanted}, and saw {seen}"
        if sum(taken) <= max(total - 0.04 - stalls.part_of(3), 0):
            return False
        split = [part * total / sum(taken) for part in taken]
        return split == pytest.approx(list(wanted.values()), abs=0.04)

    wait_for(as_wanted, lambda: f"times of {wanted}, and saw {seen}")


def test_the_node_offers_what_its_driver_does_not_keep(tenant):
    node = tenant.api.get(NODE_PATH)
    assert [(card.uuid, card.memory_mib, card.fault) for card in published_cards(node)] == [
        (card.uuid, 24564, None) for card in CARDS
    ]
    assert node["status"]["allocatable"]["cardshare/gpu-memory"] == str(2 * 24564)


def test_two_pods_of_a_statefulset_read_the_same_card_from_their_environment(tenant):
    """Left to themselves, the first pod would join the rival, and the second would not fit there."""
    tenant.apply(real_pod("rival", gpu_mem="14Gi"))
    rivals_card = tenant.card_of("rival")
    member = real_pod("desk", gpu_mem="8Gi", shared_device="desktop")
    tenant.apply(workload("StatefulSet", member, replicas=2))
    tenant.wait_running("desk-0", "desk-1")
    seen = {tenant.run_in(name, "printenv", "CARDSHARE_CARDS") for name in ("desk-0", "desk-1")}
    (other_card,) = {card.uuid for card in CARDS} - {rivals_card}
    assert seen == {other_card}
    # The runtime rewrites the variable for the container's own process, and not for one that exec starts.
    assert "NVIDIA_VISIBLE_DEVICES=void" in tenant.run_in("desk-0", "cat", "/proc/1/environ").split("\0")


def test_a_program_is_refused_memory_past_the_cap_whatever_its_environment(tenant):
    tenant.apply(real_pod("plain", gpu_mem="1Gi"))
    tenant.apply(real_pod("preloading", program(env={"LD_PRELOAD": "libm.so.6"}), gpu_mem="1Gi"))
    tenant.wait_running("plain", "preloading")
    wait_for(lambda: tenant.hook_condition("plain") == "False", "the hook to be shown as unused")

    commands = ("init", f"alloc {CAP - OVERHEAD + MIB}", f"alloc {CAP - OVERHEAD}", "total")
    for name, launcher in (("plain", ()), ("plain", ("env", "-i")), ("preloading", ())):
        replies = tenant.probe(name, *commands, launcher=launcher)
        assert results(replies) == [0, OUT_OF_MEMORY, 0, 0]
        assert replies[-1][1] == CAP

    loaded = tenant.run_in("preloading", "cat", "/proc/self/maps")
    assert "libm.so.6" in loaded
    assert "libcardshare.so" in loaded
    wait_for(lambda: tenant.hook_condition("plain") == "True", "the hook to be shown as loaded")
    assert tenant.sandbox.metrics()["cardshare_pod_refused_allocations_total", "plain"] == 2


def test_two_containers_share_one_cap_and_a_third_gets_no_card(tenant):
    held = 200 * MIB
    other_user = program(name="second")
    other_user["securityContext"]["runAsUser"] = 2000
    containers = (program(*holding(held)), other_user, program(name="fluent-bit"))
    tenant.apply(real_pod("pair", *containers, gpu_mem="1Gi"))
    tenant.wait_printed("pair", 2)

    left = CAP - held - 2 * OVERHEAD
    replies = tenant.probe("pair", "init", f"alloc {left + MIB}", f"alloc {left}", container="second")
    assert results(replies) == [0, OUT_OF_MEMORY, 0]
    assert "libcuda" not in tenant.run_in("pair", "ls", "/usr/lib", container="fluent-bit")
    assert tenant.sandbox.metrics()["cardshare_pod_used_memory_bytes", "pair"] == held + OVERHEAD


def test_a_pod_cannot_rewrite_its_limits_or_its_hook(tenant):
    tenant.apply(real_pod("a", gpu_mem="1Gi"))
    tenant.wait_running("a")
    mounts = [line.split() for line in tenant.run_in("a", "cat", "/proc/mounts").splitlines()]
    assert {
        path: options[:2] for _, path, _, options, *_ in mounts if "cardshare" in path or "preload" in path
    } == {
        "/usr/local/cardshare": "ro",
        "/usr/local/cardshare/ledger": "rw",
        "/usr/local/cardshare/lease": "rw",
        "/etc/ld.so.preload": "ro",
        "/etc/ld-nix.so.preload": "ro",
    }
    assert tenant.run_in("a", "cat", "/etc/ld-nix.so.preload") == "/usr/local/cardshare/libcardshare.so"


def test_two_pods_on_a_card_get_their_shares_of_time(tenant):
    requests = {1: 0.7, 2: 0.3}
    for tag, request in requests.items():
        busy = program(*BUSY, env={"SIMCARD_TAG": str(tag)})
        tenant.apply(real_pod(f"p{tag}", busy, gpu_mem="1Gi", gpu_request=str(request), shared_device="both"))
    tenant.wait_running("p1", "p2")
    wait_for_times(tenant, tenant.card_of("p1"), requests)
    throttled = "cardshare_pod_throttled_seconds_total", "p2"
    wait_for(lambda: tenant.sandbox.metrics()[throttled] > 1, "the smaller share to have rested")


def test_the_limit_of_a_sharepod_holds(tenant):
    busy = program(*BUSY, env={"SIMCARD_TAG": "3"})
    keys = {"gpu_request": "0.5", "gpu_limit": "0.6", "gpu_mem": "10485760000"}
    tenant.apply(workload("SharePod", real_pod("limited", busy, prefix="kubeshare/", **keys)))
    wait_for_times(tenant, tenant.card_of("limited"), {3: 0.6})
    # What nvidia-smi prints is NVML's answer.
    ((_, _, total, _),) = tenant.probe("limited", "nvml 2")
    assert total == 10000 * MIB
    wait_for(lambda: tenant.hook_condition("limited") == "True", "the hook to be shown as loaded")
    assert "in force" in tenant.cardshare("why", "limited", "-n", tenant.namespace).stdout
    tenant.kubectl("delete", "sharepod", "limited")
