"""What `verify` tells a real driver, compared with NVIDIA's headers and assembled by NVIDIA's ptxas."""

import ctypes
import re
import subprocess

import pytest

from cardshare.verify import abi, driver
from tests.cudahook import nvidia, simulator

HEADERS = "#include <stdio.h>\n#include <stddef.h>\n#include <cudaTypedefs.h>\n"


def evaluate(folder, expressions):
    """Return the value that C gives each expression."""
    prints = "".join(f'printf("%zu\\n", (size_t)({expression}));' for expression in expressions)
    (folder / "facts.c").write_text(f"{HEADERS}int main(void) {{{prints}}}")
    simulator.compile_c(folder / "facts", "-D__CUDA_API_VERSION_INTERNAL", folder / "facts.c")
    values = subprocess.check_output([folder / "facts"], text=True).split()
    return dict(zip(expressions, map(int, values), strict=True))


def test_the_constants_and_layouts_are_nvidias(tmp_path):
    facts = {}
    for name, value in vars(abi).items():
        if isinstance(value, int) and name != "CUDA_VERSION":
            facts[name] = value
        elif isinstance(value, type) and hasattr(value, "_fields_"):
            facts[f"sizeof({name})"] = ctypes.sizeof(value)
            for field in (field for field, _ in value._fields_ if not field.startswith("_")):
                facts[f"offsetof({name}, {field})"] = getattr(value, field).offset
                facts[f"sizeof((({name} *)0)->{field})"] = getattr(value, field).size
    assert len(facts) > 60
    assert evaluate(tmp_path, list(facts)) == facts


def declared_parameters(symbol):
    """Return the parameters of the form that cuGetProcAddress gives for `abi.CUDA_VERSION`."""
    base = symbol.removesuffix("_v2")
    forms = [f for f in nvidia.forms() if f.base == base and not f.suffix and f.since <= abi.CUDA_VERSION]
    assert forms[-1].symbol == symbol
    found = re.search(rf"PFN_{base}_v{forms[-1].since}\)\((.*?)\);", nvidia.header("cudaTypedefs.h"))
    return [] if found[1] == "void" else [re.sub(r"\w+$", "", each.strip()) for each in found[1].split(",")]


def test_each_parameter_and_what_it_points_to_has_nvidias_size(tmp_path):
    facts = set()
    for symbol, ours in abi.FUNCTIONS.items():
        for kind, theirs in zip(ours, declared_parameters(symbol), strict=True):
            facts.add((f"sizeof({theirs})", ctypes.sizeof(kind)))
            if hasattr(kind, "contents"):
                facts.add((f"sizeof(*({theirs})0)", ctypes.sizeof(kind._type_)))
    assert set(evaluate(tmp_path, list(dict(facts))).items()) == facts


@pytest.mark.parametrize("card", ["sm_50", "sm_75", "sm_80", "sm_90", "sm_100", "sm_120"])
def test_the_kernels_assemble_for_each_generation_of_card(tmp_path, card):
    def assembled(name, **sizes):
        (tmp_path / "source.ptx").write_bytes(driver.ptx(name, **sizes))
        ptxas = nvidia.packaged("nvidia-cuda-nvcc-cu12", "ptxas")
        command = [ptxas, "--verbose", "--warning-as-error", f"--gpu-name={card}", "source.ptx"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert f"entry function '{name}' for '{card}'" in done.stderr
        return done.stderr

    assembled("spin")
    sizes = assembled("deep", variables=1 << 31, stack=3000)
    assert f"{1 << 31} bytes gmem" in sizes and "3000 bytes stack frame" in sizes
