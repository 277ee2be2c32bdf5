"""Pods that share a card, on the virtual clock."""

import pytest

from tests.cudahook import releases, scenes
from tests.cudahook.loads import GRAPH, Load
from tests.cudahook.rig import OUT_OF_MEMORY
from tests.cudahook.stage import POINTS, Program, play

BUSY = Load(1000)


def shares(rig, *pods, seconds=2, **options):
    return [each.share(0.2, seconds) for each in scenes.steady_loops(rig, pods, seconds, **options)]


def near(*shares):
    return pytest.approx(list(shares), abs=POINTS)


@pytest.mark.parametrize("stall", [0, 3000])
@pytest.mark.parametrize(
    "pods",
    [
        [(700, BUSY), (200, Load(100)), (100, Load(50_000))],
        [(700, Load(1000, sync_every=10)), (300, Load(5000, GRAPH))],
        [(800, Load(100)), (0, Load(20_000)), (0, Load(20_000))],
        [(125, Load(length, sync_every=200_000 // length)) for length in (100, 1000, 5000, 20_000) * 2],
    ],
    ids=lambda pods: "/".join(str(request) for request, _ in pods),
)
def test_under_contention_each_gets_its_request(released_rig, pods, stall):
    """While the only pod that may run is kept off the CPU, the card idles."""
    loads = [(released_rig.pod(request=request), load) for request, load in pods]
    for share, (request, _) in zip(shares(released_rig, *loads, stall=stall), pods, strict=True):
        assert share >= max(request / 1000 * (0.95 if stall else 1) - POINTS, 0.01)


def test_what_nobody_requested_is_split_evenly_by_pod_not_by_process(rig):
    first, *others = shares(rig, (rig.pod(request=400), BUSY), *[(rig.pod(), BUSY)] * 3)
    assert [first, sum(others)] == near(0.7, 0.3)


def test_a_pod_with_several_streams_gets_its_request(released_rig):
    streams = Program(released_rig.pod(request=300), ["streams 2000000 8 2000 1"])
    outcomes = play(released_rig, streams, Program(released_rig.pod(request=700), [BUSY.command(2)]))
    assert [each.share(0.2, 2) for each in outcomes] == near(0.3, 0.7)


def beside_a_greedy_neighbour(rig, command):
    """Return the share of the command alone, then those of it and a neighbour that request 0.7 and 0.3."""
    (alone,) = play(rig, Program(None, [command]))
    greedy = Program(rig.pod(request=300), [Load(1400, sync_every=10).command(1.5)])
    both = play(rig, Program(rig.pod(request=700), [command]), greedy)
    return [each.share(0.3, 1.5) for each in (alone, *both)]


@pytest.mark.parametrize("launches", ["20 0 25", "20 500 25", "8 300 15", "40 400 60"])
def test_a_pod_that_its_host_limits_leaves_the_rest_of_its_request_to_its_neighbour(released_rig, launches):
    alone, *both = beside_a_greedy_neighbour(released_rig, f"streams 1500000 1 {launches}")
    assert both == near(alone, 0.98 - alone)


@pytest.mark.parametrize(
    "command", ["streams 1500000 1 60 170 50", "streams 1500000 1 20 40 25", "polls 1500000 1500"]
)
def test_a_pod_that_waits_for_the_card_is_not_left_to_the_slices(released_rig, command):
    alone, first, second = beside_a_greedy_neighbour(released_rig, command)
    assert first >= min(alone, 0.7) - 0.05
    assert second >= 0.3 - POINTS


def test_a_request_that_equals_its_limit_is_met_beside_long_kernels(released_rig):
    held = released_rig.pod(request=500, limit=500)
    greedy = [(released_rig.pod(), Load(50_000)) for _ in range(2)]
    first, *others = shares(released_rig, (held, BUSY), *greedy)
    assert [first, sum(others)] == near(0.5, 0.5)


def test_time_that_a_pod_leaves_idle_goes_to_its_neighbour(released_rig):
    light = released_rig.pod(request=800), Load(10_000, sync_every=1, pause=40_000)
    assert shares(released_rig, light, (released_rig.pod(request=100), BUSY)) == near(0.2, 0.8)


def test_brief_pauses_of_a_pod_that_claims_the_card_are_filled_and_both_get_their_requests(released_rig):
    pausing = released_rig.pod(request=700), Load(5000, sync_every=1, pause=1000)
    assert shares(released_rig, pausing, (released_rig.pod(request=300), BUSY)) == near(0.7, 0.3)


@pytest.mark.parametrize("length", [100, 1000, 20_000])
def test_filling_pauses_gives_a_neighbour_no_more_than_its_share(released_rig, length):
    pausing = released_rig.pod(request=800), Load(10_000, sync_every=1, pause=700)
    first, _ = shares(released_rig, pausing, (released_rig.pod(request=200), Load(length)))
    assert first >= 0.8 - (POINTS if length <= 1000 else 2 * POINTS)


def test_a_small_share_with_long_kernels_holds_in_every_second(released_rig):
    asked = [(700, BUSY), (200, Load(100)), (100, Load(50_000))]
    pods = [(released_rig.pod(request=request), load) for request, load in asked]
    for outcome, (request, _) in zip(scenes.steady_loops(released_rig, pods, 6), asked, strict=True):
        seconds = outcome.every_second(0.25, 6)
        assert [min(seconds), max(seconds)] == near(request / 1000, request / 1000)


def test_a_pod_that_synchronises_after_each_short_kernel_is_not_left_to_the_slices(released_rig):
    """With no hook it gets under a tenth, since it waits out a neighbour's slice after each kernel."""
    pods = [
        (released_rig.pod(request=500), load) for load in (Load(200, sync_every=1), Load(1000, sync_every=50))
    ]
    assert min(shares(released_rig, *pods)) > 0.43


@pytest.mark.parametrize("executable", ["probe", "probe-per-thread"])
@pytest.mark.parametrize("direction", [0, 1], ids=["cuMemcpyDtoH", "cuMemcpy"])
def test_nor_is_one_that_waits_in_a_copy(released_rig, direction, executable):
    reader = Program(released_rig.pod(request=500), [f"reads 2000000 200 {direction}"], executable=executable)
    neighbour = Program(released_rig.pod(request=500), [Load(1000, sync_every=50).command(2)])
    assert min(each.share(0.2, 2) for each in play(released_rig, reader, neighbour)) > 0.43


def test_a_request_is_met_once_a_neighbours_queue_has_drained(released_rig):
    assert [scenes.behind_a_queue(released_rig, True, 20_000)] == near(0.9)


@pytest.mark.parametrize("fate", ["idle", "stopped", "killed"])
def test_a_pod_that_claims_the_card_does_not_block_its_neighbour_when_it_stops(rig, fate):
    commands = {
        "idle": [BUSY.command(0.3), "at 1500000"],
        "stopped": ["fate 300000 700000", BUSY.command(1.5)],
        "killed": ["fate 300000", BUSY.command(1.5)],
    }
    claimant, neighbour = play(
        rig, Program(rig.pod(request=990), commands[fate]), Program(rig.pod(request=10), [BUSY.command(1.5)])
    )
    assert [claimant.share(0.05, 0.3), neighbour.share(0.45, 1)] == near(0.98, 1)
    if fate == "stopped":
        assert claimant.share(1.05, 1.5) > 0.99 - POINTS


def test_a_stream_that_waits_for_the_host_blocks_neither_the_host_nor_a_neighbour(rig):
    commands = ["at 1000", "stream", "wait 3", "launch 100 3 299", "at 900000", "signal", "sync 3"]
    waiting, neighbour = play(
        rig, Program(rig.pod(request=900), commands), Program(rig.pod(), [BUSY.command(1)])
    )
    assert len(waiting.ends) == 300 and waiting.ends[-1] < 1
    assert [neighbour.share(0.1, 0.9)] == near(1)


@pytest.mark.parametrize(
    "pods",
    [[(100, BUSY)], [(0, BUSY), (0, Load(200, sync_every=1))], [(500, BUSY), (500, Load(5000))]],
    ids=["alone", "best effort", "equal requests"],
)
def test_where_the_drivers_slices_are_enough_nothing_is_timed_or_held_back(rig, pods):
    programs = [Program(rig.pod(request=request), [load.command(0.3), "events"]) for request, load in pods]
    assert [each.replies[-1][0] for each in play(rig, *programs)] == [0] * len(pods)
    assert not any(program.pod.usage().throttled_seconds for program in programs)


def test_a_neighbour_counts_only_while_it_has_work(released_rig):
    neighbour = Program(released_rig.pod(request=800), [BUSY.command(0.2), "at 3000000"])
    commands = [BUSY.command(1.5), "events", BUSY.command(0.5), "events"]
    outcome, _ = play(released_rig, Program(released_rig.pod(), commands), neighbour)
    assert 0 < outcome.replies[1][0] == outcome.replies[3][0]


def test_a_neighbour_that_waits_for_seconds_of_its_own_work_still_counts(released_rig):
    first = Program(released_rig.pod(), [Load(100_000, sync_every=30).command(14)])
    second = Program(released_rig.pod(request=800), ["at 1500000", Load(100_000, sync_every=40).command(12)])
    assert [play(released_rig, first, second)[1].share(6, 13)] == near(0.9)


@pytest.mark.parametrize("neighbour", [False, True])
def test_new_grids_cost_next_to_nothing(released_rig, neighbour):
    bare, hooked = (scenes.new_grids(released_rig, hooked, neighbour=neighbour) for hooked in (False, True))
    assert hooked <= 1.05 * bare


def test_best_effort_pods_with_short_bursts_fill_each_others_pauses(released_rig):
    bare, hooked = (sum(scenes.short_bursts(released_rig, hooked)) for hooked in (False, True))
    assert hooked >= 0.95 * bare


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({}, {}, (0.5, 0.5)),
        ({"request": 800}, {}, (0.9, 0.1)),
        ({}, {"request": 800}, (0.1, 0.9)),
        ({"limit": 300}, {}, (0.3, 0.7)),
        ({}, {"limit": 300}, (0.7, 0.3)),
        ({"request": 300, "limit": 300}, {"request": 400, "limit": 400}, (0.3, 0.4)),
    ],
    ids=str,
)
def test_a_pod_of_the_previous_release_and_a_new_one_each_keep_their_share(released_rig, old, new, expected):
    pods = (releases.pod(released_rig, releases.PREVIOUS, **old), BUSY), (released_rig.pod(**new), BUSY)
    outcomes = scenes.steady_loops(released_rig, pods)
    assert [each.share(0.2, 3) for each in outcomes] == near(*expected)
    for outcome, share in zip(outcomes, (old, new), strict=True):
        assert max(outcome.every_second(0, 3)) <= share.get("limit", 1000) / 1000 + POINTS
        assert min(outcome.share(n / 4, n / 4 + 0.25) for n in range(1, 12)) > 0


@pytest.mark.parametrize("survivor", [0, 1], ids=["old", "new"])
def test_neither_of_them_waits_for_the_other_once_that_has_died(released_rig, survivor):
    pods = [releases.pod(released_rig, releases.PREVIOUS, request=500), released_rig.pod(request=500)]
    programs = [Program(pod, ["fate 320000"] * (pod != pods[survivor]) + [BUSY.command(1)]) for pod in pods]
    assert [play(released_rig, *programs)[survivor].share(0.45, 1)] == near(1)


def test_a_pod_of_the_first_release_and_a_new_one_both_work_and_pass_no_limit(released_rig):
    old = releases.pod(released_rig, releases.FIRST, request=300, limit=300)
    outcomes = scenes.steady_loops(released_rig, [(old, BUSY), (released_rig.pod(limit=400), BUSY)])
    for outcome, limit in zip(outcomes, (0.3, 0.4), strict=True):
        seconds = outcome.every_second(0, 3)
        assert limit / 2 - POINTS <= min(seconds) <= max(seconds) <= limit + POINTS
    probe = old.start()
    probe("alloc", 1 << 30)
    assert probe.code("alloc", 1) == OUT_OF_MEMORY
