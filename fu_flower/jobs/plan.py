"""Turning what a user gave into a job. Nothing is written here, so bad input changes nothing."""

import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from fu_flower.jobs.data_defaults import with_defaults_for_data
from fu_flower.jobs.objects import with_names
from fu_flower.planning import comparisons, needs, requests
from fu_flower.planning.job import STEPS_WITH_ROUNDS, Job, Step, started_run
from fu_flower.planning.targets import NO_TARGETS, scopes_of, with_hashed_ids
from fu_flower.settings import Flat, Settings, training_values, validate
from fu_flower.store.id_key import IdKey, checked_key
from fu_flower.store.lock import LOCK_FILE
from fu_flower.store.records import ID_KEY_FILE, LEDGER_FILE
from fu_flower.store.run import Run
from fu_flower.strategies import registry
from fu_flower.trackers.registry import find_trackers
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log


def default_folder() -> Path:
    """Return a new run folder, named for the time."""
    return Path("runs", datetime.now().strftime("%Y-%m-%d-%H%M%S")).absolute()


def is_local_simulation(out: str | Path | Run, given: Flat) -> bool:
    """Return whether a job will start Ray on this machine, as far as is known before its plan."""
    run = started_run(Path(out).expanduser())
    values = (run.record.settings if run else {}) | given
    is_simulation = values.get("runtime", "simulation") == "simulation"
    return is_simulation and not values.get("engine.ray-address")


def plan(
    steps: tuple[Step, ...],
    out: str | Path | Run,
    given: Flat,
    ticket: str | None = None,
    methods: Sequence[str] = (),
) -> Job:
    """Lay `given` over the run's settings, and check all that can be checked without clients."""
    path = Path(out).expanduser().absolute()
    given = with_names(given, methods)
    check_text(path, ticket, *given.values())
    run = started_run(path) if {"train", "import"} & set(steps) else Run.open(path)
    if run and "import" in steps:
        raise BadInput(f"{path} has a model already. Import into another --out.")
    if run is None:
        _check_new_folder(path)
    key = checked_key(path, run.record.id_key_id if run else None) or IdKey()
    given, id_names = with_hashed_ids(
        NO_TARGETS | given if given.keys() & NO_TARGETS else given, key
    )
    settings = registry.resolve(given, run.settings if run else None, methods)
    if "forget" in steps and "forget.method" not in given:
        if run and (applied := requests.as_applied(run, settings)):
            settings = registry.resolve(applied | given, run.settings, methods)
        else:
            settings = _with_method_for_scopes(settings)
    if STEPS_WITH_ROUNDS.intersection(steps) or run is None:
        find_trackers(settings)
    if run is None:
        settings = with_suitable_algorithm(with_defaults_for_data(settings, given), given)
        needs.check_training(settings, settings.train.prepare_for or [settings.forget.method])
    if run is None or given.keys() & {"train.prepare-for", "model.conditioned", "forget.method"}:
        settings = prepared(settings, is_new=run is None)
    if "import" in steps and (
        settings.model.conditioned or settings.train.prepare_for != ("retrain",)
    ):
        raise BadInput(
            "An imported model is trained, so nothing can be prepared for it. Leave out "
            "train.prepare-for and model.conditioned."
        )
    if "import" in steps and settings.audit.canaries:
        raise BadInput(
            "An imported model is trained, so no canaries can be planted in it. Leave out "
            "audit.canaries."
        )
    if run:
        _check_unchanged(run, settings)
    if "train" in steps and run:
        requests.check_trainable(run, settings)
    if "forget" in steps:
        needs.check_method(settings, run, trains_first="train" in steps)
    if steps == ("audit",) and run:
        requests.audited(run)
    if run and run.model_path() is None:
        raise BadInput(f"{path} has no model yet. Train it with `fu train --out`.")
    job = Job(out=path, steps=steps, settings=settings, ticket=ticket, id_names=id_names)
    job.id_key = key.secret if id_names else None
    if "compare" in steps and run:
        comparisons.supposed_request(run, settings)
        job.method_runs = comparisons.choose(run, settings, methods)
    return job


def check_text(*values: object) -> None:
    """Refuse a path, a ticket or a setting that is not text, which no JSON file could hold."""
    for value in (v for own in values for v in (own if isinstance(own, list | tuple) else [own])):
        try:
            str(value).encode()
        except UnicodeEncodeError:
            raise BadInput(f"{str(value)!r} is not UTF-8 text. Retype it, or rename it.") from None


def _with_method_for_scopes(settings: Settings) -> Settings:
    """Return `settings` with `retrain`, if the run's method does not serve the request."""
    if scopes_of(settings) <= registry.find(name := settings.forget.method).scopes:
        return settings
    log.info("%s does not serve this request, so it uses retrain. --method names another.", name)
    return validate({"forget.method": "retrain"}, settings)


def with_suitable_algorithm(settings: Settings, given: Flat) -> Settings:
    """Return `settings` with `fedavg`, if a prepared method needs that and the user chose none."""
    names = registry.expand(settings.train.prepare_for or [settings.forget.method])
    needs_mean = any(m.stores() and m.replays == "mean" for m in map(registry.find, names))
    if needs_mean and "train.algorithm" not in given:
        return validate({"train.algorithm": "fedavg"}, settings)
    return settings


def prepared(settings: Settings, is_new: bool) -> Settings:
    """Return the settings that a run records, with `auto` values and methods' defaults resolved."""
    if is_new and settings.audit.backdoor and not settings.audit.backdoor_clients:
        settings = validate({"audit.backdoor-clients": settings.forget.client}, settings)
    if is_new and settings.train.schedule != "constant" and not settings.train.schedule_rounds:
        settings = validate({"train.schedule-rounds": settings.train.rounds}, settings)
    names = settings.train.prepare_for or (settings.forget.method,)
    names = tuple(sorted(registry.expand(names)))
    registry.find(settings.forget.method)
    wanting = [name for name in names if "conditioned-model" in registry.find(name).needs]
    conditioned = settings.model.conditioned
    if conditioned is False and wanting and settings.train.prepare_for:
        raise BadInput(
            f"train.prepare-for names {wanting[0]}, which needs a conditioned model. "
            "Leave out one of it and model.conditioned=false."
        )
    if conditioned is False and wanting:
        names = ("retrain",)
    resolved = bool(wanting) if conditioned == "auto" else conditioned
    settings = validate({"train.prepare-for": names, "model.conditioned": resolved}, settings)
    return registry.with_defaults(settings)


def _check_unchanged(run: Run, settings: Settings) -> None:
    if settings.is_remote != run.settings.is_remote:
        kind = "real sites" if run.settings.is_remote else "simulated clients"
        raise BadInput(f"{run.path} was trained on {kind}. Use runtime={run.settings.runtime}.")
    before, now = training_values(run.settings), training_values(settings)
    if changed := [key for key in before if before[key] != now.get(key)]:
        kept = ", ".join(f"{key}={_spelt(before[key])}" for key in changed)
        raise BadInput(
            f"{run.path} was trained with {kept}, which cannot change afterwards. "
            "Leave that as it is, or train into another folder with --out."
        )


def _spelt(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "(not set)" if value is None else str(value)


def check_writable(path: Path) -> None:
    """Refuse an `--out` that is no folder, or cannot be made."""
    nearest = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise BadInput(f"{nearest} is not a folder that can be written to. Choose another --out.")


def _check_new_folder(path: Path) -> None:
    check_writable(path)
    if path.exists() and not (path / "run.json").exists():
        ours = ("logs", "labels.json", ID_KEY_FILE, LEDGER_FILE, LOCK_FILE)
        if any(e.name not in ours and not e.name.startswith(".") for e in path.iterdir()):
            raise BadInput(f"{path} holds other files and is not a run. Choose an empty --out.")
