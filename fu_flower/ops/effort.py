"""Judging whether a command's work repays the seconds that Ray takes to start."""

from typing import Literal

from fu_flower.settings import Flat
from fu_flower.store.layout import METRICS_FILE
from fu_flower.store.metrics import training_seconds
from fu_flower.store.run import Run

Work = Literal["training", "request", "none"]
"""What a command trains. A `request` or an audit repeats the run's training a few times."""
_BRIEF_SECONDS = 10


def is_light(work: Work, run: Run | None, values: Flat) -> bool:
    """Return whether one process should do the work, under the run's and the user's `values`."""
    if values.get("engine.ray-address") or work == "training":
        return False
    if work == "none" or run is None or values.get("train.algorithm") == "ridge":
        return True
    if str(values.get("engine.side-by-side")).lower() == "true":
        return False
    return 0 < training_seconds(run.path / METRICS_FILE) < _BRIEF_SECONDS
