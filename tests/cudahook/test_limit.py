"""The limit, as the simulated card's own log shows it on the virtual clock."""

import pytest

from tests.cudahook import scenes
from tests.cudahook.loads import CONFIGURED, COOPERATIVE, GRAPH, MIXED, Load
from tests.cudahook.stage import POINTS, Program, play


def near(share):
    return pytest.approx(share, abs=POINTS)


def assert_at_limit_in_every_second(outcome, limit, end):
    shares = outcome.every_second(outcome.runs[0][0], end)
    assert (min(shares), max(shares)) == near((limit / 1000, limit / 1000))


@pytest.mark.parametrize(
    ("limit", "load", "executable"),
    [
        (600, Load(100), "probe"),
        (100, Load(8), "probe"),
        (300, Load(100, sync_every=1), "probe"),
        (600, Load(1000, CONFIGURED), "probe-per-thread"),
        (600, Load(7000, COOPERATIVE), "probe"),
        (600, Load(50_000), "probe"),
        (600, Load(10_000, GRAPH), "probe"),
        (250, Load(50_000, GRAPH), "probe-per-thread"),
        (600, Load(100, MIXED), "probe"),
        (50, Load(100), "probe"),
        (900, Load(2000), "probe"),
    ],
    ids=str,
)
def test_the_limit_holds_in_every_second(released_rig, limit, load, executable):
    pod = released_rig.pod(limit=limit)
    (outcome,) = play(released_rig, Program(pod, ["at 37000", load.command(1.8)], executable=executable))
    assert_at_limit_in_every_second(outcome, limit, 1.8)
    work = sum(end - start for start, end in outcome.runs)
    assert pod.usage().busy_seconds == pytest.approx(work, rel=0.1)


@pytest.mark.parametrize("limit", [600, 200])
@pytest.mark.parametrize(
    ("streams", "length", "sync_every", "pause"),
    [
        (4, 500, 10, 0),
        (2, 5000, 0, 0),
        (8, 2000, 1, 0),
        (4, 1000, 0, 400),
        (4, 500, 0, 600),
        (4, 2000, 0, 2100),
    ],
    ids=["in bursts", "never waiting", "in step", "overlapping", "in turn", "in turn and long"],
)
def test_time_that_several_streams_share_is_charged_once(rig, limit, streams, length, sync_every, pause):
    command = f"streams 2000000 {streams} {length} {sync_every} {pause}"
    (outcome,) = play(rig, Program(rig.pod(limit=limit), ["at 37000", command]))
    assert outcome.share(0.2, 2) == near(limit / 1000)


@pytest.mark.parametrize("load", [Load(100), Load(1000, sync_every=1)], ids=str)
def test_the_limit_holds_on_a_machine_that_stalls(released_rig, load):
    (outcome,) = scenes.steady_loops(released_rig, [(released_rig.pod(limit=400), load)], 2, stall=10_000)
    assert_at_limit_in_every_second(outcome, 400, 2)


def test_the_limit_holds_when_each_launch_waits_for_its_kernel(released_rig):
    blocking = {"CUDA_LAUNCH_BLOCKING": "1"}
    (outcome,) = play(
        released_rig, Program(released_rig.pod(limit=300), [Load(2000).command(2)], env=blocking)
    )
    assert_at_limit_in_every_second(outcome, 300, 2)


@pytest.mark.parametrize("load", [Load(20), Load(1000), Load(20_000), Load(1800, sync_every=1)], ids=str)
@pytest.mark.parametrize("neighbours", [Load(1000), Load(200, sync_every=1, pause=200)], ids=str)
def test_a_neighbours_time_slices_are_not_charged(released_rig, load, neighbours):
    pods = [(released_rig.pod(limit=300), load), (released_rig.pod(), neighbours)]
    assert scenes.steady_loops(released_rig, pods, 1.3)[0].share(0.1, 1.3) == near(0.3)


def test_a_neighbour_whose_kernels_wait_for_copies_does_not_lift_the_limit(released_rig):
    limited = Program(released_rig.pod(limit=300), [Load(1000).command(2)])
    outcome, _ = play(released_rig, limited, Program(released_rig.pod(), ["at 1000", "copies 90 20000"]))
    assert outcome.share(0.5, 2) == near(0.3)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "command",
    ["irregular 3000 40000000", "irregular 300000 40000000", Load(2000, MIXED).command(40)],
)
def test_kernels_of_irregular_length_are_not_taken_for_waits(released_rig, command, seed):
    program = Program(released_rig.pod(limit=300), [f"at {seed * 41_000}", command])
    assert play(released_rig, program, seed=seed)[0].share(0, 40) == near(0.3)


def test_the_limit_is_for_all_of_a_pods_processes_and_threads(rig):
    pod = rig.pod(limit=400)
    first = Program(pod, ["background 300 2000000", Load(1000).command(2), "join"])
    both = [each.share(0.2, 2) for each in play(rig, first, Program(pod, [Load(2000, GRAPH).command(2)]))]
    assert sum(both) == near(0.4)
    assert min(both) > sum(both) / 4
    assert pod.usage().throttled_seconds > 1


def test_the_oldest_ways_to_launch_are_paced_too(rig):
    (outcome,) = play(rig, Program(rig.pod(limit=250), ["rare_launches 30000"]))
    assert len(outcome.ends) == 4
    assert all(end - outcome.ends[0] > 0.12 * index - 0.02 for index, end in enumerate(outcome.ends))


def test_idle_time_is_not_saved_up(released_rig):
    commands = [Load(1000).command(0.1), "at 3000000", Load(1000).command(1.1)]
    assert play(released_rig, Program(released_rig.pod(limit=300), commands))[0].share(3, 4) == near(0.3)


def test_a_kernel_that_turns_long_is_paid_for(released_rig):
    commands = [Load(100).command(0.2), Load(10_000).command(3)]
    assert play(released_rig, Program(released_rig.pod(limit=500), commands))[0].share(0, 3) == near(0.5)


@pytest.mark.parametrize("at_once", [1, 3])
def test_forked_workers_that_call_exit_at_once_pay_for_their_kernels(released_rig, at_once):
    (outcome,) = play(released_rig, Program(released_rig.pod(limit=100), [f"workers 30 {at_once} 200000"]))
    assert len(outcome.ends) == 30
    assert outcome.share(0, outcome.ends[-1]) == near(0.1)


def test_a_process_that_is_killed_has_paid_for_the_kernel_that_it_was_running(released_rig):
    pod = released_rig.pod(limit=500)
    victim = Program(pod, ["fate 400000", "launch 10000000", "at 9000000"])
    _, heir = play(released_rig, victim, Program(pod, ["at 410000", "launch 1000", "sync"]))
    assert heir.runs[0][0] == pytest.approx(0.8, abs=0.1)


def test_launches_behind_a_stream_wait_do_not_lift_the_limit_of_another_stream(rig):
    commands = ["stream", "wait 3", "launch 100 3 63", "at 500000", Load(1000).command(2), "signal", "sync 3"]
    (outcome,) = play(rig, Program(rig.pod(limit=100), commands))
    assert_at_limit_in_every_second(outcome, 100, 2.5)
    assert outcome.runs[0][0] < 0.51


@pytest.mark.parametrize(("limit", "slack"), [(900, 1.25), (300, 1.6), (100, 3.3)])
def test_two_processes_of_a_pod_that_wait_for_each_other_do_not_stall(released_rig, limit, slack):
    """Each rest costs them a few slices of spinning, which weighs more at a low limit."""

    def seconds(pod):
        programs = Program(pod, ["waiter 150"]), Program(pod, ["setter 150 3 1000"])
        return play(released_rig, *programs)[0].replies[0][0]

    assert seconds(released_rig.pod(limit=limit)) < slack * seconds(None) * 1000 / limit


def test_new_grids_at_a_high_limit_cost_little_more_than_the_limit(released_rig):
    assert scenes.new_grids(released_rig, True, limit=900) <= 1.25 * scenes.new_grids(released_rig, False)


@pytest.mark.parametrize("length", [3, 50, 2000])
def test_a_program_that_stays_under_its_limit_is_not_slowed(released_rig, length):
    bare, hooked = (scenes.under_its_limit(released_rig, hooked, length) for hooked in (False, True))
    assert hooked <= 1.05 * bare


def test_such_a_program_may_queue_its_work_and_compute_meanwhile(released_rig):
    def seconds(pod):
        steps = ["launch 1000 0 17", "sleep 80000", "sync"] * 20
        return play(released_rig, Program(pod, steps))[0].ends[-1]

    assert seconds(released_rig.pod(limit=250)) <= 1.05 * seconds(None)


def test_loading_a_kernel_is_not_charged(released_rig):
    pod = released_rig.pod(limit=100)
    play(released_rig, Program(pod, ["functions 100 100"], env={"SIMCARD_LOAD_MICROSECONDS": "5000"}))
    assert pod.usage().throttled_seconds == 0


def test_a_pod_that_is_not_paced_has_no_launch_touched(rig):
    pod = rig.pod(64, limit=100, paced=False)
    unpaced = Program(pod, ["launch 1000 0 199", "events", "sync", "total"])
    outcome, _ = play(rig, unpaced, Program(rig.pod(request=900), ["at 400000"]))
    assert outcome.share(0.002, 0.2) == pytest.approx(1)
    assert [outcome.replies[1][0], outcome.replies[3][0]] == [0, 64 << 20]


def test_when_time_cannot_be_measured_the_hook_says_so_once(rig):
    pod = rig.pod(limit=500)
    (outcome,) = play(rig, Program(pod, ["launch 100 0 99", "sync"], env={"SIMCARD_NO_EVENTS": "1"}))
    (line,) = outcome.stderr.splitlines()
    assert line.startswith("cardshare: cannot measure") and "gpu_limit" in line
    assert pod.usage().untimed
    assert len(outcome.ends) == 100


def test_the_count_of_card_time_never_has_an_estimate_to_take_back(released_rig):
    """The same kernel takes 200 ms and then next to nothing, so its estimate is far too high."""
    pod = released_rig.pod(limit=900)
    probe, counts = pod.start(), []
    for microseconds in (200_000, 1, 1):
        probe("launch", microseconds)
        counts.append(pod.usage().busy_seconds or 0)
        probe("sync")
        counts.append(pod.usage().busy_seconds)
    assert counts == sorted(counts)
