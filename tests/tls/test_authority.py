from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from cardshare.tls.authority import OVERLAP, SETTLE, Authority
from cardshare.tls.certificates import CA_LIFE, CertificateError

START = datetime(2030, 1, 1, tzinfo=UTC)
DUE = START + CA_LIFE * 2 / 3
SECOND = timedelta(seconds=1)


def trusted(authority):
    return x509.load_pem_x509_certificates(b64decode(authority.bundle))


def stored(authority):
    return Authority.decode(authority.encode())


def test_a_successor_is_trusted_before_it_signs_and_signs_before_the_old_ca_goes():
    first = Authority.fresh(START)
    old = first.current.certificate
    assert first.advanced(DUE - timedelta(days=1)) is first

    offered = stored(first.advanced(DUE))
    new = offered.successor.certificate
    assert trusted(offered) == [old, new]
    assert offered.signer(DUE + 2 * OVERLAP).certificate == old  # not yet seen in caBundle

    seen = stored(offered.advanced(DUE))
    assert seen.signer(DUE + SETTLE - SECOND).certificate == old
    assert seen.signer(DUE + SETTLE).certificate == new
    assert seen.advanced(DUE + OVERLAP - SECOND) is seen
    assert trusted(stored(seen.advanced(DUE + OVERLAP))) == [new]


@pytest.mark.parametrize("rotating", [False, True])
def test_a_cluster_that_was_off_for_years_gets_a_valid_ca_at_once(rotating):
    authority, now = Authority.fresh(START), START + 5 * CA_LIFE
    if rotating:
        authority = authority.advanced(DUE)
    while (advanced := authority.advanced(now)) is not authority:
        authority = advanced
    assert trusted(authority) == [authority.signer(now).certificate]
    assert authority.signer(now).renewal > now


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("format", b"2", "`format` is not 1"),
        ("ca.crt", b"junk", "not valid PEM"),
        ("next.key", b"", "not valid PEM"),
        ("ca.key", Authority.fresh(START).current.key_pem, "does not belong"),
        ("next.trusted", b"\xff", "not a time"),
    ],
    ids=["format", "certificate", "no key", "another key", "time"],
)
def test_a_damaged_secret_is_explained(name, content, cause):
    data = Authority.fresh(START).advanced(DUE).encode() | {name: b64encode(content).decode()}
    with pytest.raises(CertificateError, match=cause):
        Authority.decode(data)
