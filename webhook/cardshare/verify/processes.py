"""Starts the CUDA program of the checks, with the files that a pod gets or with no hook."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from cardshare.hook import volume
from cardshare.hook.formats import Limits
from cardshare.hook.grant import Ask, Grant


class ProgramError(Exception):
    """The program gave no answer, or a call to the driver failed; the message says which."""


class OutOfTime(ProgramError):
    """The checks have used all the time that they have."""


class Process:
    """A running `cardshare.verify.program`."""

    def __init__(self, child: subprocess.Popen[str], deadline: float, directory: Path | None) -> None:
        assert child.stdin and child.stdout
        self._child, self._questions, self._answers = child, child.stdin, child.stdout
        self._deadline, self._directory = deadline, directory

    @property
    def directory(self) -> Path:
        """Return the volume of a process that has the hook."""
        assert self._directory
        return self._directory

    def used_bytes(self) -> int:
        """Return the memory that the hook counts for the process, as the agent would read it."""
        usage = volume.read_usage(self.directory)
        return usage.used_bytes if usage else 0

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of the program, and return its value."""
        self.send(method, *arguments)
        return self.receive()

    def borrow(self, size: int, grant: Grant, serve: Callable[[Ask], object]) -> bool:
        """Allocate, and `serve` each ask that the hook makes meanwhile. Return whether it succeeded."""
        self.send("take", size)
        while self._answers not in self._readable(grant):
            grant.drain()
            if (account := grant.account(0)) and account.ask:
                serve(account.ask)
        return bool(self.receive())

    def _readable(self, *others: Grant) -> list[IO[str] | Grant]:
        left = self._deadline - time.monotonic()
        files: list[IO[str] | Grant] = [self._answers, *others]
        if left <= 0 or not (ready := select.select(files, [], [], left)[0]):
            raise OutOfTime("no answer in time")
        return ready

    def send(self, method: str, *arguments: object) -> None:
        """Start a call. If the program has ended, `receive` says how."""
        with suppress(BrokenPipeError):
            os.write(self._questions.fileno(), f"{json.dumps([method, *arguments])}\n".encode())

    def receive(self) -> Any:
        """Wait for the value of the call that `send` started."""
        self._readable()
        if not (line := self._answers.readline()):
            code = self._child.wait()
            how = f"exit status {code}" if code >= 0 else signal.strsignal(-code)
            raise ProgramError(f"the program ended: {how}")
        answer = json.loads(line)
        if "error" in answer:
            raise ProgramError(answer["error"])
        return answer["value"]


class Launcher:
    """Its processes share one card's lease and one log, and must all have answered within `seconds`."""

    def __init__(
        self, folder: Path, library: Path | None, seconds: float, variables: Mapping[str, str] | None = None
    ) -> None:
        self._folder, self._library, self._variables = folder, library, dict(variables or {})
        self._deadline = time.monotonic() + seconds
        self._log = folder / "stderr"
        self._log.touch()

    @contextmanager
    def start(self, limits: Limits | None, *, logged: bool = True) -> Iterator[Process]:
        """Run the program until the block ends, as a pod of its own with these limits, or with no hook."""
        directory = Path(tempfile.mkdtemp(dir=self._folder)) if limits else None
        if directory and limits:
            lease = self._folder / volume.LEASE
            volume.lay_out(directory, limits, lease=lease, seen_at=directory, library=self._library)
        environment = (volume.environment_under(directory) if directory else os.environ) | self._variables
        command = [sys.executable, "-P", "-m", "cardshare.verify.program"]
        pipe = subprocess.PIPE
        with (
            (self._log if logged else Path(os.devnull)).open("ab") as log,
            subprocess.Popen(
                command, env=environment, stdin=pipe, stdout=pipe, stderr=log, text=True
            ) as child,
        ):
            try:
                process = Process(child, self._deadline, directory)
                if directory and not process.ask("is_hooked"):
                    raise volume.VolumeError(
                        f"the hook does not load from {self._folder.parent}; set TMPDIR to a directory that "
                        "is not mounted noexec, and has no space, colon or dollar sign in its name"
                    )
                process.ask("start")
                yield process
            finally:
                child.kill()

    def messages(self) -> list[str]:
        """Return each different line that the programs, the hook or the driver wrote to standard error."""
        return list(dict.fromkeys(self._log.read_text(errors="replace").splitlines()))
