import pytest
from support.ward import Ward


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FU_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def ward(tmp_path):
    """A simulation on one table."""
    return Ward(tmp_path)


@pytest.fixture
def sites(tmp_path):
    """The same patients at real sites."""
    return Ward(tmp_path, is_real=True)
