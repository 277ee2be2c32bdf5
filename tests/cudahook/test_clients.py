"""The ways that programs find the driver: cuGetProcAddress, NVIDIA's runtimes and its Python packages."""

import json
import sys

import pytest

from tests.cudahook import nvidia, simulator
from tests.cudahook.table import rows

PER_THREAD = 2
DRIVERS = "the driver's"


def script(pod, name, *arguments, **environment):
    result = pod.run(sys.executable, simulator.HERE / "scripts" / name, *arguments, **environment)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), result.stderr


def look_up(rig, questions, **environment):
    pod = rig.pod()
    symbols = json.dumps([row.symbol for row in rows("CUDA")])
    return script(
        pod, "lookups.py", pod.directory / "libcardshare.so", symbols, json.dumps(questions), **environment
    )


@pytest.mark.parametrize("environment", [{}, {"SIMCARD_PRIVATE_ADDRESSES": "1"}], ids=["exported", "private"])
def test_each_version_and_flag_selects_our_form_of_what_the_driver_selects(rig, environment):
    bases = {row.base for row in rows("CUDA")}
    questions, expected = [], []
    for form in (form for form in nvidia.forms() if form.base in bases):
        for version, flags in [
            (form.since + step, flags) for step in (-1, 0) for flags in (0, 1, PER_THREAD)
        ]:
            fitting = [
                each.symbol
                for each in nvidia.forms()
                if each.base == form.base
                and each.since <= version
                and (flags == PER_THREAD or not each.suffix)
            ]
            questions.append([form.base, version, flags])
            expected.append([0, 0, fitting[-1]] if fitting else [0, 2, None])
    assert look_up(rig, questions, **environment) == (expected, "")


def test_all_else_is_answered_as_the_driver_answers_it(rig):
    questions = [
        ["cuEventRecord", 12000, 0],
        ["cuNothing", 12000, 0],
        ["cuMemAlloc_v2", 12000, 0],
        ["cuMemAlloc", 99000, 0],
    ]
    assert look_up(rig, questions)[0] == [[0, 0, DRIVERS], [0, 1, None], [0, 1, None], [1, -1, None]]


def test_a_form_from_a_later_cuda_is_not_garbled_and_not_passed_over_in_silence(rig):
    questions = [["cuMemFree", 99000, 0], ["cuMemAlloc", 99000, 0]]
    answers, errors = look_up(rig, questions, SIMCARD_FUTURE="1", SIMCARD_PRIVATE_ADDRESSES="1")
    assert answers == [[0, 0, "cuMemFree_v2"], [0, 0, DRIVERS]]
    (line,) = errors.splitlines()
    assert "CUDA 99.0 has a form of cuMemAlloc" in line


@pytest.mark.parametrize("major", nvidia.RUNTIME_PACKAGES)
def test_what_the_real_runtime_looks_up_is_ours(rig, major, tmp_path):
    pod = rig.pod()
    hook = pod.directory / "libcardshare.so"
    kept, _ = script(pod, "runtime.py", nvidia.runtime(major), hook, SIMCARD_TRACE=str(tmp_path / "trace"))
    hooked = {row.symbol for row in rows("CUDA")} & kept.keys()
    assert {
        "cuInit",
        "cuMemAlloc_v2",
        "cuMemAllocAsync_ptsz",
        "cuLaunchKernel",
        "cuGraphLaunch_ptsz",
    } <= hooked
    assert {symbol: kept[symbol] for symbol in hooked if kept[symbol] != ["hook"]} == {}
    assert kept["cuEventRecord"] == ["driver"]


@pytest.mark.parametrize("per_thread", ["0", "1"])
def test_nvidias_python_packages_see_the_share(rig, per_thread):
    pod = rig.pod(1000, overhead_mib=300, limit=250)
    seen, errors = script(pod, "bindings.py", CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=per_thread)
    assert seen.pop("seconds") > 0.35, "a tenth of a second of work, at a quarter of the card"
    assert seen == {
        "refusals": ["CUDA_ERROR_OUT_OF_MEMORY"] * 4,
        "total": 1000,
        "free": 200,
        "nvml": [[1000, 800]] * 2,
    }
    assert errors == ""
