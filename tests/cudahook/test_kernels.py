"""Memory that kernels take with no call that allocates: their stacks, and their modules' variables."""

import pytest

from cardshare.hook.grant import Terms
from cardshare.k8s.quantity import MIB
from tests.cudahook.rig import OUT_OF_MEMORY
from tests.cudahook.simulator import SimulatedCard
from tests.cudahook.stage import Program, play

KIB = 1024
CAP_MIB, CONTEXT_MIB = 4096, 512
LOADERS = {"cuModuleLoadData": 0, "cuModuleLoadDataEx": 1, "cuModuleLoadFatBinary": 2, "cuModuleLoad": 3}


@pytest.fixture
def pod_with(rig):
    """On this card each KiB of stack takes 256 MiB."""
    rig.machine.set_cards([SimulatedCard(conditions=("sms=128", "threads=2048"), context_mib=CONTEXT_MIB)])
    return lambda overhead_mib=None: rig.pod(CAP_MIB, overhead_mib)


def launch(probe):
    return probe.code("launch", 1)


def capture(probe):
    stream = probe("stream")
    probe("capture", stream)
    code = probe.code("launch", 1, stream)
    return code or probe.code("instantiate", probe("capture_end", stream))


def build_graph(probe):
    return probe.code("instantiate", probe("kernel_graph"))


@pytest.mark.parametrize("overhead_mib", [None, CONTEXT_MIB], ids=["measured", "stated"])
def test_a_larger_stack_size_is_booked_before_the_driver_takes_it(rig, pod_with, overhead_mib):
    pod = pod_with(overhead_mib)
    probe = pod.start()
    assert probe.code("stack", 16 * KIB) == OUT_OF_MEMORY
    probe("stack", 15 * KIB)
    assert pod.used_mib() == rig.machine.peak() / MIB == CAP_MIB
    probe("stack", 2 * KIB)
    assert probe("info") == (CAP_MIB - CONTEXT_MIB - 256) * MIB
    probe("reset")
    assert pod.used_mib() == 0


@pytest.mark.parametrize("run", [launch, capture, build_graph])
@pytest.mark.parametrize("loader", ["module", "library"])
def test_a_kernel_whose_stacks_do_not_fit_is_refused_and_a_smaller_one_is_charged(rig, pod_with, loader, run):
    pod = pod_with()
    probe = pod.start()
    probe(loader, 0, 16 * KIB)
    assert run(probe) == OUT_OF_MEMORY
    assert (pod.usage().refusals, rig.machine.peak()) == (1, CONTEXT_MIB * MIB)
    probe = pod.start()
    probe(loader, 0, 5 * KIB)
    assert [run(probe), run(probe)] == [0, 0]
    assert probe("info") == CAP_MIB * MIB - rig.machine.used() == (CAP_MIB - 2 * CONTEXT_MIB - 1024) * MIB


def test_a_kernel_has_the_same_stacks_when_it_is_launched_as_a_function(pod_with):
    probe = pod_with().start()
    probe("library", 0, 16 * KIB)
    probe("kernel_load")
    assert launch(probe) == OUT_OF_MEMORY


def test_a_kernel_is_judged_again_once_its_stacks_have_been_given_back(rig, pod_with):
    probe = pod_with().start()
    probe("module", 0, 5 * KIB)
    probe("launch", 1)
    probe("stack", KIB)
    address = probe("alloc", probe("info"))
    assert launch(probe) == OUT_OF_MEMORY
    probe("free", address)
    assert (launch(probe), rig.machine.peak()) == (0, CAP_MIB * MIB)


@pytest.mark.parametrize("loader", LOADERS)
def test_a_module_whose_variables_do_not_fit_is_unloaded_again(rig, pod_with, loader):
    pod = pod_with()
    probe = pod.start()
    assert probe.code("module", 6144 * MIB, 0, LOADERS[loader]) == OUT_OF_MEMORY
    assert pod.used_mib() == rig.machine.used() / MIB == CONTEXT_MIB
    module = probe("module", 1024 * MIB, 0, LOADERS[loader])
    assert pod.used_mib() == CONTEXT_MIB + 1024
    probe("module_unload", module)
    probe("alloc", (CAP_MIB - CONTEXT_MIB) * MIB)


@pytest.mark.parametrize("before", [[], ["kernel_load", "info"]], ids=["by the launch", "earlier"])
def test_no_kernel_of_a_library_whose_variables_do_not_fit_is_launched(pod_with, before):
    probe = pod_with().start()
    library = probe("library", 6144 * MIB)
    for command in before:
        probe(command)
    assert [launch(probe), launch(probe)] == [OUT_OF_MEMORY] * 2
    (line,) = probe.stderr().splitlines()
    assert "takes this pod 2560 MiB past its cap" in line and "raise gpu_mem" in line
    probe("library_unload", library)
    probe("library", 1024 * MIB)
    assert launch(probe) == 0


def test_a_full_pod_can_still_load_a_little_code_and_then_allocates_no_more(pod_with):
    probe = pod_with().start()
    address = probe("alloc", 2 * MIB)
    probe("alloc", probe("info"))
    probe("library", 30 * MIB)
    probe("launch", 1)
    probe("free", address)
    assert probe.code("alloc", 2 * MIB) == OUT_OF_MEMORY


def test_a_slow_nvml_adds_little_to_the_loading_of_many_kernels(released_rig):
    """On the virtual clock. Measuring each of these loads would take 40 seconds."""
    released_rig.machine.set_cards([SimulatedCard(conditions=("listing=20",))])

    def seconds(pod):
        return play(released_rig, Program(pod, ["functions 1000 10"]))[0].replies[0][0] / 1e6

    assert seconds(released_rig.pod(4096, None)) < seconds(None) + 0.7


def test_new_kernels_still_run_after_a_shrink(pod_with):
    pod = pod_with()
    grant, probe = pod.grant(), pod.start()
    probe("module", 2048 * MIB)
    grant.set_terms(0, Terms(*[1024 * MIB] * 4))
    probe("library", 30 * MIB)
    assert launch(probe) == 0
