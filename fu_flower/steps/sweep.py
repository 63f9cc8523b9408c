"""A sweep's cells on one Flower grid, so that Flower starts once for them all."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from flwr.serverapp import Grid

from fu_flower.federation import ClientRouter, Workers
from fu_flower.planning import comparisons
from fu_flower.planning.job import CellJob, Job, started_run
from fu_flower.steps.execute import execute
from fu_flower.store.audit_schema import CellComparison, MethodComparison
from fu_flower.store.lock import locked
from fu_flower.store.run import Run
from fu_flower.utils.progress import log


def execute_any(job: Job, grid: Grid) -> None:
    """Do a job, which may consist of cells. The caller holds the lock of its folder."""
    if not job.cells:
        return execute(job, grid)
    by_run: dict[Path, list[CellJob]] = {}
    for cell in job.cells:
        by_run.setdefault(cell.training.out, []).append(cell)
    workers = Workers(grid, ClientRouter(job.settings), job.settings, job.out)
    if len(by_run) >= len(workers):  # Otherwise each cell spreads its methods and references.
        workers.spread("runs", [partial(_in_turn, cells) for cells in by_run.values()])
    _in_turn(job.cells, grid)


def run_cell(cell: CellJob, do: Callable[[Job], None]) -> None:
    """Train the cell's run unless it is trained, compare on it, and write the result."""
    log.info("%s", cell.title)
    training = cell.training
    if (run := started_run(training.out)) is None or run.rounds < training.settings.train.rounds:
        do(training)
    run = Run.open(training.out)
    rows = comparisons.examined(run, cell.rows)
    job = Job(out=run.path, steps=("compare",), settings=cell.settings, method_runs=rows)
    do(job.model_copy(update={"id_key": training.id_key}))
    refused = [row.id for row in rows if row.obstacle]
    compared = MethodComparison.read(Path(str(run.comparison())))
    CellComparison(**dict(compared), refused=refused).write(cell.result)


def _in_turn(cells: Sequence[CellJob], grid: Grid) -> None:
    def do(job: Job) -> None:
        with locked(job.out):
            execute(job, grid)

    for cell in cells:
        if not cell.result.exists():
            run_cell(cell, do)
