"""The hook's promises on a physical card, which must be otherwise idle."""

import os
import subprocess

import pytest

NO_HOOK = {}
POINTS = 0.03

# About 100 µs, 1 ms and 50 ms on a card that runs at 1.5 to 2 GHz.
SHORT, MIDDLING, LONG = 200_000, 2_000_000, 80_000_000


@pytest.mark.parametrize(
    "allocator", ["backend:native", "expandable_segments:True", "backend:cudaMallocAsync"]
)
def test_the_cap_holds_with_each_of_pytorchs_allocators(pod, job, allocator):
    seen = job(pod(2048) | {"PYTORCH_CUDA_ALLOC_CONF": allocator}, "fill", 64).go().result()
    assert seen["total_mib"] == [2048, 2048]
    assert all(2048 - 300 - 128 <= mib <= 2048 - 300 for mib in seen["got_mib"])


def test_nvidia_smi_shows_the_share(pod):
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    assert subprocess.check_output(query, env={**os.environ, **pod(2048)}, text=True).split()[0] == "2048"


def test_graphs_are_captured_and_replayed_under_a_limit(pod, job):
    assert job(pod(limit=300), "replay").go().result() == 20


@pytest.mark.parametrize(("cycles", "as_graph"), [(SHORT, 0), (MIDDLING, 0), (LONG, 0), (10 * MIDDLING, 1)])
def test_the_limit_holds_in_every_second(pod, job, cycles, as_graph):
    length = job(NO_HOOK, "spin_seconds", cycles, as_graph).go().result()
    counts = job(pod(limit=600), "spins_each_second", cycles, as_graph, 7).go().result()
    # Counting whole launches can be out by one in a second.
    assert [count * length for count in counts[1:]] == pytest.approx([0.6] * 6, abs=POINTS + length)
    assert sum(counts[1:]) * length / 6 == pytest.approx(0.6, abs=POINTS)


def test_two_rivals_get_their_requests(pod, job):
    length = job(NO_HOOK, "spin_seconds", MIDDLING, 0).go().result()
    rivals = {
        request: job(pod(request=request), "spins_each_second", MIDDLING, 0, 8) for request in (700, 300)
    }
    for rival in rivals.values():
        rival.go()
    for request, rival in rivals.items():
        assert sum(rival.result()[1:-1]) * length / 6 >= request / 1000 - POINTS


def test_overhead_alone_and_beside_an_idle_neighbour(pod, job):
    def step(environment):
        return job(environment, "training_step_seconds").go().result()

    bare, alone = step(NO_HOOK), step(pod())
    job(pod(), "replay")
    in_a_lease = step(pod())
    print(f"a step takes {bare * 1e3:.2f} ms; alone x{alone / bare:.3f}; in a lease x{in_a_lease / bare:.3f}")
    assert alone < 1.02 * bare
    assert in_a_lease < 1.1 * bare
