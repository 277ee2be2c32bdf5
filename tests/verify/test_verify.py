"""`cardshare verify` on the simulated driver, with the hook that ships and with broken ones."""

import json
import subprocess
import sys
from functools import partial

import pytest
from typer.testing import CliRunner

from cardshare.cli import verify as cli
from cardshare.cli.main import build_app
from cardshare.verify import grants, memory
from cardshare.verify.processes import Launcher
from cardshare.verify.routes import ROUTES
from cardshare.verify.run import verify
from tests.cudahook import simulator
from tests.cudahook.rig import open_rig, released_library

TIME_CHECKS = ["limit 0.3", "requests 0.7 and 0.3", "cost"]
GRANT_CHECKS = ["resize: larger", "resize: smaller", "loan", "backstop"]


@pytest.fixture
def rig(monkeypatch):
    with open_rig() as rig:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(rig.driver))
        yield rig


@pytest.fixture
def run(rig, monkeypatch):
    """Run the command on a library, with short watches."""

    def run(library, *flags, **options):
        monkeypatch.setattr(cli, "verify", partial(verify, library, **{"watch_seconds": 0.5} | options))
        return CliRunner().invoke(build_app("verify"), ["verify", *flags])

    return run


def compiled(folder, source):
    (folder / "hook.c").write_text(f"#include <cuda.h>\n#include <stdlib.h>\n#include <unistd.h>\n{source}")
    simulator.compile_c(folder / "hook.so", "-shared", "-fPIC", folder / "hook.c")
    return folder / "hook.so"


def checks_of(done):
    return {check["name"]: check for check in json.loads(done.stdout)["checks"]}


def named(checks, result):
    return [name for name, check in checks.items() if check["result"] == result]


def test_the_hook_that_ships_passes(rig, run):
    done = run(released_library(), "-o", "json", watch_seconds=2)
    report, checks = json.loads(done.stdout), checks_of(done)
    # The cost is a timing of this machine, which benchmarks/hook.py takes.
    assert named(checks, "failed") in ([], ["cost"]), done.stdout
    assert done.exit_code == len(named(checks, "failed"))
    # A busy machine may leave a check of time undecided, but no other.
    assert set(named(checks, "skipped")) <= set(TIME_CHECKS)
    assert checks.keys() >= {
        "context",
        "module",
        *GRANT_CHECKS,
        *TIME_CHECKS,
        *(f"cap: {route}" for route in ROUTES),
    }
    (card,) = rig.machine.cards
    assert report["card"] == {"model": card.name, "uuid": card.uuid, "memoryMiB": card.memory_mib}
    assert report["messages"] == []


def test_a_hook_that_does_nothing_fails_every_check_of_memory_and_the_limit(run, tmp_path):
    done = run(compiled(tmp_path, ""), "-o", "json")
    checks = checks_of(done)
    assert done.exit_code == 1
    assert named(checks, "passed") in ([], ["cost"])
    assert set(named(checks, "skipped")) <= set(TIME_CHECKS)
    assert checks["cap: cuMemAlloc"]["measured"].endswith("never refused")
    assert checks["limit 0.3"]["result"] == "failed" or "not idle" in checks["limit 0.3"]["measured"]


def test_a_hook_that_misses_one_route_fails_that_check_and_the_text_says_so(run, tmp_path):
    broken = tmp_path / "hook.so"
    broken.write_bytes(
        released_library().read_bytes().replace(b"cuMemAllocManaged\0", b"cuMemAllocMangled\0")
    )
    done = run(broken, watch_seconds=0.1)
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert done.exit_code == 1
    assert [row for row in rows if row.startswith(("failed cap", "failed size"))] == [
        "failed cap: cuMemAllocManaged 448 to 512 MiB, twice 640 and 640 MiB, never refused"
    ]
    assert rows[1].startswith("card Simulated Card, 24564 MiB, GPU-")
    assert rows[2].startswith("driver 0.0.simulated, CUDA 13.")


def test_where_nvml_lists_no_processes_the_backstop_is_skipped_and_says_why(rig, tmp_path):
    rig.machine.set_cards([simulator.SimulatedCard(conditions=("nopids",))])
    launcher = Launcher(tmp_path, released_library(), 60)
    with launcher.start(None) as bare:
        *_, backstop = grants.plans(launcher, bare)
        result, measured = backstop.measure()
    assert result == "skipped" and "the backstop cannot act here" in measured


@pytest.mark.parametrize("context_mib", [100, 1100])
def test_the_check_of_modules_passes_whatever_a_context_takes(rig, tmp_path, context_mib):
    rig.machine.set_cards([simulator.SimulatedCard(context_mib=context_mib)])
    launcher = Launcher(tmp_path, released_library(), 60)
    with launcher.start(None) as bare:
        *_, module = memory.plans(launcher, bare)
        assert module.measure() == ("passed", "loads 128 MiB, not 2048")


def test_a_hook_that_hangs_fails_within_the_time_allowed(run, tmp_path):
    done = run(
        compiled(tmp_path, "__attribute__((constructor)) void hang(void) { pause(); }"), most_seconds=3
    )
    assert done.exit_code == 1
    assert "no answer in time" in done.stdout


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (
            "CUresult cuInit(unsigned flags) { return CUDA_ERROR_STUB_LIBRARY; }",
            "only the CUDA toolkit's stub",
        ),
        ("CUresult cuInit(unsigned flags) { return CUDA_ERROR_NO_DEVICE; }", "driver finds no card"),
        (
            "CUresult cuInit(unsigned flags) { return 0; }"
            "CUresult cuDriverGetVersion(int *version) { *version = 11020; return 0; }",
            "this driver is for CUDA 11.2, and the checks need 11.4",
        ),
        ("CUresult cuInit(unsigned flags) { abort(); }", "the program ended: Aborted"),
        (None, "there is no NVIDIA driver here"),
    ],
)
def test_with_no_usable_driver_it_says_so_and_exits_with_1(rig, run, tmp_path, source, cause):
    names = "CUresult cuGetErrorName(CUresult error, const char **name) { return 1; }"
    code = compiled(tmp_path, source + names).read_bytes() if source else b""
    (rig.driver / "libcuda.so.1").write_bytes(code)
    text, data = run(None), run(None, "-o", "json")
    assert (text.exit_code, data.exit_code) == (1, 1)
    assert cause in text.stderr
    assert cause in json.loads(data.stdout)["error"]


def test_under_the_hook_it_names_the_way_to_run_in_a_cluster(rig):
    cardshare = [sys.executable, "-m", "cardshare"]
    argv = [*cardshare, "run", "--gpu-mem", "1Gi", "--", *cardshare, "verify"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 2
    assert "cardshare doctor --probe --verify" in done.stderr
