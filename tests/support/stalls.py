"""How long the host of a virtual machine has kept its processors from it.

A program that cannot run cannot launch, so the card idles, and no hook can give that time back.
"""

import os
from pathlib import Path


def _stolen_seconds():
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


class Stalls:
    """Counts from its making. It stays at zero on a machine that has its processors to itself."""

    def __init__(self):
        self._before = _stolen_seconds()

    def part_of(self, seconds):
        """The most that the stalls so far can have changed a share that was measured over `seconds`."""
        return (_stolen_seconds() - self._before) / seconds
