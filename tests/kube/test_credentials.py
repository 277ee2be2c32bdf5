import os
import sys
from datetime import timedelta

import pytest
from aiohttp import web

from cardshare.kube import credentials as module
from cardshare.kube.client import BadKubeconfig, connect
from cardshare.kube.credentials import REFRESH_SECONDS, Credentials
from cardshare.kube.times import timestamp, utc_now

COUNTING_PLUGIN = """
import json, pathlib, sys
runs = pathlib.Path(sys.argv[1])
runs.write_text(runs.read_text() + "x")
status = {"token": runs.read_text(), "expirationTimestamp": sys.argv[2]}
kind = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
print(json.dumps({**kind, "status": status}))
"""


async def tokens_over_time(kubeconfig, between=lambda: None):
    """The token at first, a moment later, and when a refresh is due."""
    now = 0
    credentials = Credentials(kubeconfig, None, clock=lambda: now)
    tokens = [await credentials.headers()]
    between()
    tokens.append(await credentials.headers())
    now = REFRESH_SECONDS
    tokens.append(await credentials.headers())
    return [headers["Authorization"].split()[1] for headers in tokens]


async def test_a_token_file_is_reread(api, tmp_path):
    token = tmp_path / "token"
    token.write_text("old\n")
    kubeconfig = api.kubeconfig(tokenFile="token")
    assert await tokens_over_time(kubeconfig, lambda: token.write_text("new")) == ["old", "old", "new"]


async def test_a_pods_service_account_token_is_reread(tmp_path, monkeypatch):
    for name, content in {"token": "old", "ca.crt": "ca", "namespace": "ours"}.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(module, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    assert await tokens_over_time(None, lambda: (tmp_path / "token").write_text("new")) == [
        "old",
        "old",
        "new",
    ]


@pytest.mark.parametrize(("life", "last"), [(timedelta(hours=1), "x"), (timedelta(seconds=30), "xx")])
async def test_an_exec_plugin_runs_again_only_when_its_token_is_about_to_expire(api, tmp_path, life, last):
    (tmp_path / "runs").touch()
    arguments = ["-c", COUNTING_PLUGIN, str(tmp_path / "runs"), timestamp(utc_now() + life)]
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": arguments}
    assert await tokens_over_time(api.kubeconfig(exec=plugin)) == ["x", "x", last]


async def test_a_refused_token_is_replaced_at_once(api, kube):
    api.kubeconfig(token="renewed")
    api.replies = [web.Response(status=401), {"made": True}]
    assert await kube.create("/things", {}) == {"made": True}
    assert [request.headers["Authorization"] for request in api.requests] == [
        "Bearer secret",
        "Bearer renewed",
    ]


async def test_contexts_are_chosen_as_kubectl_chooses_them(api, monkeypatch):
    files = [str(api.kubeconfig(name, namespace=name)) for name in ("first", "second")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files))
    async with connect() as default, connect(context="second") as named:
        assert (default.namespace, named.namespace) == ("first", "second")


@pytest.mark.parametrize("content", [None, "", "just text", "a: [", "clusters: 3", "current-context: gone"])
async def test_an_unusable_kubeconfig_is_named(tmp_path, content):
    path = tmp_path / "config"
    if content is not None:
        path.write_text(content)
    with pytest.raises(BadKubeconfig, match=str(path)):
        async with connect(path):
            pass
