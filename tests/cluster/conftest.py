"""One sandbox for all of these tests, and a clean corner of it for each."""

import pytest

from tests.cluster.harness import Cluster, Release, private_sandbox

CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")


@pytest.fixture(scope="package")
def release():
    with private_sandbox() as shared:
        yield Release(shared)


@pytest.fixture
def sandbox(request, release):
    """The shared sandbox, with the values of the test's `chart_values` mark, or else the usual ones."""
    mark = request.node.get_closest_marker("chart_values")
    release.ensure(mark.args[0] if mark else release.usual_values)
    return release.sandbox


@pytest.fixture
def cluster(sandbox):
    """A fresh namespace, and no GPU node. A server that the test stopped is started again after it."""
    with Cluster(sandbox) as fresh:
        yield fresh
        if not all(process.running for process in sandbox.processes.values()):
            for name in CONTROL_PLANE:
                sandbox.processes[name].start()
            sandbox.restart_servers()
