"""The webhook beside a no-op aiohttp server and OPA, over TLS; its memory; its cost in a cluster."""

import asyncio
import base64
import json
import os
import ssl
import statistics
import sys
import tempfile
import time
import tracemalloc
from datetime import UTC, datetime
from pathlib import Path

import jsonpatch
import uvloop
from _reviews import pod, review

from cardshare.admission.review import decide, parse_review, render_review
from cardshare.sandbox import tools
from cardshare.sandbox.cluster import Sandbox
from cardshare.sandbox.processes import Processes, answers
from cardshare.settings import Settings
from cardshare.tls.certificates import new_authority, new_leaf

HERE = Path(__file__).parent
CLIENTS = 100
ROUNDS = 21
REQUESTS_A_ROUND = 1000
SOAK = 200_000
RECONNECTS = 20
CREATES = 300


def cpu_seconds(pid):
    """Of all its threads, to the nanosecond. The clock's id is what clock_getcpuclockid(3) gives."""
    return time.clock_gettime(~pid << 3 | 2)


def resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


async def load(url, bodies, numbers, clients):
    """Sends a review for each number, over kept connections. Gives each one's seconds, and a reply.

    It is a bare HTTP client so that it takes little of the machine from the server.
    """
    address, _, path = url.removeprefix("https://").partition("/")
    head = f"POST /{path} HTTP/1.1\r\nHost: {address}\r\nContent-Type: application/json\r\nContent-Length: "
    requests = [f"{head}{len(body)}\r\n\r\n".encode() + body for body in bodies]
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    numbers, seconds = iter(numbers), []

    async def connect():
        """The server's half of the handshake is over only when it has answered once."""
        reader, writer = await asyncio.open_connection(*address.split(":"), ssl=tls)
        writer.write(requests[0])
        await read_reply(reader)
        return reader, writer

    async def client(reader, writer):
        reply = None
        for number in numbers:
            started = time.perf_counter()
            writer.write(requests[number % len(requests)])
            reply = await read_reply(reader)
            seconds.append(time.perf_counter() - started)
            assert b'"allowed":true' in reply, reply
        writer.close()
        return reply

    connections = await asyncio.gather(*(connect() for _ in range(clients)))
    replies = await asyncio.gather(*(client(*connection) for connection in connections))
    return seconds, next(filter(None, replies))


async def read_reply(reader):
    headers = (await reader.readuntil(b"\r\n\r\n")).lower()
    if length := headers.partition(b"content-length:")[2]:
        return await reader.readexactly(int(length.split()[0]))
    body = b""
    while size := int(await reader.readline(), 16):
        body += (await reader.readexactly(size + 2))[:-2]
    await reader.readline()
    return body


def start_servers(processes, folder):
    now = datetime.now(UTC)
    leaf = new_leaf(new_authority(now), ["127.0.0.1"], now)
    (certificate := folder / "tls.crt").write_bytes(leaf.certificate_pem)
    (key := folder / "tls.key").write_bytes(leaf.key_pem)

    def start(name, path, probe, command):
        port = processes.reserve_port()
        url = f"https://127.0.0.1:{port}"
        argv = [str(word).format(port=port) for word in command]
        processes.spawn(name, argv, url=url + path, ready=lambda: answers(url + probe)).wait_ready()

    noop = [sys.executable, HERE / "_noop_webhook.py", "{port}", certificate, key]
    serve = [sys.executable, "-m", "cardshare", "serve", "--no-cluster", "--port={port}"]
    opa = [tools.fetch("opa") / "opa", "run", "--server", "--addr=127.0.0.1:{port}"]
    opa += ["--disable-telemetry", "--log-level=error", HERE / "admission.rego"]
    start("no-op aiohttp", "/mutate", "/readyz", noop)
    start("cardshare", "/mutate", "/readyz", [*serve, "--tls-cert", certificate, "--tls-key", key])
    start("OPA", "/", "/health", [*opa, "--tls-cert-file", certificate, "--tls-private-key-file", key])


def cpu_per_review(server, bodies, count, clients):
    before = cpu_seconds(server.pid)
    seconds, _ = uvloop.run(load(server.url, bodies, range(count), clients))
    return (cpu_seconds(server.pid) - before) / (count + clients), seconds


def admitted_by(server):
    _, reply = uvloop.run(load(server.url, [review(pod())], [0], 1))
    return jsonpatch.apply_patch(pod(), json.loads(base64.b64decode(json.loads(reply)["response"]["patch"])))


def compare(servers):
    assert admitted_by(servers["cardshare"]) == admitted_by(servers["OPA"]), "the policy is not equivalent"
    bodies = [review(pod(f"{512 * n}Mi")) for n in range(1, 33)]
    cpu, latency = ({name: [] for name in servers} for _ in range(2))
    for _ in range(ROUNDS):
        for name, server in servers.items():
            cpu[name].append(cpu_per_review(server, bodies, REQUESTS_A_ROUND, 4)[0])
            latency[name] += cpu_per_review(server, bodies, REQUESTS_A_ROUND, CLIENTS)[1]
    print(f"| {len(bodies[0]):,}-byte review | CPU | cardshare ÷ this | p50, {CLIENTS} clients | p99 |")
    print("|---|---|---|---|---|")
    for name in servers:
        ratio = statistics.median(
            ours / theirs for ours, theirs in zip(cpu["cardshare"], cpu[name], strict=True)
        )
        cuts = statistics.quantiles(latency[name], n=100)
        each = statistics.median(cpu[name]) * 1e6
        print(f"| {name} | {each:.0f} µs | {ratio:.2f} | {cuts[49] * 1e3:.1f} ms | {cuts[98] * 1e3:.1f} ms |")


def allocated_kb(body):
    """The most that one review has allocated at a time, in this process."""
    settings = Settings()
    tracemalloc.start()
    request = parse_review(body)
    render_review(request.uid, decide(request, settings, final=False, adopt=False))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1000


def growth(server):
    print("\n| Pod | Review | CPU | CPU for each KB | Memory at its peak |\n|---|---|---|---|---|")
    bodies = {size: review(pod(size=size)) for size in (1, 3, 10)}
    rounds = {size: [] for size in bodies}
    for _ in range(ROUNDS):
        for size, body in bodies.items():
            rounds[size].append(cpu_per_review(server, [body], REQUESTS_A_ROUND // 2, 4)[0])
    for size, body in bodies.items():
        cpu, peak = statistics.median(rounds[size]), allocated_kb(body)
        kb = len(body) / 1000
        cost = f"{cpu * 1e6:.0f} µs | {cpu * 1e6 / kb:.0f} µs | {peak:.0f} KB"
        print(f"| {2 * size} containers | {kb:.0f} KB | {cost} |")


def soak(server):
    """More distinct values than any cache holds."""
    bodies = [review(pod(f"{400 + n}Mi")) for n in range(5000)]
    url = f"{server.url}/mutate"

    def show(after):
        print(f"| {after} | {resident_mb(server.pid):.1f} MB |")

    def numbers():
        for number in range(1, SOAK + 1):
            yield number
            if number % (SOAK // 4) == 0:
                show(f"{number:,} reviews")

    print(f"\n| A replica in a cluster, with {CLIENTS} clients, after | Resident memory |\n|---|---|")
    uvloop.run(load(url, bodies, numbers(), CLIENTS))
    for wave in range(1, 2 * RECONNECTS + 1):
        uvloop.run(load(url, bodies, range(5 * CLIENTS), CLIENTS))
        if wave % RECONNECTS == 0:
            show(f"{wave * CLIENTS:,} new connections")


def creation(sandbox):
    """The plain pod is the share pod as admitted, with nothing left in it that would reach the webhook."""
    share = pod()
    del share["metadata"]["managedFields"]
    share["spec"]["schedulingGates"] = [{"name": "example.test/hold"}]
    path = "/api/v1/namespaces/default/pods"
    admitted = json.dumps(sandbox.api.create(path, share)["spec"])
    plain = {**share, "metadata": {"generateName": "plain-"}}
    plain["spec"] = json.loads(
        admitted.replace("cardshare/gpu", "example.test/gpu").replace("csi.cardshare", "csi.x")
    )
    seconds = {"plain": [], "share": []}
    for _ in range(CREATES):
        for name, obj in (("plain", plain), ("share", share)):
            started = time.perf_counter()
            sandbox.api.create(path, obj)
            seconds[name].append(time.perf_counter() - started)
    without, with_ours = (statistics.median(seconds[name]) * 1e3 for name in ("plain", "share"))
    print("\n| Creating a pod through the API server | Median |\n|---|---|")
    print(f"| A plain pod of the same size | {without:.1f} ms |")
    print(f"| A share pod, with both passes | {with_ours:.1f} ms ({with_ours - without:+.1f} ms) |")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Processes(folder) as servers:
            start_servers(servers, folder)
            compare(servers)
            growth(servers["cardshare"])
        with Sandbox(folder / "sandbox") as sandbox:
            soak(sandbox.processes["webhook-0"])
            creation(sandbox)


if __name__ == "__main__":
    main()
