"""Runs in the probe pods: asks CUDA what the container has, and leaves that as its termination message."""

import ctypes
import json
import os
import uuid
from pathlib import Path

_OUT_OF_MEMORY = 2
_REPORT = Path("/dev/termination-log")


class _CudaError(Exception):
    def __init__(self, function: str, code: int) -> None:
        super().__init__(f"{function} gave CUDA error {code}")
        self.code = code


class _Cuda:
    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        self._call("cuInit", 0)

    def _call(self, function: str, *arguments: object) -> None:
        if code := self._library[function](*arguments):
            raise _CudaError(function, code)

    def _ask(self, kind: type[ctypes.c_int | ctypes.c_uint64], function: str, *arguments: object) -> int:
        answer = kind()
        self._call(function, ctypes.byref(answer), *arguments)
        return answer.value

    def devices(self) -> list[int]:
        count = self._ask(ctypes.c_int, "cuDeviceGetCount")
        return [self._ask(ctypes.c_int, "cuDeviceGet", index) for index in range(count)]

    def uuid(self, device: int) -> str:
        answer = ctypes.create_string_buffer(16)
        self._call("cuDeviceGetUuid", answer, device)
        return f"GPU-{uuid.UUID(bytes=answer.raw)}"

    def total_bytes(self, device: int) -> int:
        return self._ask(ctypes.c_uint64, "cuDeviceTotalMem_v2", device)

    def enter(self, device: int) -> None:
        context = self._ask(ctypes.c_uint64, "cuDevicePrimaryCtxRetain", device)
        self._call("cuCtxSetCurrent", ctypes.c_void_p(context))

    def grants(self, size: int) -> bool:
        try:
            self._ask(ctypes.c_uint64, "cuMemAlloc_v2", ctypes.c_size_t(size))
        except _CudaError as error:
            if error.code != _OUT_OF_MEMORY:
                raise
            return False
        return True


def look(cap: int | None) -> dict[str, object]:
    """The cards in sight and, given the pod's cap, whether a little is granted and too much is not."""
    seen: dict[str, object] = {"cards": []}
    try:
        cuda = _Cuda()
        devices = cuda.devices()
        seen["cards"] = [cuda.uuid(device) for device in devices]
        if cap and devices:
            seen["total"] = cuda.total_bytes(devices[0])
            cuda.enter(devices[0])
            seen["little"] = cuda.grants(1 << 20)
            seen["tooMuch"] = cuda.grants(cap)
    except (OSError, AttributeError, _CudaError) as error:
        seen["error"] = str(error)
    return seen


if __name__ == "__main__":
    _REPORT.write_text(json.dumps(look(int(os.environ.get("CARDSHARE_GPU_MEM", 0)))))
