"""`cardshare serve` as a process, with no cluster."""

import json
import signal
import ssl
import subprocess
import sys
from base64 import b64decode
from contextlib import contextmanager
from http.client import HTTPSConnection

import pytest

from cardshare.admission.review import MAX_BODY
from tests.cluster.harness import wait_for
from tests.support.pods import pod
from tests.support.tls import signed_by_own_ca

SERVE = [sys.executable, "-m", "cardshare", "serve", "--port", "0"]


@contextmanager
def serving(*flags):
    """Yields the port. The server must log only JSON, and end well on SIGTERM."""
    with subprocess.Popen([*SERVE, "--no-cluster", *flags], stderr=subprocess.PIPE, text=True) as server:
        try:
            logs = map(json.loads, server.stderr)
            yield next(entry["port"] for entry in logs if entry["message"] == "listening")
            server.send_signal(signal.SIGTERM)
            assert "draining" in [entry["message"] for entry in logs]
            assert server.wait() == 0
        finally:
            server.kill()


def call(port, path, body=None, *, trusting=None, headers=None):
    context = ssl.create_default_context(cadata=trusting and trusting.decode())
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED if trusting else ssl.CERT_NONE
    connection = HTTPSConnection("127.0.0.1", port, context=context)
    try:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


def test_with_no_files_it_serves_a_throwaway_certificate():
    large = pod(gpu_mem="1.5", annotations={"note": "x" * (MAX_BODY - 4096)})
    request = {
        "uid": "7",
        "operation": "CREATE",
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "object": large,
    }
    review = json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
    with serving() as port:
        assert [call(port, path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
        assert "1536Mi" in json.loads(call(port, "/mutate", review)[1])["response"]["status"]["message"]
        assert call(port, "/mutate", "", headers={"Content-Length": str(MAX_BODY + 1)})[0] == 413
        assert b"cardshare_certificate_expiry_timestamp_seconds{" in call(port, "/metrics")[1]


def issue_with_own_ca(folder):
    """Lay the Secret out as the kubelet would, and return its CA."""
    ca_pem, secret = signed_by_own_ca(folder)
    for name, content in secret["data"].items():
        (folder / name).write_bytes(b64decode(content))
    return ca_pem


def test_files_from_an_operators_own_ca_are_served_and_reloaded(tmp_path):
    old = issue_with_own_ca(tmp_path)
    with serving("--tls-cert", tmp_path / "tls.crt", "--tls-key", tmp_path / "tls.key") as port:
        assert call(port, "/readyz", trusting=old)[0] == 200
        new = issue_with_own_ca(tmp_path)

        def reloaded():
            assert call(port, "/readyz", trusting=old + new)[0] == 200
            try:
                return call(port, "/readyz", trusting=new)
            except ssl.SSLCertVerificationError:
                return None

        wait_for(reloaded, "the new certificate")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tls-cert", "tls.crt"], "--tls-cert and --tls-key go together"),
        (["--tls-cert", "tls.crt", "--tls-key", "tls.key"], "cannot read tls.crt: No such file"),
        (["--kubeconfig", "absent"], "there is no kubeconfig at absent"),
    ],
)
def test_a_bad_start_names_its_cause(tmp_path, flags, cause):
    done = subprocess.run([*SERVE, *flags], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
