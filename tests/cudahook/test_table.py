"""The table and abi.h, held against NVIDIA's own headers."""

import re
import subprocess
from fnmatch import fnmatchcase

from tests.cudahook import nvidia, simulator
from tests.cudahook.rig import BUILD
from tests.cudahook.table import rows

ABI = BUILD["SOURCE"] / "intercept" / "abi.h"

# A name with one of these words may take memory, give it back, or run something.
SUSPECT = re.compile(
    "Alloc|Create|Launch|Load|Instantiate|Upload|Import|Retain|AddNode|Map[A-Z]|Map$|Mapped|Free|Trim|Batch"
)

NOT_HOOKED = {
    "it is host memory": ["cuMemAllocHost", "cuMemHostAlloc", "cuMemFreeHost", "cuLinkCreate"],
    "it runs on the host": ["cuLaunchHostFunc"],
    "it only asks, or takes no memory": [
        "cuMemGetAllocation*", "cuMemAddressFree", "cuGraphMem*NodeGetParams", "cuModuleGetLoadingMode",
        "cuFuncIsLoaded", "cuTensorMap*", "cu*RetainUserObject", "cuUserObject*", "cuGraph*BatchMemOpNode*",
        "cuStreamBatchMemOp", "cuMemDiscard*", "cuMemPrefetchBatchAsync",
    ],
    "it copies, and copies are not card time": [
        "cuMemcpy*BatchAsync", "cuFabricCpyBatchAsync", "cuMemBatchDecompressAsync",
    ],
    "it takes effect when the graph is launched, which is hooked": ["cuGraphAddMemFreeNode"],
    "it is a small object that the context's overhead covers": [
        "cuEventCreate", "cuStreamCreate*", "cuGraphCreate", "cuGraphConditionalHandleCreate", "cuTex*Create",
        "cuSurfObjectCreate", "cuGreenCtx*Create", "cuMulticastCreate", "cuLogicalEndpoint*",
    ],
    "what it takes is measured before the next new kernel is launched": ["cuLibraryLoad*", "cuFuncLoad"],
    "it is a view of memory that was charged where it was made": [
        "cuMemImportFromShareableHandle", "cuMemPoolImport*", "cuMemMapArrayAsync",
    ],
    "graphics memory is not capped": ["cuImportExternal*", "cuExternalMemoryGetMapped*", "cuGraphics*"],
}  # fmt: skip


def test_every_function_that_allocates_or_launches_is_hooked_or_has_a_reason():
    declared = re.findall(r"CUresult\s+CUDAAPI\s+(cu\w+)", nvidia.header("cuda.h"))
    suspects = {re.sub(r"(_v\d)?(_pt[a-z]{2})?$", "", name) for name in declared if SUSPECT.search(name)}
    left = suspects - {row.base for row in rows("CUDA")}
    patterns = [pattern for group in NOT_HOOKED.values() for pattern in group]
    assert {name for name in left if not any(fnmatchcase(name, each) for each in patterns)} == set()
    assert [each for each in patterns if not any(fnmatchcase(name, each) for name in left)] == []


def test_a_hooked_function_is_hooked_in_all_its_forms_and_in_order():
    for base in {row.base for row in rows("CUDA")}:
        ours = [(row.symbol, row.since, row.per_thread) for row in rows("CUDA") if row.base == base]
        assert ours == [(f.symbol, f.since, bool(f.suffix)) for f in nvidia.forms() if f.base == base]


def test_the_hook_knows_which_cuda_it_was_checked_against():
    newest = re.search(r"#define CUDA_VERSION (\d+)", nvidia.header("cuda.h"))[1]
    assert f"NEWEST_KNOWN_CUDA {newest}" in (BUILD["SOURCE"] / "intercept" / "proc_address.c").read_text()


def test_the_parameters_are_those_that_nvidia_documents(tmp_path):
    """For the functions that the hook only calls, this also shows that they are documented."""
    lines = ["#define __CUDA_API_VERSION_INTERNAL", "#include <cudaTypedefs.h>", "#include <nvml.h>"]
    types = {form.symbol: f"PFN_{form.base}_v{form.since}{form.suffix}" for form in nvidia.forms()}
    for index, row in enumerate(rows("CUDA", "CALL")):
        lines.append(f"{types[row.symbol]} check{index} = (CUresult(*){row.parameters})0;")
    lines += [f"nvmlReturn_t {row.symbol}{row.parameters};" for row in rows("MANAGEMENT")]
    (tmp_path / "check.c").write_text("\n".join(lines))
    simulator.compile_c(tmp_path / "check.o", "-c", tmp_path / "check.c")


def test_the_constants_and_layouts_are_nvidias(tmp_path):
    text = ABI.read_text()
    facts = [
        *re.findall(r"(\w+) = \w+,", text),
        "CU_STREAM_PER_THREAD",
        "sizeof(CUdevice)",
        "sizeof(CUdeviceptr)",
    ]
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", text, flags=re.S):
        facts.append(f"sizeof({name})")
        for field in re.findall(r" (?!unused)(\w+);", body):
            facts += [f"offsetof({name}, {field})", f"sizeof((({name} *)0)->{field})"]
    prints = "".join(f'printf("{fact} %zu\\n", (size_t)({fact}));' for fact in facts)

    def printed(*headers):
        includes = "".join(f"#include {header}\n" for header in ["<stdio.h>", "<stddef.h>", *headers])
        (tmp_path / "facts.c").write_text(f"{includes}int main(void) {{{prints}}}")
        simulator.compile_c(tmp_path / "facts", "-D__CUDA_API_VERSION_INTERNAL", tmp_path / "facts.c")
        return subprocess.check_output([tmp_path / "facts"], text=True).splitlines()

    assert len(facts) > 100
    assert printed(f'"{ABI}"') == printed("<cuda.h>", "<nvml.h>")
