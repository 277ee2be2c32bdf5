"""The CUDA program that the checks run, with the hook or without.

It reads one call of a `Program` method from each line of standard input, and answers in a line of JSON.
"""

import ctypes
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import pynvml

from cardshare.hook import volume
from cardshare.verify import abi
from cardshare.verify.driver import DriverError, RuntimeCuda, until_out_of_memory, version_text
from cardshare.verify.routes import Allocator

_BUSY_KERNEL_NS = 2_000_000
_BATCH = 10


class Program:
    """It uses the first card that CUDA lists."""

    def is_hooked(self) -> bool:
        return volume.is_loaded_here()

    def start(self) -> None:
        """Start CUDA and run a first kernel, after which the context has its full size."""
        self._cuda = cuda = RuntimeCuda()
        self._device = cuda.get("cuDeviceGet", 0)
        cuda.enter(self._device)
        self._stream = cuda.get("cuStreamCreate", abi.CU_STREAM_NON_BLOCKING)
        self._events = [cuda.get("cuEventCreate", 0) for _ in range(4)]
        self._taken: list[int] = []
        self._allocator = Allocator(cuda, self._device, self._stream)
        cuda.spin(self._stream, 1000, 1)
        cuda.call("cuCtxSynchronize")

    def describe(self) -> dict[str, object]:
        """Return the card and the driver."""
        version = None
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            version = pynvml.nvmlSystemGetDriverVersion()
        return {
            "card": {
                "model": self._cuda.name(self._device),
                "uuid": self._cuda.uuid(self._device),
                "memoryMiB": self.device_total() >> 20,
            },
            "driver": {"version": version, "cuda": version_text(self._cuda.version)},
        }

    def device_total(self) -> int:
        return self._cuda.get("cuDeviceTotalMem_v2", self._device)

    def total(self) -> int:
        return self._cuda.memory()[1]

    def free(self) -> int:
        return self._cuda.memory()[0]

    def nvml_total(self) -> int:
        return int(pynvml.nvmlDeviceGetMemoryInfo(self._nvml_card()).total)

    def listed(self) -> int | None:
        """Return the bytes of all the processes that NVML lists on the card, or None if it cannot."""
        with suppress(pynvml.NVMLError):
            sizes = [p.usedGpuMemory for p in pynvml.nvmlDeviceGetComputeRunningProcesses(self._nvml_card())]
            return sum(sizes) if sizes and None not in sizes else None
        return None

    def _nvml_card(self) -> object:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetHandleByUUID(self._cuda.uuid(self._device))

    def take(self, size: int) -> bool:
        """Allocate, and keep the memory until `give_back`. Return False if CUDA is out of memory."""
        if address := self._cuda.allocate(size):
            self._taken.append(address)
        return bool(address)

    def give_back(self) -> None:
        while self._taken:
            self._cuda.call("cuMemFree_v2", self._taken.pop())

    def load_variables(self, size: int) -> bool:
        """Load a module that has this much in __device__ variables, and run it. False if memory runs out."""
        with until_out_of_memory():
            module = self._cuda.load("deep", variables=size, stack=8)
            self._cuda.run_deep(module, self._stream)
            return True
        return False

    def fill(self, route: str, most: int) -> int:
        return self._allocator.fill(route, most)

    def keep_busy(self, begin: float, end: float) -> tuple[float, float]:
        """Keep work queued from now until `end`, and measure from `begin`; both are of time.monotonic().

        Return the seconds of work that the card did for each second of its own clock, and the part of
        the time that this process was kept off the CPU.
        """
        first, last = self._events[:2]
        self._launch_until(begin)
        self._cuda.call("cuEventRecord", first, self._stream)
        waited = _seconds_kept_waiting()
        kernels = self._launch_until(end)
        self._cuda.call("cuEventRecord", last, self._stream)
        self._cuda.call("cuEventSynchronize", last)
        milliseconds = ctypes.c_float()
        self._cuda.call("cuEventElapsedTime", milliseconds, first, last)
        seconds = milliseconds.value / 1e3
        return kernels * _BUSY_KERNEL_NS / 1e9 / seconds, (_seconds_kept_waiting() - waited) / seconds

    def _launch_until(self, end: float) -> int:
        """Launch batches, and return the number of kernels. The queue never runs dry, and stays short."""
        one, other = self._events[2:]
        batches = 0
        while not batches or time.monotonic() < end:
            self._cuda.spin(self._stream, _BUSY_KERNEL_NS, *[1] * _BATCH)
            self._cuda.call("cuEventRecord", one, self._stream)
            # An event that has never been recorded counts as complete.
            self._cuda.call("cuEventSynchronize", other)
            one, other = other, one
            batches += 1
        return batches * _BATCH

    def run_short_kernels(self, count: int, nanoseconds: int) -> tuple[float, float]:
        """Give each kernel a new grid. Return the seconds that all took, and those spent off the CPU."""
        waited, began = _seconds_kept_waiting(), time.perf_counter()
        self._cuda.spin(self._stream, nanoseconds, *range(1, count + 1))
        self._cuda.call("cuStreamSynchronize", self._stream)
        return time.perf_counter() - began, _seconds_kept_waiting() - waited


def _seconds_kept_waiting() -> float:
    """Return how long this process's threads have waited for a CPU, and a hypervisor has held one back."""
    seconds = int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            seconds += int((thread / "schedstat").read_text().split()[1]) / 1e9
    return seconds


if __name__ == "__main__":
    program = Program()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            print(json.dumps({"value": getattr(program, method)(*arguments)}), flush=True)
        except (DriverError, pynvml.NVMLError) as error:
            print(json.dumps({"error": str(error)}), flush=True)
