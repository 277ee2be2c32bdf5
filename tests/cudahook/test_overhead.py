"""`contextOverhead: auto` charges a context what it takes of its card."""

import sys

import pytest

from cardshare.k8s.quantity import MIB
from tests.cudahook.rig import OUT_OF_MEMORY, wait_for
from tests.cudahook.simulator import SimulatedCard

# Each card's multiprocessors, their threads, and the MiB that users report for an empty context.
REPORTED = {
    "RTX 3090": (82, 1536, 256),
    "A100": (108, 2048, 414),
    "H200": (132, 2048, 520),
    "B200": (148, 2048, 616),
}


def pod_on(rig, context_mib, *conditions, memory_mib=4096, overhead_mib=None):
    rig.machine.set_cards([SimulatedCard(conditions=conditions, context_mib=context_mib)])
    return rig.pod(memory_mib, overhead_mib)


@pytest.mark.parametrize("conditions", [(), ("hostpids",)])
@pytest.mark.parametrize("context_mib", [150, 616, 1100])
def test_a_context_is_measured_so_a_full_pod_takes_exactly_its_cap(rig, context_mib, conditions):
    pod = pod_on(rig, context_mib, *conditions)
    first, second = pod.start(), pod.start()
    extra = second("context")
    assert pod.used_mib() == 3 * context_mib
    first("alloc", first("info"))
    assert rig.machine.used() == pod.usage().peak_bytes == 4096 * MIB
    second("context_destroy", extra)
    second("release")
    assert pod.used_mib() == 4096 - 2 * context_mib


def test_a_neighbour_that_allocates_meanwhile_does_not_disturb_the_measure(rig):
    pod = pod_on(rig, 414, "hostpids", memory_mib=8192)
    rig.pod(8192).start().send("race", 1024 * MIB, 60_000_000, 1)
    for count in range(1, 9):
        pod.start()
        assert pod.used_mib() == count * 414


@pytest.mark.parametrize("card", REPORTED)
def test_where_nvml_cannot_tell_the_estimate_is_at_most_a_tenth_too_large(rig, card):
    multiprocessors, threads, reported = REPORTED[card]
    pod = pod_on(rig, reported, "nopids", f"sms={multiprocessors}", f"threads={threads}")
    pod.start()
    assert reported <= pod.used_mib() <= 1.1 * reported


def test_without_nvml_and_without_lazy_loading_the_estimate_is_over_a_gibibyte(rig):
    pod = pod_on(rig, 1010)
    (rig.driver / "libnvidia-ml.so.1").unlink()
    script = (
        "from ctypes import *; driver = CDLL('libcuda.so.1');"
        "print(driver.cuInit(0), driver.cuDevicePrimaryCtxRetain(byref(c_void_p()), 0))"
    )
    result = pod.run(sys.executable, "-c", script, CUDA_MODULE_LOADING="EAGER")
    assert (result.stdout, result.stderr) == ("0 0\n", "")
    assert pod.usage().peak_bytes == 1028 * MIB


@pytest.mark.parametrize("command", ["init", "context"])
def test_the_true_size_decides_whether_a_context_fits(rig, command):
    pod = pod_on(rig, 700, memory_mib=600)
    assert pod.start("cuinit").code(command) == OUT_OF_MEMORY
    assert (pod.used_mib(), pod.usage().refusals, rig.machine.used()) == (0, 1, 0)
    pod = pod_on(rig, 150, memory_mib=200)
    pod.start("cuinit")(command)
    assert pod.used_mib() == 150


def test_a_context_that_started_unseen_is_measured(rig):
    probe = pod_on(rig, 520).start("cuinit")
    probe("unseen_context")
    assert probe("info") == (4096 - 520) * MIB


def test_what_a_context_takes_later_is_charged_until_it_is_given_back(rig):
    pod = pod_on(rig, 400)
    probe = pod.start()
    probe("alloc", 100 * MIB)
    library = probe("library", 512 * MIB)
    probe("kernel_load")
    left = (4096 - 400 - 100 - 512) * MIB
    wait_for(lambda: probe("info") == left)
    assert probe.code("alloc", left + 1) == OUT_OF_MEMORY
    probe("library_unload", library)
    probe("alloc", left + 512 * MIB)
    probe("reset")
    assert pod.used_mib() == 0


def test_a_stated_size_is_charged_whatever_the_card_takes(rig):
    pod = pod_on(rig, 616, overhead_mib=300)
    probe = pod.start()
    probe("module", 512 * MIB)
    assert probe("info") == (4096 - 300) * MIB
