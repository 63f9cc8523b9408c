"""Turning what a user gave into a job. Nothing is written here, so bad input changes nothing."""

import os
from datetime import datetime
from pathlib import Path

from fu_flower import catalog
from fu_flower.errors import BadInput
from fu_flower.settings import Flat, Settings, training_values, validate
from fu_flower.store.lock import LOCK_FILE
from fu_flower.store.run import Run
from fu_flower.workflow import requests
from fu_flower.workflow.job import Job, Step


def default_folder() -> Path:
    """Return a new run folder, named for the time."""
    return Path("runs", datetime.now().strftime("%Y-%m-%d-%H%M%S")).absolute()


def plan(
    steps: tuple[Step, ...], out: str | Path | Run, given: Flat, ticket: str | None = None
) -> Job:
    """Lay `given` over the run's settings, and check all that can be checked without clients."""
    path = Path(out).expanduser().absolute()
    run = started(path) if "train" in steps else Run.open(path)
    if run is None:
        _check_new_folder(path)
    settings = _prepared(validate(given, run.settings if run else None))
    if run:
        _check_unchanged(run, settings)
    elif settings.audit.backdoor and not settings.audit.backdoor_clients:
        settings = validate({"audit.backdoor-clients": settings.forget.client}, settings)
    if "train" in steps and run:
        requests.check_trainable(run, settings)
    if "forget" in steps:
        requests.check_method(settings, run)
    if steps == ("audit",) and run:
        requests.audited(run)
    if run and run.model_path() is None:
        raise BadInput(f"{path} has no model yet. Train it with `fu train --out`.")
    return Job(out=path, steps=steps, settings=settings, ticket=ticket)


def started(path: Path) -> Run | None:
    """Return the run at `path`, unless it never finished a round and so may begin afresh."""
    run = Run.find(path)
    return run if run and (run.record.requests or run.model_path()) else None


def _prepared(settings: Settings) -> Settings:
    """Settle `train.prepare-for` and `model.conditioned`, which the run then records."""
    names = settings.train.prepare_for or (settings.forget.method,)
    names = tuple(sorted(catalog.METHODS if "all" in names else set(names)))
    catalog.find(settings.forget.method)
    wanting = [name for name in names if "conditioned-model" in catalog.find(name).needs]
    conditioned = settings.model.conditioned
    if conditioned is False and wanting and settings.train.prepare_for:
        raise BadInput(
            f"train.prepare-for names {wanting[0]}, which needs a conditioned model. "
            "Leave out one of it and model.conditioned=false."
        )
    if conditioned is False and wanting:
        names = ("retrain",)
    resolved = bool(wanting) if conditioned == "auto" else conditioned
    return validate({"train.prepare-for": names, "model.conditioned": resolved}, settings)


def _check_unchanged(run: Run, settings: Settings) -> None:
    if settings.is_remote != run.settings.is_remote:
        kind = "real sites" if run.settings.is_remote else "simulated clients"
        raise BadInput(f"{run.path} was trained on {kind}. Use runtime={run.settings.runtime}.")
    before, now = training_values(run.settings), training_values(settings)
    if changed := [key for key in before if before[key] != now[key]]:
        kept = ", ".join(f"{key}={_spelt(before[key])}" for key in changed)
        raise BadInput(
            f"{run.path} was trained with {kept}, which cannot change afterwards. "
            "Leave that as it is, or train into another folder with --out."
        )


def _spelt(value: object) -> str:
    if isinstance(value, list):
        return ",".join(value)
    return (
        "(not set)"
        if value is None
        else str(value).lower()
        if isinstance(value, bool)
        else str(value)
    )


def _check_new_folder(path: Path) -> None:
    nearest = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise BadInput(f"{nearest} is not a folder that can be written to. Choose another --out.")
    if nearest == path and not (path / "run.json").exists():
        ours = ("logs", "labels.json", LOCK_FILE)
        if any(e.name not in ours and not e.name.startswith(".") for e in path.iterdir()):
            raise BadInput(f"{path} holds other files and is not a run. Choose an empty --out.")
