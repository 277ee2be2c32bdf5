"""Says which tests run alone, and how the others are shared out. Leaves out what this machine cannot run."""

import os
from contextlib import suppress
from pathlib import Path

import pytest

with suppress(ImportError):  # tests/gpu runs on plain pytest.
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    settings.load_profile("seeded")

# The tests start many processes, and each would compile what it imports again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

_TESTS = Path(__file__).parent
_NODE_SUITE = _TESTS / "node"
_ALONE = [_TESTS / name for name in ("cudahook", "gpu", "hook", "node", "verify")]
# Workers take the groups that begin so in this order, and then the rest, which are short. Long groups come
# first, so that the workers end together. A worker that leaves tests/cluster stops its shared sandbox.
_ORDER = (
    "install",
    "released/test_cluster",
    "cluster/test_planner",
    "cluster/test_churn",
    "cluster/test_failover",
    "cluster/test_reservations",
    "cluster/test_certificates",
    "cluster/test_sharepods",
    "cluster/upgrades",
    "cluster",
    "scheduling",
    "kube",
    "agent",
)


def pytest_itemcollected(item):
    if any(map(item.path.is_relative_to, _ALONE)):
        item.add_marker("alone")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("loadgroup", False):
        for item in items:
            item.add_marker(pytest.mark.xdist_group(_group(item)))
        items.sort(key=_turn)


def _group(item):
    """Name the tests that one worker runs in a row: a file, unless several share something that is costly."""
    if item.get_closest_marker("chart_values"):
        return "cluster/upgrades"
    return str(item.path.relative_to(_TESTS))


def _turn(item):
    """Tests with the same values of the chart follow each other, and so need only one upgrade."""
    group = _group(item)
    rank = next((index for index, start in enumerate(_ORDER) if group.startswith(start)), len(_ORDER))
    return rank, [str(mark.args) for mark in item.iter_markers("chart_values")]


def pytest_ignore_collect(collection_path):
    return True if collection_path == _NODE_SUITE and os.geteuid() != 0 else None


def pytest_terminal_summary(terminalreporter):
    if os.geteuid() != 0:
        terminalreporter.write_line(
            "tests/node was left out: a real kubelet needs root (sudo make test-node)"
        )
