"""Runs the cells of a sweep. A finished cell is kept, and an unfinished one resumes."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

from flwr.serverapp import Grid
from pydantic import BaseModel

from fu_flower.federation import ClientRouter, Workers
from fu_flower.ops.arguments import check_out, check_text
from fu_flower.ops.compare import Compare, method_runs
from fu_flower.ops.job import Job
from fu_flower.ops.launch import launch, preflight, start
from fu_flower.ops.sweep.grid import Cell
from fu_flower.ops.sweep.results import Json, as_text, lines_of
from fu_flower.ops.train import Train
from fu_flower.requests.targets import NO_TARGETS, Targets
from fu_flower.settings import Settings, validate
from fu_flower.store.audit_schema import CellComparison, MethodComparison
from fu_flower.store.folder import locked
from fu_flower.store.keys import IdKey, SealedKey
from fu_flower.store.layout import ID_KEY_FILE
from fu_flower.store.run import Run
from fu_flower.store.sweep_results import RESULTS_FILE
from fu_flower.utils.files import write_bytes
from fu_flower.utils.progress import log


class CellJob(BaseModel):
    """One cell of a sweep: the training of its run, and each row's method and settings."""

    title: str
    training: Job
    settings: Settings
    rows: dict[str, tuple[str, Settings]]
    result: Path

    def run(self, do: Callable[[Job], None]) -> None:
        """Train the cell's run unless it is trained, compare on it, and write the result."""
        log.info("%s", self.title)
        training, targets = self.training, Targets.of(self.settings)
        if (
            run := Run.started(training.out)
        ) is None or run.rounds < training.settings.train.rounds:
            do(training)
        rows = method_runs(run := Run.open(training.out), targets, self.rows)
        changes = {"settings": validate(NO_TARGETS, self.settings), "targets": targets}
        do(training.model_copy(update=changes | {"steps": (Compare(rows=rows),)}))
        compared = MethodComparison.read(Path(str(run.comparison())))
        refused = [row.id for row in rows if row.obstacle]
        CellComparison(**dict(compared), refused=refused).write(self.result)


class SweepJob(Job):
    """Some cells of the sweep at `out`, for which Flower starts only once."""

    cells: tuple[CellJob, ...]

    def execute(self, grid: Grid) -> None:
        by_run: dict[Path, list[CellJob]] = {}
        for cell in self.cells:
            by_run.setdefault(cell.training.out, []).append(cell)
        workers = Workers(grid, ClientRouter(self.settings), self.settings, self.out)
        if len(by_run) >= len(workers):  # Otherwise each cell spreads its methods and references.
            workers.spread("runs", [partial(_in_turn, cells) for cells in by_run.values()])
        _in_turn(self.cells, grid)


def key_of_sweep(out: Path) -> SealedKey:
    """Return the key for ids that a sweep has, or else a new one."""
    return SealedKey.of(out) or SealedKey.sealing(IdKey())


def work_through(grid: list[Cell], out: Path, key: SealedKey | None = None) -> list[Json]:
    """Run every cell, write `results.csv` with those that are done, and return its lines.

    `key` is the one with which the cells' ids were hashed, if any were. All its runs get it.
    """
    key = key or key_of_sweep(out)
    check_text(out)
    check_out(out, "sweep", "cells", ("runs", "logs", RESULTS_FILE, ID_KEY_FILE))
    left = [
        job_of(cell, out, f"Cell {number} of {len(grid)}")
        for number, cell in enumerate(grid, start=1)
        if not is_complete(result_of(cell, out))
    ]
    for job in left:
        job.training.sealed_key = key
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
    settings = validate(NO_TARGETS, cells[0].settings)
    if not settings.is_remote:
        return start(SweepJob(out=out, settings=settings, cells=cells), clients)
    with locked(out):
        for cell in cells:
            cell.run(launch)


def _in_turn(cells: Sequence[CellJob], grid: Grid) -> None:
    def do(job: Job) -> None:
        with locked(job.out):
            job.execute(grid)

    for cell in cells:
        if not cell.result.exists():
            cell.run(do)


def _runtime_key(job: CellJob) -> object:
    """Return the settings in which cells must agree to share one start of Flower."""
    return job.settings.runtime, job.settings.device, job.settings.engine


def is_complete(result: Path) -> bool:
    """Return whether a cell has a result in which no method failed. Any other is run again."""
    if not result.exists():
        return False
    comparison = CellComparison.read(result)
    return all(row.verdict or row.id in comparison.refused for row in comparison.rows)


def job_of(cell: Cell, out: Path, title: str = "") -> CellJob:
    """Return the work of a cell."""
    methods = [name for name, _ in cell.rows.values()]
    place = " ".join(f"{key}={value}" for key, value in cell.place.items())
    return CellJob(
        title=f"{title}: {place}",
        training=Job.draft(out / "runs" / cell.run_key, cell.given, True, methods).with_steps(
            Train()
        ),
        settings=cell.settings,
        rows=cell.rows,
        result=result_of(cell, out),
    )


def result_of(cell: Cell, out: Path) -> Path:
    """Return the file of a cell's comparison."""
    return out / "cells" / f"{cell.key}.json"
