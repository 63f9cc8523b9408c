"""Working through a grid. A finished cell is kept, and an unfinished one resumes."""

import os
from pathlib import Path

from fu_flower.errors import BadInput
from fu_flower.files import write_bytes, write_json
from fu_flower.progress import log
from fu_flower.store.lock import LOCK_FILE, locked
from fu_flower.store.records import read_json
from fu_flower.store.run import Run
from fu_flower.sweeps.grid import Cell
from fu_flower.sweeps.results import Json, as_text, lines_of
from fu_flower.workflow import contenders
from fu_flower.workflow.job import Job
from fu_flower.workflow.launch import launch
from fu_flower.workflow.plan import check_writable, plan, started
from fu_flower.workflow.preflight import preflight

_OURS = ("runs", "cells", "results.csv", LOCK_FILE)


def work_through(grid: list[Cell], out: Path) -> list[Json]:
    """Run every cell, keep `results.csv` up to date, and return its lines."""
    check_writable(out)
    names = os.listdir(out) if out.exists() else []
    if "cells" not in names and any(n not in _OURS and not n.startswith(".") for n in names):
        raise BadInput(f"{out} holds other files and is not a sweep. Choose an empty --out.")
    for cell in grid:
        if not _kept(cell, out).exists():
            preflight(_training(cell, out))
    lines: list[Json] = []
    with locked(out):
        for number, cell in enumerate(grid, start=1):
            told = " ".join(f"{key}={value}" for key, value in cell.place.items())
            log.info("Cell %d of %d: %s", number, len(grid), told)
            lines += lines_of(cell, _comparison(cell, out))
            write_bytes(out / "results.csv", as_text(lines).encode())
    return lines


def _comparison(cell: Cell, out: Path) -> Json:
    if _kept(cell, out).exists():
        return read_json(_kept(cell, out))
    training = _training(cell, out)
    if (run := started(training.out)) is None or run.rounds < cell.settings.train.rounds:
        launch(training)
    run = Run.open(training.out)
    rows = contenders.examined(run, cell.rows)
    launch(Job(out=run.path, steps=("compare",), settings=cell.settings, contenders=rows))
    comparison = read_json(Path(str(run.comparison())))
    refused = {row.id for row in rows if row.obstacle}
    if all(row["verdict"] or row["id"] in refused for row in comparison["rows"]):
        write_json(_kept(cell, out), comparison)  # A method that failed is tried again next time.
    return comparison


def _training(cell: Cell, out: Path) -> Job:
    methods = [name for name, _ in cell.rows.values()]
    return plan(("train",), out / "runs" / cell.run_key, cell.given, methods=methods)


def _kept(cell: Cell, out: Path) -> Path:
    return out / "cells" / f"{cell.key}.json"
