"""The hook's table of entry points, read through the preprocessor."""

import subprocess
from functools import cache
from typing import NamedTuple

from tests.cudahook.rig import BUILD

TABLE = BUILD["SOURCE"] / "intercept" / "table.h"


class Row(NamedTuple):
    library: str
    symbol: str
    base: str
    since: int
    per_thread: bool
    parameters: str


@cache
def _expanded():
    row = "-DROW(library, symbol, base, since, twin, result, list)=@ library|symbol|base|since|twin|list"
    call = "-DCALL(symbol, list)=@ CALL|symbol|symbol|0|false|list"
    text = subprocess.check_output(["gcc", "-E", "-P", row, call, TABLE], text=True)
    cells = ([cell.strip() for cell in line.split("|")] for line in text.split("@")[1:])
    return [Row(a, b, c, int(since), twin == "true", list) for a, b, c, since, twin, list in cells]


def rows(*libraries):
    """The rows of "CUDA" and "MANAGEMENT" are hooked; those of "CALL" are only called."""
    return [row for row in _expanded() if row.library in libraries]
