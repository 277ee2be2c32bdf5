import asyncio
from contextlib import aclosing

import pytest
from aiohttp import web

from cardshare.kube.watch import watch


def thing(uid, version="1"):
    """The UID `a2` is the second object to have the name `a`."""
    return {"metadata": {"namespace": "team", "name": uid[0], "uid": uid, "resourceVersion": version}}


def listing(version, *uids, **metadata):
    return {"metadata": {"resourceVersion": version, **metadata}, "items": [thing(uid) for uid in uids]}


async def first(count, kube):
    async with asyncio.timeout(60), aclosing(watch(kube, "/things")) as events:
        seen = [await anext(events) for _ in range(count)]
    return [f"{change.name} {obj['metadata']['uid']}" if obj else change.name for change, obj in seen]


async def test_a_watch_that_ends_goes_on_from_its_last_bookmark(api, kube):
    bookmark = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "9"}}}
    api.replies = [
        listing("5", "a1"),
        [{"type": "ADDED", "object": thing("b1", "6")}, bookmark],
        [{"type": "DELETED", "object": thing("a1", "10")}],
    ]
    assert await first(4, kube) == ["PUT a1", "SYNCED", "PUT b1", "DELETE a1"]
    assert [request.query.get("resourceVersion") for request in api.requests] == [None, "5", "9"]


@pytest.mark.parametrize(
    "fault",
    [
        lambda: [{"type": "ERROR", "object": {"code": 410, "reason": "Expired", "message": "too old"}}],
        lambda: web.Response(status=410),
        lambda: web.Response(status=500),
        lambda: web.Response(text="{cut off\n"),
    ],
)
async def test_what_happened_while_the_watch_was_broken_is_made_up_for(api, kube, fault):
    api.replies = [listing("5", "a1", "b1"), fault(), web.Response(status=503), listing("20", "b2", "c1")]
    events = await first(9, kube)
    assert events[3:] == ["STALE", "DELETE b1", "PUT b2", "PUT c1", "DELETE a1", "SYNCED"]


async def test_a_list_that_expires_between_pages_starts_again(api, kube):
    api.replies = [listing("5", "a1", **{"continue": "more"}), web.Response(status=410), listing("9", "b1")]
    assert await first(4, kube) == ["PUT a1", "PUT b1", "DELETE a1", "SYNCED"]


async def test_an_event_larger_than_any_buffer_arrives_whole(api, kube):
    api.replies = [listing("5"), [{"type": "ADDED", "object": {**thing("a1"), "data": "x" * 5_000_000}}]]
    assert await first(2, kube) == ["SYNCED", "PUT a1"]
