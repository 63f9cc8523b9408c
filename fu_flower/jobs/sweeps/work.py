"""Runs the cells of a sweep. A finished cell is kept, and an unfinished one resumes."""

import os
from itertools import groupby
from pathlib import Path

from fu_flower.jobs.launch import launch, start
from fu_flower.jobs.plan import check_text, check_writable, plan
from fu_flower.jobs.preflight import preflight
from fu_flower.jobs.sweeps.grid import Cell
from fu_flower.jobs.sweeps.results import Json, as_text, lines_of
from fu_flower.planning.job import CellJob, Job
from fu_flower.steps.sweep import run_cell
from fu_flower.store.audit_schema import CellComparison
from fu_flower.store.id_key import IdKey
from fu_flower.store.lock import LOCK_FILE, locked
from fu_flower.store.records import ID_KEY_FILE
from fu_flower.store.sweep_results import RESULTS_FILE
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import write_bytes

_SWEEP_FILES = ("runs", "cells", "logs", RESULTS_FILE, ID_KEY_FILE, LOCK_FILE)


def work_through(grid: list[Cell], out: Path, key: IdKey | None = None) -> list[Json]:
    """Run every cell, write `results.csv` with those that are done, and return its lines.

    `key` is the one with which the cells' ids were hashed. All the sweep's runs get it.
    """
    key = key or IdKey.read(out) or IdKey()
    check_writable(out)
    check_text(out)
    names = os.listdir(out) if out.exists() else []
    if "cells" not in names and any(n not in _SWEEP_FILES and not n.startswith(".") for n in names):
        raise BadInput(f"{out} holds other files and is not a sweep. Choose an empty --out.")
    left = [
        _job(cell, out, f"Cell {number} of {len(grid)}")
        for number, cell in enumerate(grid, start=1)
        if not _is_complete(result_of(cell, out))
    ]
    for job in left:
        job.training.id_key = key.secret
    clients = max((preflight(job.training) for job in left), default=0)
    with locked(out):
        key.save(out)
        for job in left:
            job.result.unlink(missing_ok=True)
    try:
        for _, alike in groupby(left, key=_runtime_key):
            _run(tuple(alike), out, clients)
    finally:
        lines = [
            line
            for cell in grid
            if (result := result_of(cell, out)).exists()
            for line in lines_of(cell, CellComparison.read(result))
        ]
        if lines:
            write_bytes(out / RESULTS_FILE, as_text(lines).encode())
    return lines


def _run(cells: tuple[CellJob, ...], out: Path, clients: int) -> None:
    settings = cells[0].settings
    if not settings.is_remote:
        return start(Job(out=out, steps=(), settings=settings, cells=cells), clients)
    with locked(out):
        for cell in cells:
            run_cell(cell, launch)


def _runtime_key(job: CellJob) -> object:
    """Return the settings in which cells must agree to share one start of Flower."""
    return job.settings.runtime, job.settings.device, job.settings.engine


def _is_complete(result: Path) -> bool:
    """Return whether a cell has a result in which no method failed. Any other is run again."""
    if not result.exists():
        return False
    comparison = CellComparison.read(result)
    return all(row.verdict or row.id in comparison.refused for row in comparison.rows)


def _job(cell: Cell, out: Path, title: str) -> CellJob:
    methods = [name for name, _ in cell.rows.values()]
    place = " ".join(f"{key}={value}" for key, value in cell.place.items())
    return CellJob(
        title=f"{title}: {place}",
        training=plan(("train",), out / "runs" / cell.run_key, cell.given, methods=methods),
        settings=cell.settings,
        rows=cell.rows,
        result=result_of(cell, out),
    )


def result_of(cell: Cell, out: Path) -> Path:
    """Return the file of a cell's comparison."""
    return out / "cells" / f"{cell.key}.json"
