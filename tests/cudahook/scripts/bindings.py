"""Uses the card through NVIDIA's own Python packages, and prints what it saw."""

import ctypes
import json
import time

import pynvml
from cuda.bindings import driver

MIB = 1 << 20


def value(reply):
    assert reply[0] == driver.CUresult.CUDA_SUCCESS, reply
    return reply[-1]


value(driver.cuInit(0))
device = value(driver.cuDeviceGet(0))
value(driver.cuCtxSetCurrent(value(driver.cuDevicePrimaryCtxRetain(device))))
value(driver.cuMemAlloc(500 * MIB))

block = driver.CUmemAllocationProp()
block.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
refusals = [
    driver.cuMemAlloc(500 * MIB),
    driver.cuMemAllocAsync(500 * MIB, 0),
    driver.cuMemAllocManaged(500 * MIB, 1),
    driver.cuMemCreate(500 * MIB, block, 0),
]

kernel = value(driver.cuModuleGetFunction(value(driver.cuModuleLoadData(b"")), b"spin"))
began = time.monotonic()
for _ in range(100):
    value(driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, ((1_000_000,), (ctypes.c_int64,)), 0))
value(driver.cuCtxSynchronize())
seconds = time.monotonic() - began

pynvml.nvmlInit()
card = pynvml.nvmlDeviceGetHandleByIndex(0)
reports = [pynvml.nvmlDeviceGetMemoryInfo(card), pynvml.nvmlDeviceGetMemoryInfo(card, pynvml.nvmlMemory_v2)]
seen = {
    "refusals": [reply[0].name for reply in refusals],
    "total": value(driver.cuDeviceTotalMem(device)) // MIB,
    "free": driver.cuMemGetInfo()[1] // MIB,
    "nvml": [[report.total // MIB, report.used // MIB] for report in reports],
    "seconds": seconds,
}
print(json.dumps(seen))
