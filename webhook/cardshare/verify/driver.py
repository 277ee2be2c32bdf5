"""NVIDIA's driver through ctypes. A call that does not succeed raises DriverError."""

import ctypes
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib import resources
from string import Template
from typing import Any

from cardshare.verify import abi


class DriverError(Exception):
    """The driver is missing, or a call to it failed; the message says which."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


@contextmanager
def until_out_of_memory() -> Iterator[None]:
    """End the block quietly at the first allocation that is refused."""
    try:
        yield
    except DriverError as error:
        if error.code != abi.CUDA_ERROR_OUT_OF_MEMORY:
            raise


class Cuda:
    """The CUDA driver, with each function found by dlsym. Making one starts CUDA."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise DriverError(f"there is no NVIDIA driver here ({error})") from None
        self._functions: dict[str, Callable[..., int]] = {}
        try:
            self.call("cuInit", 0)
        except DriverError as error:
            cause = {
                abi.CUDA_ERROR_STUB_LIBRARY: "there is no NVIDIA driver here, only the CUDA toolkit's stub",
                abi.CUDA_ERROR_NO_DEVICE: "NVIDIA's driver finds no card",
            }.get(error.code or 0, "CUDA does not start")
            raise DriverError(f"{cause} ({error})", error.code) from None

    def call(self, name: str, *arguments: object) -> None:
        """Call one of `abi.FUNCTIONS`."""
        if name not in self._functions:
            self._functions[name] = ctypes.CFUNCTYPE(ctypes.c_int, *abi.FUNCTIONS[name])(self._address(name))
        if code := self._functions[name](*arguments):
            raise DriverError(f"{name} gave {self._error_name(code)}", code)

    def get(self, name: str, *arguments: object) -> int:
        """Call a function whose first parameter takes its answer, a number or a handle, and return that."""
        pointer: Any = abi.FUNCTIONS[name][0]
        answer = pointer._type_()
        self.call(name, answer, *arguments)
        return int(answer.value)

    def devices(self) -> list[int]:
        """Return the cards that this process sees."""
        return [self.get("cuDeviceGet", index) for index in range(self.get("cuDeviceGetCount"))]

    def name(self, device: int) -> str:
        """Return a card's model."""
        answer = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", answer, len(answer), device)
        return answer.value.decode(errors="replace")

    def uuid(self, device: int) -> str:
        """Return a card's UUID, as NVML writes it."""
        answer = ctypes.create_string_buffer(16)
        self.call("cuDeviceGetUuid_v2", answer, device)
        return f"GPU-{uuid.UUID(bytes=answer.raw)}"

    def enter(self, device: int) -> None:
        """Start the card's primary context, and make it the current one."""
        self.call("cuCtxSetCurrent", self.get("cuDevicePrimaryCtxRetain", device))

    def memory(self) -> tuple[int, int]:
        """Return the free and the total bytes of the current context's card."""
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.call("cuMemGetInfo_v2", free, total)
        return free.value, total.value

    def allocate(self, size: int) -> int | None:
        """Return the address of new memory, or None if CUDA is out of memory."""
        with until_out_of_memory():
            return self.get("cuMemAlloc_v2", size)
        return None

    def spin(self, stream: int | None, nanoseconds: int, *grids: int) -> None:
        """Launch a kernel that keeps the card busy for this long, once with each number of blocks."""
        self._launch(self._spin, stream, nanoseconds, *grids)

    def _launch(self, function: int, stream: int | None, parameter: int, *grids: int) -> None:
        """Launch a kernel that has one parameter, once with each number of blocks."""
        value = ctypes.c_uint64(parameter)
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(value))
        for blocks in grids:
            self.call("cuLaunchKernel", function, blocks, 1, 1, 1, 1, 1, 0, stream, parameters, None)

    def load(self, name: str, **sizes: int) -> int:
        """Return the module of one of this package's PTX files."""
        return self.get("cuModuleLoadData", ptx(name, **sizes))

    def run_deep(self, module: int, stream: int) -> None:
        """Launch the kernel of a module of deep.ptx, which ends at once."""
        self._launch(self.get("cuModuleGetFunction", module, b"deep"), stream, 0, 1)

    @cached_property
    def _spin(self) -> int:
        return self.get("cuModuleGetFunction", self.load("spin"), b"spin")

    def _address(self, name: str) -> int:
        try:
            return ctypes.cast(self._library[name], ctypes.c_void_p).value or 0
        except AttributeError:
            raise DriverError(f"the driver has no {name}") from None

    def _error_name(self, code: int) -> str:
        name = ctypes.c_char_p()
        self._library["cuGetErrorName"](code, ctypes.byref(name))
        return name.value.decode() if name.value else f"CUDA error {code}"


class RuntimeCuda(Cuda):
    """The same driver, with each function found by cuGetProcAddress, as the CUDA runtime finds them."""

    @cached_property
    def version(self) -> int:
        """Return the newest CUDA version that the driver serves, such as 12040 for 12.4."""
        return self.get("cuDriverGetVersion")

    def _address(self, name: str) -> int:
        if name in ("cuInit", "cuDriverGetVersion", "cuGetProcAddress"):
            return super()._address(name)
        if self.version < abi.CUDA_VERSION:
            raise DriverError(
                f"this driver is for CUDA {version_text(self.version)}, "
                f"and the checks need {version_text(abi.CUDA_VERSION)} or later"
            )
        address, base = ctypes.c_void_p(), name.removesuffix("_v2").encode()
        self.call("cuGetProcAddress", base, address, abi.CUDA_VERSION, abi.CU_GET_PROC_ADDRESS_LEGACY_STREAM)
        if not address.value:
            raise DriverError(f"the driver has no {name}")
        return address.value


def ptx(name: str, **sizes: int) -> bytes:
    """Return one of this package's PTX files, with the sizes filled in."""
    text = (resources.files("cardshare.verify") / f"{name}.ptx").read_text()
    return Template(text).substitute(sizes).encode()


def version_text(version: int) -> str:
    """Return a CUDA version as people write it."""
    return f"{version // 1000}.{version % 1000 // 10}"
