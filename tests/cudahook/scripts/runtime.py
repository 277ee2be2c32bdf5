"""Starts the libcudart that is named, and prints whose each function is that it looked up and kept.

The runtime keeps them in its own data, so this searches that for the hook's address and the driver's.
"""

import ctypes
import json
import os
import sys
from pathlib import Path

runtime, hook = (os.path.realpath(path) for path in sys.argv[1:])
ctypes.CDLL(runtime).cudaGetDeviceCount(ctypes.byref(ctypes.c_int()))

words, previous = set(), None
for line in Path("/proc/self/maps").read_text().splitlines():
    span, access, _, _, _, *name = line.split()
    start, end = (int(edge, 16) for edge in span.split("-"))
    if access.startswith("rw") and (name == [runtime] or (not name and previous == [runtime])):
        words.update(memoryview(ctypes.string_at(start, end - start)).cast("Q"))
    previous = name

kept = {}
for symbol, drivers in map(str.split, Path(os.environ["SIMCARD_TRACE"]).read_text().splitlines()):
    ours = ctypes.cast(getattr(ctypes.CDLL(hook), symbol, None), ctypes.c_void_p).value
    kept[symbol] = [whose for whose, at in [("hook", ours), ("driver", int(drivers))] if at in words]
print(json.dumps(kept))
