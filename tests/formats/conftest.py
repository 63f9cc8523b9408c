import shutil
from pathlib import Path

import pytest


@pytest.fixture
def stored(tmp_path):
    """A copy of all the stored samples."""
    for name in ("1", "2"):
        shutil.copytree(Path(__file__).with_name(name), tmp_path / "stored" / name)
    return tmp_path / "stored"
