"""A pod's requests, by the rules of `PodRequests` in Kubernetes' component-helpers."""

import pytest

from cardshare.k8s.host import requests_of
from cardshare.k8s.pods import host_ports


def asking(name, cpu, **more):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **more}


def sidecar(name, cpu):
    return asking(name, cpu, restartPolicy="Always")


def running(name, allocated, in_force):
    return {**asking(name, in_force), "allocatedResources": {"cpu": allocated}}


def pending(reason):
    return [{"type": "PodResizePending", "status": "True", "reason": reason}]


@pytest.mark.parametrize(
    ("spec", "cpu_milli"),
    [
        ({"containers": [asking("a", "1"), asking("b", "250m")]}, 1250),
        ({"containers": [asking("a", "1")], "initContainers": [asking("i", "3"), asking("j", "2")]}, 3000),
        ({"containers": [asking("a", "1")], "initContainers": [sidecar("s", "1"), asking("i", "3")]}, 4000),
        ({"containers": [asking("a", "1")], "initContainers": [asking("i", "3"), sidecar("s", "1")]}, 3000),
        ({"containers": [asking("a", "1")], "resources": {"requests": {"cpu": "5"}}}, 5000),
        ({"containers": [asking("a", "1")], "resources": {"requests": {"memory": "1Gi"}}}, 1000),
        ({"containers": [asking("a", "1")], "overhead": {"cpu": "100m"}}, 1100),
        ({"containers": [{"name": "a", "resources": {"limits": {"cpu": "2"}}}]}, 2000),
    ],
)
def test_containers_sidecars_and_the_pod_itself_add_up(spec, cpu_milli):
    assert requests_of({"spec": spec}).host.cpu_milli == cpu_milli


@pytest.mark.parametrize(
    ("asked", "allocated", "in_force", "conditions", "cores"),
    [
        ("100", "1", "1", pending("Infeasible"), 1),
        ("100", "1", "1", pending("Deferred"), 100),
        ("100", "2", "1", pending("Infeasible"), 2),
        ("1", "1", "4", [], 4),
        ("1", "4", "2", [], 4),
    ],
)
@pytest.mark.parametrize("in_a_sidecar", [False, True])
def test_an_in_place_resize_counts_as_the_scheduler_counts_it(
    asked, allocated, in_force, conditions, cores, in_a_sidecar
):
    spec, key = {"containers": [asking("a", asked)]}, "containerStatuses"
    if in_a_sidecar:
        spec = {"containers": [{"name": "main"}], "initContainers": [sidecar("a", asked)]}
        key = "initContainerStatuses"
    status = {key: [running("a", allocated, in_force)], "conditions": conditions}
    assert requests_of({"spec": spec, "status": status}).host.cpu_milli == cores * 1000


def test_every_other_resource_follows_the_same_rules():
    def limited(name, **more):
        return {
            "name": name,
            "resources": {"limits": {"example.com/fpga": "2", "hugepages-2Mi": "4Mi"}},
            **more,
        }

    spec = {"initContainers": [limited("i")], "containers": [limited("a"), limited("b")]}
    assert requests_of({"spec": spec}).other == (("example.com/fpga", 4), ("hugepages-2Mi", 8 << 20))


def test_only_containers_that_keep_running_take_host_ports():
    def listening(port, **more):
        return {"name": "c", "ports": [{"containerPort": 1}, {"hostPort": port}], **more}

    spec = {
        "initContainers": [listening(1), listening(2, restartPolicy="Always")],
        "containers": [listening(3)],
    }
    assert host_ports(spec) == (("TCP", "0.0.0.0", 2), ("TCP", "0.0.0.0", 3))


@pytest.mark.parametrize(
    ("spec", "best_effort"),
    [
        ({}, True),
        ({"overhead": {"cpu": "1"}}, True),
        ({"containers": [{"name": "a", "resources": {"limits": {"example.com/fpga": "1"}}}]}, True),
        ({"containers": [{"name": "a", "resources": {"limits": {"memory": "1Gi"}}}]}, False),
        ({"initContainers": [{"name": "a", "resources": {"requests": {"cpu": "1"}}}]}, False),
        ({"resources": {"limits": {"cpu": "1"}}}, False),
    ],
)
def test_a_pod_that_names_neither_cpu_nor_memory_is_best_effort(spec, best_effort):
    assert requests_of({"spec": {"containers": [{"name": "a"}], **spec}}).best_effort is best_effort
