"""One machine for the whole suite, and a fresh namespace on it for each test."""

import shutil

import pytest

from tests.node import images
from tests.node.installation import Tenant, start


@pytest.fixture(scope="package")
def node(tmp_path_factory):
    directory = tmp_path_factory.mktemp("node")
    (directory / "images").mkdir()
    images.install_missing_packages()
    images.Builder(directory / "build").build_all(directory / "images")
    with start(directory) as installation:
        shutil.rmtree(directory / "images")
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
