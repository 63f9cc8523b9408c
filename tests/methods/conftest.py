import shutil
from pathlib import Path

import pytest
from support.methods import SMALL

import fu_flower


@pytest.fixture(scope="session")
def prepared_once(tmp_path_factory, private_environment):
    values = SMALL | {"train.prepare-for": "all", "audit.retrainings": 1}
    return fu_flower.train(tmp_path_factory.mktemp("prepared"), values, progress=False).path


@pytest.fixture
def prepared(prepared_once, tmp_path):
    """A run of five clients and three rounds that is prepared for every method."""
    return Path(shutil.copytree(prepared_once, tmp_path / "prepared"))
