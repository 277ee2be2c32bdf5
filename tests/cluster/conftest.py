"""One sandbox for the whole session, and a clean corner of it for each test."""

import pytest

from tests.cluster.harness import Cluster, private_sandbox


@pytest.fixture(scope="session")
def sandbox():
    with private_sandbox() as shared:
        yield shared


@pytest.fixture
def cluster(sandbox):
    """A fresh namespace, and no GPU node. A server that the test stopped is started again after it."""
    with Cluster(sandbox) as fresh:
        yield fresh
        stopped = [name for name, process in sandbox.processes.items() if not process.running]
        for name in stopped:
            if not name[-1].isdigit():
                sandbox.processes[name].start()
        if stopped:
            sandbox.restart_servers()


@pytest.fixture
def reconfigure(sandbox):
    """`reconfigure(values)` upgrades the shared sandbox's chart for the length of one test."""
    yield sandbox.upgrade
    sandbox.upgrade({})
