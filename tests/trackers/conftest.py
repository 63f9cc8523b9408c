import os

import pytest
from support.trackers import Recording


@pytest.fixture(autouse=True)
def no_tracker_is_set_up(monkeypatch):
    """Keep the developer's own servers and accounts out of the tests."""
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setattr(Recording, "rounds", [])
    monkeypatch.setattr(Recording, "closed", [])
