"""A running program follows its grant: the cap, the memory that the hook missed, and the share of time."""

import random
import time

import pytest

from cardshare.hook import volume
from cardshare.hook.grant import Terms
from cardshare.k8s.quantity import MIB
from tests.cudahook import releases
from tests.cudahook.loads import Load
from tests.cudahook.rig import OUT_OF_MEMORY, wait_for
from tests.cudahook.scenes import TWO_CARDS
from tests.cudahook.simulator import SimulatedCard, busy
from tests.cudahook.stage import POINTS


def resize(grant, mib, position=0):
    grant.set_terms(position, Terms(*[mib * MIB] * 4))


def test_a_refused_program_gets_the_memory_after_a_resize_and_so_does_the_next_process(rig):
    pod = rig.pod(1024)
    probe = pod.start()
    assert probe.code("alloc", 1500 * MIB) == OUT_OF_MEMORY
    resize(pod.grant(), 2048)
    probe("alloc", 1500 * MIB)
    assert probe.reported() == (548, 2048)
    probe.kill()
    rig.grants.close()
    assert pod.start().reported() == (2048, 2048)


def test_a_shrink_leaves_a_program_what_it_has_and_refuses_more_until_its_use_has_fallen(rig):
    pod = rig.pod(1024)
    grant, probe = pod.grant(), pod.start()
    first, second = (probe("alloc", 400 * MIB) for _ in range(2))
    resize(grant, 512)
    assert grant.account(0).counted == 800 * MIB
    assert probe.code("alloc", 1) == OUT_OF_MEMORY
    assert probe.reported() == (0, 512)
    probe("launch", 100)
    probe("sync")
    probe("free", first)
    assert (grant.account(0).counted, grant.account(0).released) == (400 * MIB, 400 * MIB)
    assert probe.code("alloc", 113 * MIB) == OUT_OF_MEMORY
    probe("alloc", 112 * MIB)
    probe("free", second)


def test_each_card_is_resized_by_itself(rig):
    rig.machine.set_cards(TWO_CARDS)
    pod = rig.pod(caps_mib={card.uuid: 512 for card in TWO_CARDS})
    probe = pod.start()
    resize(pod.grant(), 1024, position=1)
    assert probe.code("alloc", 600 * MIB) == OUT_OF_MEMORY
    probe("device", 1)
    probe("init")
    probe("alloc", 600 * MIB)
    assert [probe.values("nvml", 2, index)[1] / MIB for index in (0, 1)] == [512, 1024]


def test_after_a_cap_is_lowered_the_pod_never_has_more_than_that_cap_or_the_next_account(released_rig):
    released_rig.machine.set_cards([SimulatedCard(context_mib=0)])
    pod = released_rig.pod(512)
    grant, chance = pod.grant(), random.Random(1)
    for probe in (pod.start(), pod.start()):
        probe.send("race", 64 * MIB, 600_000_000, 2)
    overdrawn = 0
    deadline = time.monotonic() + 60
    while overdrawn < 30:
        assert time.monotonic() < deadline
        resize(grant, 512)
        wait_for(lambda: grant.account(0).counted > 128 * MIB)
        cap = chance.randrange(2, 128, 2)
        resize(grant, cap)
        claim = max(cap * MIB, grant.account(0).counted)
        overdrawn += claim > cap * MIB
        assert max(released_rig.machine.used() for _ in range(50)) <= claim


def test_what_the_hook_missed_counts_against_the_cap(rig):
    pod = rig.pod(1024)
    grant, probe = pod.grant(), pod.start()
    grant.account(0)
    grant.note_missed(0, 600 * MIB)
    assert probe.reported() == (424, 1024)
    assert probe.code("alloc", 425 * MIB) == OUT_OF_MEMORY
    probe("alloc", 424 * MIB)
    assert grant.account(0)[:2] == (424 * MIB, 600 * MIB)
    grant.note_missed(0, 0)
    probe("alloc", 600 * MIB)


def test_missed_memory_that_the_hook_then_finds_by_itself_counts_once(rig):
    pod = rig.pod(1024, None)
    grant, probe = pod.grant(), pod.start()
    probe("library", 200 * MIB)
    probe("kernel_load")
    pod.start(None)("graphics", 100 * MIB)
    grant.note_missed(0, rig.machine.used() - grant.account(0).counted)
    assert probe.code("alloc", 425 * MIB) == OUT_OF_MEMORY
    probe("alloc", 424 * MIB)
    assert grant.account(0)[:2] == (924 * MIB, 100 * MIB)


def test_nvml_reports_no_more_free_memory_than_the_card_has(rig):
    rig.machine.set_cards([SimulatedCard(memory_mib=16384)])
    probe = rig.pod(8192, 300).start()
    rig.start([rig.driver / "probe"], env=rig.environment())("graphics", (16384 - 300 - 1964) * MIB)
    assert probe.reported() == (1964, 8192)


@pytest.mark.parametrize("share", [{}, {"limit": 500}, {"paced": False}], ids=str)
def test_the_agent_sees_every_launch_and_allocation_and_nothing_else(released_rig, share):
    pod = released_rig.pod(**share)
    grant, probe = pod.grant(), pod.start()

    def mark():
        return grant.account(0).launch_mark

    assert mark() == 0
    for command in ["launch 100", "launch 100", f"alloc {MIB}", "time_allocations 1"]:
        before = mark()
        probe(command)
        wait_for(lambda before=before: mark() != before)

    def is_still():
        before = mark()
        for command in ("info", "nvml", "sleep 250000"):
            probe(command)
        return mark() == before

    wait_for(is_still)


def test_a_program_that_waits_for_a_long_kernel_does_not_look_idle(released_rig):
    pod = released_rig.pod()
    grant, probe = pod.grant(), pod.start()
    probe.send("launch", 600_000_000)
    probe.send("sync")
    marks = set()
    wait_for(lambda: marks.add(grant.account(0).launch_mark) or len(marks) > 20)


def test_a_limit_takes_hold_in_a_running_program_and_is_lifted_again(released_rig):
    pod = released_rig.pod()
    grant, probe = pod.grant(), pod.start()
    probe.send(Load(1000, sync_every=5).command(600))
    wait_for(lambda: released_rig.machine.ends(probe.pid))
    grant.set_time_share(0, 200)
    wait_for(lambda: pod.usage().throttled_seconds)
    began = time.monotonic()
    wait_for(lambda: released_rig.machine.ends(probe.pid)[-1] > began + 1)
    assert busy(released_rig.machine.runs(probe.pid), began, began + 1) <= 0.2 + POINTS

    grant.set_time_share(0, 1000)

    def runs_without_a_rest():
        rested, ended = pod.usage().throttled_seconds, len(released_rig.machine.ends(probe.pid))
        wait_for(lambda: len(released_rig.machine.ends(probe.pid)) > ended + 100)
        return pod.usage().throttled_seconds == rested

    wait_for(runs_without_a_rest)


def test_a_higher_limit_shortens_a_rest_that_has_begun(released_rig):
    """At a limit of 0.001, the first kernel would be paid for after 100 seconds."""
    pod = released_rig.pod(limit=1)
    grant, probe = pod.grant(), pod.start()
    probe("launch", 100_000)
    probe("sync")
    probe.send("launch", 100)
    wait_for(lambda: pod.usage().throttled_seconds)
    grant.set_time_share(0, 900)
    wait_for(lambda: len(released_rig.machine.ends(probe.pid)) == 2)


def test_a_new_request_makes_a_busy_neighbour_rest(released_rig):
    pod, neighbour = released_rig.pod(), released_rig.pod()
    for probe in (pod.start(), neighbour.start()):
        probe.send(Load(1000, sync_every=50).command(600))
        wait_for(lambda probe=probe: released_rig.machine.ends(probe.pid))
    assert not neighbour.usage().throttled_seconds
    pod.grant().set_time_share(900, 1000)
    wait_for(lambda: neighbour.usage().throttled_seconds > 0.2)


def test_the_agent_reads_the_volume_of_a_program_under_the_previous_release(released_rig):
    pod = releases.pod(released_rig, releases.PREVIOUS)
    probe = pod.start()
    probe("alloc", 100 * MIB)
    assert probe.code("alloc", 1000 * MIB) == OUT_OF_MEMORY
    assert pod.usage() == volume.Usage(100 * MIB, 1, 0, loaded=True, peak_bytes=100 * MIB)
    assert volume.is_complete(pod.directory)
    assert not volume.follows(pod.directory) and not volume.has_oldest_hook(pod.directory)
    assert volume.follows(released_rig.pod().directory)
