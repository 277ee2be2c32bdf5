"""Memory that the simulated driver gives out where the hook cannot see it, as nvidia-ml-py reads it."""

import json
import sys

from cardshare.k8s.quantity import MIB

LIST_PROCESSES = """
import json, pynvml
pynvml.nvmlInit()
card = pynvml.nvmlDeviceGetHandleByIndex(0)
lists = pynvml.nvmlDeviceGetComputeRunningProcesses, pynvml.nvmlDeviceGetGraphicsRunningProcesses
print(json.dumps([sorted([each.pid, each.usedGpuMemory >> 20] for each in ask(card)) for ask in lists]))
"""


def test_nvml_lists_a_process_for_each_kind_of_work_with_all_of_its_memory(released_rig):
    pod = released_rig.pod(overhead_mib=300)
    compute, both, graphics, ended = pod.start(), pod.start(), pod.start(None), pod.start(None)
    compute("module", 50 * MIB)
    both("graphics", 100 * MIB)
    for mib in (900, 700):
        graphics("graphics", mib * MIB)
    ended("graphics", 10 * MIB)
    ended.kill()
    assert json.loads(pod.run(sys.executable, "-c", LIST_PROCESSES).stdout) == [
        sorted([[compute.pid, 350], [both.pid, 400]]),
        sorted([[both.pid, 400], [graphics.pid, 700]]),
    ]
    assert (pod.used_mib(), released_rig.machine.used()) == (600, 1450 * MIB)
