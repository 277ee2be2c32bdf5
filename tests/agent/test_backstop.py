"""Memory that the hook does not see: graphics, processes without it, and processes of no pod."""

from dataclasses import replace

import pytest

from cardshare.books.cards import CardState, Tenure, encode_cards, encode_tenures
from cardshare.k8s.api import NODES, PODS
from cardshare.k8s.quantity import MIB
from cardshare.share import names
from cardshare.usage.escapes import Untraced
from tests.agent.governed import CARDS, CONTEXT_MIB
from tests.cudahook.rig import OUT_OF_MEMORY
from tests.support.books import live_node, live_other_pod

CARD = CARDS[0].uuid
WHOLE_UID = "aaaaaaaa-0000-4000-8000-000000000000"


async def draw(pod, mib):
    await (await pod.start(None))("graphics", mib * MIB)


async def drop_the_preload(pod, mib):
    await (await pod.start(hooked=False)).take(mib - CONTEXT_MIB)


async def draw_and_compute(pod, mib):
    await (await pod.start(hooked=False))("graphics", (mib - CONTEXT_MIB) * MIB)


ESCAPES = pytest.mark.parametrize("escape", [draw, drop_the_preload, draw_and_compute])


@ESCAPES
async def test_what_the_hook_misses_counts_against_the_cap_and_is_shown(node, escape):
    pod = await node.run("a", 2048)
    program = await pod.start()
    await escape(pod, 1000)
    await node.read(4)

    assert await program.free_and_total_mib() == (748, 2048)
    assert not await program.can_take(750)
    figures = node.activity.tracks[pod.uid, CARD].history.figures(None)
    assert (figures["usedMiB"], figures["missedMiB"]) == (1300, 1000)
    assert node.metric("pod_missed_memory_bytes", pod="a") == 1000 * MIB
    assert "the driver shows 1000 MiB" in pod.events("GpuMemoryMissed")[0]

    pod.programs[-1].probe.kill()
    await node.read()
    assert await program.can_take(1748)


@ESCAPES
async def test_a_pod_that_takes_a_neighbours_guarantee_is_evicted_after_ten_seconds(node, escape):
    thief, neighbour = await node.run("thief", 2048, priority=100), await node.run("neighbour", 5000)
    await escape(thief, 4000)
    await node.read(12)
    assert not thief.is_evicted
    assert thief.condition(names.HOOK_LOADED)["reason"] == "NotLoaded"
    assert len(thief.events("GpuHookNotLoaded")) == 1
    assert [node.metric("pod_unhooked", pod=name) for name in ("thief", "neighbour")] == [1, 0]

    await node.read(2)
    assert thief.object["metadata"]["deletionGracePeriodSeconds"] == 5
    (message,) = thief.events("GpuMemoryExceeded")
    assert "uses 4000 MiB of card 0" in message and "1952 MiB over its cap of 2048 MiB for 10 s" in message
    await thief.end()
    assert await (await neighbour.start()).can_take(5000 - CONTEXT_MIB)
    assert node.metric("card_evictions_total", card=CARD, cause="excess") == 1


@pytest.mark.parametrize("hook_finds_it", [False, True])
async def test_a_hooked_pod_whose_modules_grow_past_its_cap_is_evicted_too(node, hook_finds_it):
    grower, neighbour = await node.run("grower", 2048), await node.run("neighbour", 5000)
    program = await grower.start()
    await program("library", (4000 - CONTEXT_MIB) * MIB)
    await program("kernel_load")
    if hook_finds_it:
        assert program.probe.code("launch", 1) == OUT_OF_MEMORY
        assert not await program.can_take(2)
    await node.read(14)
    assert "uses 4000 MiB of card 0" in grower.events("GpuMemoryExceeded")[0]
    assert not neighbour.is_evicted


async def test_an_excess_in_unbooked_memory_stays_and_is_not_lent_until_a_new_pod_needs_it(node):
    greedy, borrower = await node.run("greedy", 1024), await node.run("borrower", 1024, limit=4096)
    await drop_the_preload(greedy, 6000)
    await node.read(30)
    assert not greedy.is_evicted
    assert not await (await borrower.start()).can_take(2000)

    await (await node.bind("new", 4096)).refusal()
    await node.quiet()
    assert greedy.events("GpuMemoryExceeded") and not borrower.is_evicted


async def test_nobody_is_evicted_on_readings_that_have_stopped(node):
    thief, _ = await node.run("thief", 2048), await node.run("neighbour", 5000)
    await drop_the_preload(thief, 4000)
    await node.read(8)
    await node.read(30, loads={})
    assert not thief.is_evicted


async def test_an_excess_lasts_only_as_long_as_readings_have_shown_it(node):
    thief, _ = await node.run("thief", 2048), await node.run("neighbour", 5000)
    await drop_the_preload(thief, 4000)
    await node.read(6)
    node.now += 9
    node.memory.settle(CARD)
    await node.quiet()
    assert not thief.is_evicted


async def test_untraced_memory_stays_off_the_market_through_a_restart_and_a_cordon(node):
    await node.start("0::/system.slice/display-manager.service")("graphics", 5000 * MIB)
    await node.kill_agent()
    obj, cards = live_node("n"), [replace(card, untraced_mib=5120) for card in node.inventory.cards]
    obj["metadata"]["annotations"][names.INVENTORY] = encode_cards(cards)
    node.api.put(NODES, obj)
    await node.start_agent()
    assert "about 5120 MiB belong to no share pod" in await (await node.bind("new", 4096)).refusal()

    await node.read(20)
    await node.read(20, used_bytes={}, loads={})
    assert [node.memory.untraced[card.uuid].published_mib for card in cards] == [5120, 0]


async def test_memory_that_is_freed_between_the_drivers_reading_and_the_ledgers_is_not_missed(node):
    pod = await node.run("a", 4096)
    program = await pod.start()
    for _ in range(4):
        block = await program.take(4096 - CONTEXT_MIB)
        reading = node.driver.read()
        await program("free", block)
        await node.read(loads=reading.loads, used_bytes=reading.used_bytes)
        assert node.metric("pod_missed_memory_bytes", pod="a") == 0
        assert node.metric("card_untraced_memory_bytes", card=CARD) == 0


async def test_memory_of_no_pod_evicts_nobody_and_is_neither_lent_nor_offered(node):
    node.api.put(NODES, live_node("n"))
    pod = await node.run("a", 4096, limit=8192)
    program = await pod.start()
    display = node.start("0::/system.slice/display-manager.service")
    await display("graphics", 5000 * MIB)
    await node.read(20)
    assert node.memory.untraced[CARD].published_mib == 5120
    assert "about 5120 MiB of card 0" in node.events("UntracedGpuMemory", "n")[0]
    assert not pod.is_evicted and not await program.can_take(4000)

    new = await node.bind("new", 2048)
    assert "about 5120 MiB belong to no share pod" in await new.refusal()
    display.probe.kill()
    await node.read()
    assert await new.refusal() is None


async def test_where_processes_cannot_be_traced_the_hooks_count_explains_the_cards_use(node):
    await (await (await node.run("a", 4096)).start()).take(3000)
    await node.read(20, loads={})
    assert node.memory.untraced[CARD].amount == 0
    assert node.metric("pod_missed_memory_bytes", pod="a") is None


def test_untraced_memory_is_published_in_steps_and_only_once_it_has_lasted():
    untraced, published = Untraced(), []
    for mib in [200] * 7 + [3000] * 5 + [0] + [3000] * 6 + [2900, 0] + [0] * 5:
        untraced.take(mib * MIB)
        published.append(untraced.published_mib)
    assert published == [0] * 18 + [3072] * 7 + [0]


async def test_a_whole_card_pod_is_billed_and_its_memory_is_not_untraced(node):
    whole, obj = live_other_pod("whole", "n", cpu=1), live_node("n")
    whole["metadata"]["uid"] = WHOLE_UID
    obj["metadata"]["annotations"][names.HOLDERS] = encode_tenures(
        {CARD: Tenure(CardState.WHOLE, "team/whole")}
    )
    node.api.put(NODES, obj)
    node.api.put(PODS, whole)
    program = node.start(f"0::/kubepods/pod{WHOLE_UID}/1f")
    await program("init")
    await program.take(5000)
    await node.read(22)

    labels = {"pod": "whole", "kind": "whole", "model": node.inventory.cards[0].model}
    assert node.metric("pod_booked_card_seconds_total", **labels) == 20
    assert node.metric("pod_used_memory_bytes", **labels) == 5300 * MIB
    assert node.memory.untraced[CARD].published_mib == 0
