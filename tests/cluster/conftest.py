"""One sandbox for all of these tests, and a clean corner of it for each."""

import pytest

from tests.cluster.harness import Cluster, private_sandbox

CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")


@pytest.fixture(scope="package")
def sandbox():
    with private_sandbox() as shared:
        yield shared


@pytest.fixture
def cluster(sandbox):
    """A fresh namespace, and no GPU node. A server that the test stopped is started again after it."""
    with Cluster(sandbox) as fresh:
        yield fresh
        if not all(process.running for process in sandbox.processes.values()):
            for name in CONTROL_PLANE:
                sandbox.processes[name].start()
            sandbox.restart_servers()


@pytest.fixture
def reconfigure(sandbox):
    """`reconfigure(values)` upgrades the shared sandbox's chart for the length of one test."""
    yield sandbox.upgrade
    sandbox.upgrade({})
