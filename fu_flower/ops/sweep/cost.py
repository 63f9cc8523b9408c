"""What a sweep has left to do, and about how long that takes on this machine."""

from pathlib import Path
from tempfile import TemporaryDirectory

from fu_flower.ops.job import Job
from fu_flower.ops.launch import launch
from fu_flower.ops.sweep.grid import Cell
from fu_flower.ops.sweep.results import Json
from fu_flower.ops.sweep.work import is_complete, result_of
from fu_flower.ops.train import Train
from fu_flower.settings import as_flat
from fu_flower.store.layout import FORMAT, METRICS_FILE
from fu_flower.store.metrics import read_all
from fu_flower.store.run import Run
from fu_flower.strategies import registry
from fu_flower.utils.hashing import fingerprint

_SET_A_ROUNDS_TIME = ("data.source", "data.limit", "data.image-size", "model.name", "train.epochs")


def cost(grid: list[Cell], out: Path) -> Json:
    """Count the cells and the rounds that are left, and guess their time. `out` is not changed.

    The rounds are those of the originals, the first references and the methods that retrain. One
    round of each data set and network is timed, unless the clients are real sites.
    """
    left = [cell for cell in grid if not is_complete(result_of(cell, out))]
    rounds, seconds, counted, timed = 0, 0.0, set[str](), dict[str, float]()
    for cell in left:
        settings, length = cell.settings, cell.settings.train.rounds
        retraining = (registry.find(name).is_fresh_start(own) for name, own in cell.rows.values())
        own = length * (settings.retrainings + sum(retraining))
        if cell.run_key not in counted:
            counted.add(cell.run_key)
            run = Run.started(out / "runs" / cell.run_key)
            own += max(0, length - (run.rounds if run else 0))
        kind = fingerprint([as_flat(settings)[key] for key in _SET_A_ROUNDS_TIME])
        if kind not in timed and not settings.is_remote:
            timed[kind] = _seconds_a_round(cell)
        rounds, seconds = rounds + own, seconds + own * timed.get(kind, 0)
    is_known = not any(cell.settings.is_remote for cell in left)
    counts = {"cells": len(grid), "cells_left": len(left), "rounds": rounds}
    return {"format": FORMAT} | counts | {"estimated_seconds": seconds if is_known else None}


def _seconds_a_round(cell: Cell) -> float:
    """Return the time of the second round of a cell's training. The first also warms up."""
    methods = [name for name, _ in cell.rows.values()]
    given = cell.given | {"train.rounds": 2, "runtime": "inline", "log.to": ()}
    with TemporaryDirectory() as folder:
        launch(Job.draft(folder, given, True, methods).with_steps(Train()))
        return float(read_all(Path(folder, METRICS_FILE))[-1]["seconds"])
