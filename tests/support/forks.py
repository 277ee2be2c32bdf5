"""Runs `cardshare` in a fork of a process that has done the imports, which are most of a command's time.

Each run is still a process of its own, with its own environment, outputs and exit status.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

_idle_parents = []


def run_cardshare(arguments, env, timeout):
    """Return what `subprocess.run` would for `python -m cardshare`. SIGALRM ends a command that overruns."""
    parent = _idle_parents.pop() if _idle_parents else _start_parent()
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        request = {
            "arguments": list(map(os.fspath, arguments)),
            "env": env,
            "cwd": str(Path.cwd()),
            "files": [os.devnull, stdout.name, stderr.name],
            "timeout": timeout,
        }
        print(json.dumps(request), file=parent.stdin, flush=True)
        status = int(parent.stdout.readline())
        _idle_parents.append(parent)
        done = subprocess.CompletedProcess(["cardshare", *arguments], status, stdout.read(), stderr.read())
    if status == -signal.SIGALRM:
        raise subprocess.TimeoutExpired(done.args, timeout, done.stdout, done.stderr)
    return done


def _start_parent():
    argv = [sys.executable, "-P", __file__]
    parent = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(parent.communicate)
    return parent


def _fork_for_each_request():
    for name in ("cardshare.cli.main", "cardshare.cli.status"):
        import_module(name)
    gc.freeze()  # Or each fork would copy all of its memory to collect garbage.
    for line in sys.stdin:
        if not (child := os.fork()):
            _become_cardshare(**json.loads(line))
            return
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def _become_cardshare(arguments, env, cwd, files, timeout):
    for descriptor, name in enumerate(files):
        os.dup2(opened := os.open(name, os.O_RDWR), descriptor)
        os.close(opened)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    signal.alarm(timeout)
    sys.argv[1:] = arguments
    runpy.run_module("cardshare", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _fork_for_each_request()
