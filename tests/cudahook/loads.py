"""Busy loops on the simulated card, for the tests and the benchmark."""

import time
from typing import NamedTuple

from tests.cudahook.simulator import busy

KERNEL, CONFIGURED, COOPERATIVE, GRAPH, MIXED = range(5)


class Load(NamedTuple):
    """A busy loop, as `probe` runs it. Times are in microseconds."""

    length: int
    way: int = KERNEL
    sync_every: int = 0
    pause: int = 0

    def start(self, probe, seconds):
        probe.send("load", self.length, int(seconds * 1e6), *self[1:])


def run(rig, seconds, *loads):
    """Runs each (probe, load) together. Returns when they began, and each one's kernels."""
    began = time.monotonic()
    for probe, load in loads:
        load.start(probe, seconds)
    assert [probe.reply()[0] for probe, _ in loads] == [0] * len(loads)
    return began, [rig.machine.runs(probe.pid) for probe, _ in loads]


def every_second(runs, start, end):
    return [
        busy(runs, start + step / 20, start + step / 20 + 1)
        for step in range(int((end - start - 1) * 20) + 1)
    ]
