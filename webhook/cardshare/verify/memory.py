"""The checks of the memory cap. `bare` is a process with no hook, which shows what the card itself does."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from cardshare.hook.formats import Limits
from cardshare.k8s.quantity import MIB
from cardshare.verify.processes import Launcher, OutOfTime, Process, ProgramError
from cardshare.verify.report import Plan, Verdict, verdict
from cardshare.verify.routes import PIECE, ROUTES

_CAP_MIB, _OVERHEAD_MIB = 768, 256
_ROOM_MIB = _CAP_MIB - _OVERHEAD_MIB
_LEAST_MIB = _ROOM_MIB - PIECE // MIB
"""The driver may round a piece up, and then the last one does not fit."""
_MOST_MIB = _ROOM_MIB + 2 * PIECE // MIB
"""A route that has no cap stops here, so that it never fills the card."""
_CONTEXT_TOLERANCE_MIB = 32
_MODULES_CAP_MIB, _LARGE_MODULE_MIB = 1536, 2048
"""However small a context is, the large module passes the cap by more than the hook tolerates."""
_MODULES = "loads 128 MiB, not 2048"
_SIZES = {
    "cuDeviceTotalMem": ("device_total", _CAP_MIB),
    "cuMemGetInfo, total": ("total", _CAP_MIB),
    "cuMemGetInfo, free": ("free", _ROOM_MIB),
    "NVML": ("nvml_total", _CAP_MIB),
}


def plans(launcher: Launcher, bare: Process) -> Iterator[Plan]:
    """Yield the checks of sizes, routes, a context and a module. Each must run before the next is taken."""
    with ExitStack() as stack:
        pod = _CappedPod(launcher, bare, stack)
        for name, (method, mib) in _SIZES.items():
            yield Plan(f"size: {name}", f"{mib} MiB", partial(pod.check_size, method, mib))
        for route in ROUTES:
            yield Plan(
                f"cap: {route}", f"{_LEAST_MIB} to {_ROOM_MIB} MiB, twice", partial(pod.check_cap, route)
            )
    yield Plan("context", "counts for its real size", partial(_check_context, launcher, bare))
    yield Plan("module", _MODULES, partial(_check_modules, launcher, bare))


class _CappedPod:
    """One process serves all these checks, since a context takes up to a second to start."""

    def __init__(self, launcher: Launcher, bare: Process, stack: ExitStack) -> None:
        self._launcher, self._bare, self._stack = launcher, bare, stack
        self._process: Process | None = None

    def check_size(self, method: str, mib: int) -> Verdict:
        if obstacle := self._obstacle(method):
            return "skipped", obstacle
        seen = self._ask(method)
        return verdict(seen == mib * MIB, f"{seen // MIB} MiB")

    def check_cap(self, route: str) -> Verdict:
        """Fill the share and free it, twice: the second time shows that freed memory comes back."""
        if obstacle := self._obstacle("fill", route, PIECE):
            return "skipped", obstacle
        first, second = (self._ask("fill", route, _MOST_MIB * MIB) // MIB for _ in range(2))
        if all(_LEAST_MIB <= mib <= _ROOM_MIB for mib in (first, second)):
            return "passed", f"{first} and {second} MiB"
        self._discard()
        return "failed", f"{first} and {second} MiB" + (", never refused" if first >= _MOST_MIB else "")

    def _obstacle(self, method: str, *arguments: object) -> str | None:
        """Return why the card itself would not let a check pass."""
        try:
            self._bare.ask(method, *arguments)
        except OutOfTime:
            raise
        except ProgramError as error:
            return f"even with no hook, {error}"
        self._ask("total")  # This starts the process, whose context takes memory too.
        free_mib = self._bare.ask("free") // MIB
        return f"the card has only {free_mib} MiB free" if free_mib < _MOST_MIB else None

    def _ask(self, method: str, *arguments: object) -> int:
        try:
            if not self._process:
                self._process = self._stack.enter_context(
                    self._launcher.start(Limits(_CAP_MIB, _OVERHEAD_MIB))
                )
            return int(self._process.ask(method, *arguments))
        except ProgramError:
            self._discard()
            raise

    def _discard(self) -> None:
        """End the process, so that what one check left behind cannot fail the next."""
        self._stack.close()
        self._process = None


def _check_context(launcher: Launcher, bare: Process) -> Verdict:
    """Compare what a context counts for under `contextOverhead: auto` with what it takes from the card."""
    before = bare.ask("free")
    with launcher.start(Limits(bare.ask("total") // MIB, None)) as process:
        counted, real = process.used_bytes() // MIB, (before - bare.ask("free")) // MIB
    if abs(bare.ask("free") - before) > _CONTEXT_TOLERANCE_MIB * MIB // 2:
        return "skipped", "another program's use of the card changed meanwhile"
    return verdict(
        counted > max(real - _CONTEXT_TOLERANCE_MIB, 0), f"takes {real} MiB, counts for {counted} MiB"
    )


def _check_modules(launcher: Launcher, bare: Process) -> Verdict:
    """Load __device__ variables that fit under the cap, and then more than the whole cap."""
    if bare.ask("listed") is None:
        return "skipped", "NVML does not list the memory of each process, so the hook cannot measure a module"
    if (free_mib := bare.ask("free") // MIB) < 2 * _LARGE_MODULE_MIB:
        return "skipped", f"the card has only {free_mib} MiB free"
    # The hook explains its refusal on standard error, which the report would show as a warning.
    with launcher.start(Limits(_MODULES_CAP_MIB, None), logged=False) as process:
        small, large = (process.ask("load_variables", mib * MIB) for mib in (128, _LARGE_MODULE_MIB))
    seen = f"{'loads' if small else 'refuses'} 128 MiB, {'and' if large else 'not'} {_LARGE_MODULE_MIB}"
    return verdict(seen == _MODULES, seen)
