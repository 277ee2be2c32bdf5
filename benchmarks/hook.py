"""What the hook adds to a launch and to an allocation, and the shares of time that pods get under it.

The driver is the tests' simulated one, whose calls cost next to nothing, so the difference is the hook's.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.cudahook.loads import GRAPH, Load, every_second, run
from tests.cudahook.rig import open_rig

PROCESSES = 8
ROUNDS = 8
CALLS = 100_000
SECONDS = 4

# Each pod's request, limit and busy loop.
SCENES = {
    "Limit 0.6, kernels of 100 µs": [(0, 600, Load(100))],
    "Limit 0.6, kernels of 50 ms": [(0, 600, Load(50_000))],
    "Limit 0.6, graphs of 10 ms": [(0, 600, Load(10_000, GRAPH))],
    "Requests 0.7, 0.2, 0.1; kernels of 1 ms, 100 µs, 50 ms": [
        (700, 1000, Load(1000)),
        (200, 1000, Load(100)),
        (100, 1000, Load(50_000)),
    ],
    "Request 0.8, busy for 10 ms in every 50; a greedy neighbour": [
        (800, 1000, Load(10_000, sync_every=1, pause=40_000)),
        (0, 1000, Load(1000)),
    ],
    "Request 0.7, pausing 1 ms after every 5; a greedy neighbour with 0.3": [
        (700, 1000, Load(5000, sync_every=1, pause=1000)),
        (300, 1000, Load(1000)),
    ],
}


def rounds(rig, pod, command, prepare):
    """Nanoseconds a call, without the hook and with it, in rounds taken in turn."""
    bare = rig.start([rig.driver / "probe"], env=rig.environment())
    bare("init")
    probes = [bare, pod.start()]
    for probe in probes:
        # libc's locks are cheaper until a process has had a second thread, as every CUDA process has.
        for step in ("background", "join", *prepare):
            probe(step)
    times = [[probe(command) / CALLS for probe in probes] for _ in range(ROUNDS)]
    for probe in probes:
        probe.kill()
    return times


def compare(rig, pod, command, *prepare):
    """The best round of several processes, since where one lies in memory moves it by a few nanoseconds."""
    times = [each for _ in range(PROCESSES) for each in rounds(rig, pod, command, prepare)]
    return [min(column) for column in zip(*times, strict=True)]


def costs(rig):
    yield "Launch, alone with no limit", compare(rig, rig.pod(), f"time_launches {CALLS}")
    rig.pod().start()  # With a neighbour on the card, launches need the lease.
    yield "Launch inside a lease", compare(rig, rig.pod(), f"time_launches {CALLS}")
    yield "Launch inside a lease, when it is timed", compare(rig, rig.pod(), f"time_launches {CALLS} 1")
    for live in (10, 10_000):
        times = compare(rig, rig.pod(), f"time_allocations {CALLS}", f"hoard {live}")
        yield f"Allocate and free, {live:,} live", times


def lowest_and_highest_shares(pods):
    with open_rig() as rig:
        loads = [(rig.pod(request=request, limit=limit).start(), load) for request, limit, load in pods]
        began, runs = run(rig, SECONDS, *loads)
    seconds = [every_second(each, began + 0.2, began + SECONDS) for each in runs]
    return ", ".join(f"{min(each) * 100:.0f} to {max(each):.0%}" for each in seconds)


def main():
    print("| Call | No hook | With the hook | Added |\n|---|--:|--:|--:|")
    with open_rig() as rig:
        for name, (bare, hooked) in costs(rig):
            print(f"| {name} | {bare:.1f} ns | {hooked:.1f} ns | {hooked - bare:.1f} ns |")
    print("\n| Pods | Card time of each, in any one second |\n|---|---|")
    for name, pods in SCENES.items():
        print(f"| {name} | {lowest_and_highest_shares(pods)} |")


if __name__ == "__main__":
    main()
