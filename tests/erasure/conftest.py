import pytest
from support.clinic import Clinic
from support.runs import places

import fu_flower


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FU_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return tmp_path / "cache"


@pytest.fixture
def clinic(tmp_path):
    return Clinic(tmp_path / "data")


@pytest.fixture
def run(clinic, tmp_path):
    return fu_flower.train(tmp_path / "run", clinic.settings, progress=False).path


@pytest.fixture
def patients(clinic, run):
    """The patients in each split."""
    split_of, by_split = places(run), {}
    for path, *_, patient in clinic.rows:
        by_split.setdefault(split_of[path][1], {})[patient] = None
    return {split: list(names) for split, names in by_split.items()}
