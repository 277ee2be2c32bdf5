"""Builds the images that the test machine runs, from Debian's packages and the real Dockerfile.

Usage: python -m tests.node.images FOLDER | --base | --layers

The flags only fill the cache for a later build. --base needs nothing but the standard library.
"""

import configparser
import contextlib
import fcntl
import platform
import shutil
import subprocess
import sys
import time
from ast import literal_eval
from pathlib import Path

from cardshare.sandbox.tools import KUBERNETES_VERSION, cache_dir, kubernetes_tools
from tests.cudahook import simulator

ROOT = Path(__file__).parents[2]
CARDSHARE = "localhost/cardshare"
PAUSE = "localhost/pause:test"
SCHEDULER = "localhost/kube-scheduler"
WORKLOAD = "localhost/workload:test"

_BUILD = ("bud", "--layers", "--isolation=chroot", "--pull-never")
_WEEK = 7 * 24 * 3600
_BASE_PACKAGES = ("python3-venv", "ca-certificates", "libstdc++6")
_PACKAGES = {
    "containerd": "containerd",
    "runc": "runc",
    "/usr/lib/cni/bridge": "containernetworking-plugins",
    "buildah": "buildah",
    "mmdebstrap": "mmdebstrap",
    "ip": "iproute2",
}


def run(*argv):
    result = subprocess.run(
        [str(word) for word in argv], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert result.returncode == 0, f"{argv} failed:\n{result.stdout[-4000:]}"
    return result.stdout


def install_missing_packages():
    if missing := [package for program, package in _PACKAGES.items() if not shutil.which(program)]:
        run("apt-get", "update")
        run(
            "env",
            "DEBIAN_FRONTEND=noninteractive",
            "apt-get",
            "install",
            "--yes",
            "--no-install-recommends",
            *missing,
        )


def base_files():
    """Return Debian with Python, in place of python:slim, which would need a registry. It is made once."""
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    archive = cache_dir() / "node" / f"{release}+{'+'.join(_BASE_PACKAGES)}.tar"
    if not archive.exists():
        archive.parent.mkdir(parents=True, exist_ok=True)
        draft = archive.with_name("draft.tar")
        unwanted = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale", "man")]
        packages = f"--include={','.join(_BASE_PACKAGES)}"
        run("unshare", "--mount", "mmdebstrap", "--variant=essential", packages, *unwanted, release, draft)
        draft.replace(archive)
    return archive


class Builder:
    """buildah, with its storage in the user's cache, so that a build reuses the layers of the one before."""

    def __init__(self, folder):
        self._folder = folder
        # An overlay cannot lie on another, as it would when the suite itself runs in a container.
        nested = run("findmnt", "--noheadings", "--output=FSTYPE", "--target", folder).strip() == "overlay"
        self._driver = "vfs" if nested else "overlay"

    def _buildah(self, *words):
        storage = (
            f"--storage-driver={self._driver}",
            f"--root={self._folder}/root",
            f"--runroot={self._folder}/run",
        )
        return run("env", f"TMPDIR={self._folder}", "unshare", "--mount", "buildah", *storage, *words)

    def build_all(self, archives):
        """Write every image to the folder `archives`, for `ctr` to import."""
        archives.mkdir(exist_ok=True)
        for name, image in self.build_layers().items():
            self._export(image, archives / f"{name}.tar")

    def build_base(self):
        if PAUSE not in self._buildah("images", "--format={{.Name}}:{{.Tag}}").split():
            self._buildah("rm", "--all")
            self._buildah("from", "--name=base", "scratch")
            self._buildah("add", "base", base_files(), "/")
            self._buildah("config", "--env=PATH=/usr/local/bin:/usr/bin:/bin", "--cmd=sleep infinity", "base")
            self._buildah("commit", "--rm", "base", PAUSE)

    def build_layers(self):
        """Build every image into the storage, and return them by the names of their archives."""
        built = {"pause": PAUSE, "cardshare": f"{CARDSHARE}:test"}
        self.build_base()
        self._build_dockerfile(ROOT, built["cardshare"])
        context = self._folder / "context"
        context.mkdir(exist_ok=True)
        for image, program, rest in (
            (f"{SCHEDULER}:v{KUBERNETES_VERSION}", kubernetes_tools() / "kube-scheduler", ""),
            # The variable is as NVIDIA's CUDA images set it.
            (WORKLOAD, simulator.build() / "probe", "ENV NVIDIA_VISIBLE_DEVICES=all"),
        ):
            shutil.copy2(program, context)
            (context / "Dockerfile").write_text(f"FROM {PAUSE}\nCOPY {program.name} /usr/local/bin/\n{rest}")
            self._buildah(*_BUILD, f"--tag={image}", context)
            built[program.name] = image
        return built

    def build_cardshare(self, source, image, archive):
        """Build a checkout's Dockerfile as `image`, and write it to `archive`."""
        self._build_dockerfile(source, image)
        self._export(image, archive)

    def _build_dockerfile(self, source, image):
        downloads = cache_dir() / "node" / "build"
        downloads.mkdir(exist_ok=True)
        settings = _pip_settings()
        config = configparser.ConfigParser(interpolation=None)
        config["global"] = settings
        with (self._folder / "pip.conf").open("w") as file:
            config.write(file)
        named_files = [value for value in settings.values() if value.startswith("/") and Path(value).exists()]
        self._buildah(
            *(*_BUILD, f"--build-arg=BASE={PAUSE}"),
            f"--secret=id=pip,src={self._folder / 'pip.conf'}",
            f"--volume={downloads}:/root/.cache",
            *(f"--volume={path}:{path}:ro" for path in named_files),
            *(f"--tag={image}", source),
        )

    def _export(self, image, archive):
        self._buildah("push", image, f"docker-archive:{archive}:{image}")


@contextlib.contextmanager
def builder():
    """Give the one Builder, to one caller at a time. Its layers are dropped once they are a week old."""
    install_missing_packages()
    folder = cache_dir() / "node" / "layers"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        begun = folder / "begun"
        if not begun.exists() or time.time() - begun.stat().st_mtime > _WEEK:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            begun.touch()
        yield Builder(folder)


def _pip_settings():
    """Return how pip reaches its index on this machine, so that the build can too."""
    lines = run(sys.executable, "-m", "pip", "config", "list").splitlines()
    listed = {key.rpartition(".")[2]: value for key, _, value in (line.partition("=") for line in lines)}
    wanted = ("cert", "index-url", "extra-index-url", "trusted-host", "proxy", "default-timeout")
    return {key: literal_eval(listed[key]) for key in wanted if key in listed}


if __name__ == "__main__":
    with builder() as images:
        match sys.argv[1]:
            case "--base":
                images.build_base()
            case "--layers":
                images.build_layers()
            case folder:
                images.build_all(Path(folder))
