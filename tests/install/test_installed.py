"""cardshare as a user gets it: installed by pip into a fresh environment, far from the checkout."""

import base64
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from functools import partial
from http.client import HTTPSConnection
from importlib import metadata
from pathlib import Path

import pytest

from cardshare.sandbox.processes import Processes, answers, unverified_tls
from cardshare.sandbox.tools import kubernetes_tools
from tests.cluster.harness import wait_for
from tests.support.helm import helm
from tests.support.pods import pod
from tests.support.processes import MARK, marked

# A test may wait for a build and an install, on cores that the other workers keep busy.
pytestmark = pytest.mark.timeout(1800)

CHECKOUT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet")


def run(*argv, status=0, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What a clone would hold if the working tree were committed."""
    copy = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT)
    for name in listed.split("\0"):
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.test", "-c", "commit.gpgsign=false")
    for step in (["init"], ["add", "."], ["commit", "--message=Copy"]):
        run(*git, *step, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git URL"])
def cardshare(request, repository, environment, tmp_path_factory):
    """The installed command. Only the declared dependencies are there, and no agent extra."""
    if request.param == "wheel":
        dist = tmp_path_factory.mktemp("dist")
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, repository)
        source = next(dist.glob("*.whl")).as_uri()
    else:
        source = f"git+file://localhost{repository}"  # pip 23 wants a host in the URL
    pip = (*PIP, "--python", environment / "bin/python")
    run(
        *pip,
        "install",
        "--no-compile",
        "--constraint",
        CHECKOUT / "constraints.txt",
        f"cardshare[sandbox] @ {source}",
    )
    yield environment / "bin/cardshare"
    run(*pip, "uninstall", "--yes", "cardshare")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    # pip compiled nothing, so let the first run compile the few modules that are used.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


def test_make_dist_builds_the_wheel_and_a_chart_of_the_same_version(repository):
    tools = (f"PYTHON={sys.executable}", f"HELM={kubernetes_tools() / 'helm'}")
    # For pip, this value turns isolation off, so the build downloads nothing. pip then refuses to pin it.
    offline = "PINNED=PIP_CONSTRAINT=constraints.txt PIP_NO_BUILD_ISOLATION=0"
    run("make", "dist", *tools, offline, cwd=repository)
    name = f"cardshare-{metadata.version('cardshare')}"
    assert {path.name for path in (repository / "dist").iterdir()} == {
        f"{name}-py3-none-any.whl",
        f"{name}.tgz",
    }
    packaged = helm("template", repository / "dist" / f"{name}.tgz", "--kube-version=1.34.3")
    assert f'image: "{name.replace("-", ":")}"' in packaged.stdout


def test_check(cardshare):
    manifest = json.dumps(pod(gpu_mem="1.5"))
    assert "1536Mi" in run(cardshare, "check", "-", input=manifest, status=1)


def test_serve(cardshare, tmp_path):
    request = {
        "uid": "1",
        "operation": "CREATE",
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "object": pod(gpu_mem="1Gi"),
    }
    review = json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
    with Processes(tmp_path) as processes:
        port = processes.reserve_port()
        argv = [cardshare, "serve", "--no-cluster", "--port", str(port)]
        processes.spawn(
            "serve", argv, ready=partial(answers, f"https://127.0.0.1:{port}/readyz")
        ).wait_ready()
        with contextlib.closing(HTTPSConnection("127.0.0.1", port, context=unverified_tls())) as connection:
            connection.request("POST", "/mutate", review, {"Content-Type": "application/json"})
            response = json.load(connection.getresponse())["response"]
    assert response["allowed"]
    assert b"csi.cardshare.io" in base64.b64decode(response["patch"])


def test_demo(cardshare, environment, tmp_path):
    shown = run(cardshare, "demo", env={**os.environ, MARK: str(tmp_path), "TMPDIR": str(tmp_path)})

    words = " ".join(shown.split())
    assert "no container runs" in words
    assert 'denied the request: metadata.annotations[cardshare/gpu_mem]: "1.5"' in words
    assert 'write "1536Mi"' in words
    assert "scheduler: cardshare" in words
    rows = re.findall(r"^(desktop|inference)-\S+ +Running +(GPU-\S+)$", shown, re.MULTILINE)
    assert sorted(Counter(rows).values()) == [2, 2, 3]
    assert len({card for owner, card in rows if owner == "desktop"}) == 1
    assert len(re.findall(r"^inference-\S+ +Preempted by pod default/production-", shown, re.MULTILINE)) == 2
    assert re.search(r"^production-\S+ +Running +GPU-", shown, re.MULTILINE)
    _, hook = words.split("(on a simulated driver)")
    hook, resize, loan = re.split(r"with no restart|a guarantee is never lent", hook)
    assert re.findall(r"3072 MiB: (\D+) sees (\d+)", resize) == [
        ("out of memory", "2048"),
        ("granted", "4096"),
    ]
    assert re.findall(r"notebook-b allocates 4096 MiB: (\D+) sees", loan) == ["out of memory", "granted"]
    assert re.findall(r"card: (\d+) MiB", hook) == ["8192", "2048"]
    assert re.findall(r"MiB: (granted|refused)", hook) == ["granted"] * 3 + ["refused"]
    assert int(re.findall(r"time: (\d+)%", hook)[1]) <= 65
    assert f"The examples are in {environment}" in shown
    # What removes the files of a `cardshare run` outlives the command by a moment.
    wait_for(lambda: not marked(tmp_path), lambda: f"these to end: {marked(tmp_path)}")
    assert list(tmp_path.iterdir()) == []
