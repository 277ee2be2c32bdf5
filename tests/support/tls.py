"""Real TLS handshakes against a `ServingCertificate`, in memory."""

import ipaddress
import ssl
from contextlib import suppress

from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from cardshare.kube.times import utc_now


def presented(serving, host):
    """The certificate that a new connection gets."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context.wrap_bio(to_client, to_server, server_hostname=host)
    server = serving.context.wrap_bio(to_server, to_client, server_side=True)
    for side in (client, server):
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()
    return x509.load_der_x509_certificate(client.getpeercert(binary_form=True))


def accepts(ca_pem, serving, host="localhost", at=None):
    """Whether a strict client that trusts only `ca_pem` accepts the server, now or at another time."""
    try:
        subject = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        subject = x509.DNSName(host)
    policy = PolicyBuilder().store(Store(x509.load_pem_x509_certificates(ca_pem))).time(at or utc_now())
    try:
        policy.build_server_verifier(subject).verify(presented(serving, host), [])
    except VerificationError:
        return False
    return True
