import pytest

from tests.cudahook.rig import open_rig


@pytest.fixture(params=["released", "sanitized"])
def rig(request):
    """Each test runs on the library that ships, and again under ASan and UBSan."""
    with open_rig(sanitized=request.param == "sanitized") as rig:
        yield rig


@pytest.fixture
def released_rig():
    with open_rig() as rig:
        yield rig
