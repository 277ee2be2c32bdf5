"""Finds the processes that a command left behind, by a mark in the environment that they inherited."""

import contextlib
from pathlib import Path

MARK = "CARDSHARE_TEST_MARK"


def marked(value):
    """The command line of each live process whose environment has MARK=value, by its id."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"{MARK}={value}".encode() in (entry / "environ").read_bytes().split(b"\0"):
                found[int(entry.name)] = (entry / "cmdline").read_text().split("\0")
    return found
