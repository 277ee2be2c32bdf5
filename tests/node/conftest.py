"""One machine for the whole suite, and a fresh namespace on it for each test."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.node.images import ROOT
from tests.node.installation import Tenant, start


class ImageBuild:
    """The first build takes minutes, so it runs in the time that any earlier suites leave idle."""

    def __init__(self, niceness):
        self._folder = Path(tempfile.mkdtemp(prefix="cardshare-images-"))
        with (self._folder / "log").open("w") as log:
            argv = ["nice", "-n", str(niceness), sys.executable, "-m", "tests.node.images", self._folder]
            self._process = subprocess.Popen(
                argv, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )

    def move_to(self, destination):
        assert self._process.wait() == 0, (self._folder / "log").read_text()
        shutil.move(self._folder, destination)

    def end(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGINT)
            self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)


_BUILD = pytest.StashKey[ImageBuild]()


def pytest_collection_finish(session):
    if not session.config.option.collectonly and any("tenant" in item.fixturenames for item in session.items):
        session.stash[_BUILD] = build = ImageBuild(0 if "tenant" in session.items[0].fixturenames else 19)
        session.config.add_cleanup(build.end)


@pytest.fixture(scope="package")
def node(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("node")
    request.session.stash[_BUILD].move_to(directory / "images")
    with start(directory) as installation:
        yield installation


@pytest.fixture
def tenant(node):
    if node.own_pods():
        node.wait_ready()
    else:
        node.install()
    with Tenant(node) as fresh:
        yield fresh


def pytest_itemcollected(item):
    """Whichever test comes first also waits for the packages, the base and the image."""
    item.add_marker(pytest.mark.timeout(1800))
