"""The folder that the user lends to a sandbox. Nothing of theirs in it is overwritten."""

import contextlib
import fcntl
import shutil
from collections.abc import Iterator
from pathlib import Path

from cardshare.sandbox.errors import SandboxError

_LOCK = ".cardshare-sandbox"


class Folder:
    """Where a sandbox keeps each thing."""

    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.kubeconfig = self.root / "kubeconfig"
        self.kubectl = self.root / "bin" / "kubectl"
        self.logs = self.root / "logs"
        self.state = self.root / "state"

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for one sandbox, cleared of any earlier one. Only the logs stay afterwards."""
        with contextlib.ExitStack() as held:
            try:
                self._refuse_strangers_files()
                self.root.mkdir(parents=True, exist_ok=True)
                fcntl.flock(held.enter_context((self.root / _LOCK).open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._clear()
                self.state.mkdir(mode=0o700)
                self.kubectl.parent.mkdir(exist_ok=True)
            except BlockingIOError as error:
                raise SandboxError(
                    f"a sandbox already runs in {self.root}; stop it, or give another folder"
                ) from error
            except OSError as error:
                raise SandboxError(f"cannot use the folder {self.root}: {error.strerror}") from error
            held.callback(self._clear)
            yield

    def _refuse_strangers_files(self) -> None:
        if (self.root / _LOCK).exists():
            return
        for path in (self.kubeconfig, self.kubectl, self.state):
            if path.exists() or path.is_symlink():
                raise SandboxError(f"{path} exists and was not made by a sandbox; give another folder")

    def _clear(self) -> None:
        self.kubeconfig.unlink(missing_ok=True)
        self.kubectl.unlink(missing_ok=True)
        shutil.rmtree(self.state, ignore_errors=True)
