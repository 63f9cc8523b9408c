"""A command's work, as it is handed to the ServerApp."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from fu_flower.settings import Settings
from fu_flower.store.run import Run

Step = Literal["import", "train", "evaluate", "forget", "audit", "compare", "erase"]
MAIN_JOB: tuple[Step, ...] = ("train", "forget", "audit")
STEPS_WITH_ROUNDS = frozenset({"train", "forget", "audit", "compare"})


class MethodRun(BaseModel):
    """One row of a comparison: a method with its settings, and why it cannot run, if it cannot."""

    id: str
    method: str
    settings: Settings
    obstacle: str | None = None


class Job(BaseModel):
    """Steps to take on the run at `out`. The request is in `settings.forget`.

    `models` are files made elsewhere, which the audit judges too, or the one to import, which
    `clients` trained. An evaluation with `clients` is of their data alone. With `cells`, `out` is
    a sweep. `id_key` is the secret with which the request's ids were hashed, for a run that has no
    key yet. `id_names` undoes those hashes in an error, and never leaves the process.
    """

    out: Path
    steps: tuple[Step, ...]
    settings: Settings
    ticket: str | None = None
    id_key: str | None = Field(default=None, repr=False)
    id_names: dict[str, str] = Field(default={}, exclude=True, repr=False)
    models: tuple[Path, ...] = ()
    clients: tuple[str, ...] = ()
    method_runs: tuple[MethodRun, ...] = ()
    cells: tuple["CellJob", ...] = ()


class CellJob(BaseModel):
    """One cell of a sweep: the training of its run, and each row's method and settings."""

    title: str
    training: Job
    settings: Settings
    rows: dict[str, tuple[str, Settings]]
    result: Path


def started_run(path: Path) -> Run | None:
    """Return the run at `path`, unless it never finished a round and so may begin afresh."""
    run = Run.find(path)
    return run if run and (run.record.requests or run.model_path()) else None
