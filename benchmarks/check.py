"""How the time and memory of `cardshare check` grow with its input."""

import os
import sys
import tempfile
from pathlib import Path

import yaml
from _reviews import pod

SIZES = (1, 100, 1000, 10_000)


def cost(file):
    """CPU seconds and peak MB of one run."""
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    argv = [sys.executable, "-m", "cardshare", "check", str(file)]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, argv, os.environ, file_actions=quiet), 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main():
    obj = pod()
    del obj["metadata"]["managedFields"]
    document = "---\n" + yaml.safe_dump(obj)
    print("| `cardshare check` on | File | CPU | Peak memory |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for count in SIZES:
            with (file := Path(folder, "pods.yaml")).open("w") as stream:
                stream.writelines([document] * count)
            seconds, peak = cost(file)
            size = file.stat().st_size / 1e6
            print(f"| {count:,} pod{'s' * (count > 1)} | {size:.1f} MB | {seconds:.2f} s | {peak:.0f} MB |")


if __name__ == "__main__":
    main()
