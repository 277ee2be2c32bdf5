"""NVIDIA's headers and runtimes, from NVIDIA's own Python packages."""

import re
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

RUNTIME_PACKAGES = {11: "nvidia-cuda-runtime-cu11", 12: "nvidia-cuda-runtime-cu12", 13: "nvidia-cuda-runtime"}


def packaged(package, pattern):
    return next(Path(file.locate()) for file in metadata.files(package) if file.match(pattern))


def include_flags():
    headers = [packaged(RUNTIME_PACKAGES[13], "cuda.h"), packaged("nvidia-nvml-dev", "nvml.h")]
    return [f"-isystem{header.parent}" for header in headers]


def header(name):
    """A header of the newest CUDA, without its comments."""
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", packaged(RUNTIME_PACKAGES[13], name).read_text(), flags=re.S)


def runtime(major):
    return packaged(RUNTIME_PACKAGES[major], f"libcudart.so.{major}*")


@dataclass(frozen=True, order=True)
class Form:
    """One form of a driver function, as cuGetProcAddress knows it."""

    base: str
    since: int
    suffix: str
    symbol: str


@cache
def forms():
    """Every form in cudaTypedefs.h, old before new. A function's nth form is exported as NAME_vN."""
    found = re.findall(r"\*\s*PFN_(cu\w+?)_v(\d+)(_ptsz|_ptds|)\)", header("cudaTypedefs.h"))
    plain = {}
    for base, since, suffix in found:
        plain.setdefault(base, set()).update([] if suffix else [int(since)])

    def form(base, since, suffix):
        rank = sum(version <= since for version in plain[base])
        return Form(base, since, suffix, base + (f"_v{rank}" if rank > 1 else "") + suffix)

    return sorted({form(base, int(since), suffix) for base, since, suffix in found})
