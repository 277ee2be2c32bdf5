"""What the hook adds to a launch and to an allocation, beside the same calls with no hook.

The driver is the tests' simulated one, whose calls cost next to nothing, so the difference is the hook's.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.cudahook.rig import open_rig

ROUNDS = 40
CALLS = 100_000


def compare(rig, pod, command, *prepare):
    """Nanoseconds a call, without the hook and with it: the best of many short rounds, taken in turn."""
    bare = rig.start([rig.driver / "probe"], env=rig.environment())
    bare("init")
    probes = [bare, pod.start()]
    for probe in probes:
        # libc's locks are cheaper until a process has had a second thread, as every CUDA process has.
        for step in ("background", "join", *prepare):
            probe(step)
    rounds = [[probe(command) / CALLS for probe in probes] for _ in range(ROUNDS)]
    for probe in probes:
        probe.kill()
    return [min(times) for times in zip(*rounds, strict=True)]


def measure(rig):
    yield "Launch, alone with no limit", compare(rig, rig.pod(), f"time_launches {CALLS}")
    rig.pod().start()  # With a neighbour on the card, launches need the lease.
    yield "Launch inside a lease", compare(rig, rig.pod(), f"time_launches {CALLS}")
    yield "Launch inside a lease, if every one is timed", compare(rig, rig.pod(), f"time_launches {CALLS} 1")
    for live in (10, 10_000):
        times = compare(rig, rig.pod(), f"time_allocations {CALLS}", f"hoard {live}")
        yield f"Allocate and free, {live:,} live", times


def main():
    print("| Call | No hook | With the hook | Added |\n|---|--:|--:|--:|")
    with open_rig() as rig:
        for name, (bare, hooked) in measure(rig):
            print(f"| {name} | {bare:.1f} ns | {hooked:.1f} ns | {hooked - bare:.1f} ns |")


if __name__ == "__main__":
    main()
