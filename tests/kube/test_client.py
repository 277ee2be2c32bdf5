import pytest
from aiohttp import web
from aiohttp.test_utils import unused_port

from cardshare.kube.client import ApiError, Unreachable, connect


async def test_a_list_is_read_in_pages(api, kube):
    api.replies = [
        {"metadata": {"continue": "a+b="}, "items": [1, 2]},
        {"metadata": {}, "items": [3]},
    ]
    assert [item async for item in kube.items("/things", labelSelector="a=b", unset=None)] == [1, 2, 3]
    assert dict(api.requests[1].query) == {"limit": "500", "labelSelector": "a=b", "continue": "a+b="}


@pytest.mark.parametrize(
    ("reply", "reason", "message"),
    [
        ('{"reason": "Conflict", "message": "too late"}', "Conflict", "too late"),
        ("<html>a proxy</html>", "", "HTTP 409: <html>a proxy</html>"),
        ("[]", "", "HTTP 409: []"),
    ],
)
async def test_a_failure_carries_the_servers_words(api, kube, reply, reason, message):
    api.replies = [web.Response(status=409, text=reply)]
    with pytest.raises(ApiError) as raised:
        await kube.create("/things", {})
    assert (raised.value.status, raised.value.reason, str(raised.value)) == (409, reason, message)
    assert len(api.requests) == 1


async def test_find_hides_only_not_found(api, kube):
    api.replies = [web.Response(status=404), web.Response(status=403)]
    assert await kube.find("/thing") is None
    with pytest.raises(ApiError):
        await kube.find("/thing")


async def test_a_cut_off_reply_is_an_unknown_outcome(api, kube):
    api.replies = [web.Response(text='{"kind": "Sta')]
    with pytest.raises(Unreachable):
        await kube.create("/things", {})


async def test_an_absent_server_is_named(api):
    api.url = f"http://127.0.0.1:{unused_port()}"
    async with connect(api.kubeconfig()) as kube:
        with pytest.raises(Unreachable, match=api.url):
            await kube.get("/version")
