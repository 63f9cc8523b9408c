"""Carrying out a job on a Flower grid."""

from flwr.serverapp import Grid

from fu_flower.engine import deterministic
from fu_flower.federation import ClientRouter
from fu_flower.planning.job import Job, started_run
from fu_flower.settings import Settings
from fu_flower.steps.check_import import check_import
from fu_flower.steps.create_run import create_run
from fu_flower.steps.evaluate import evaluate, warn_if_weak
from fu_flower.steps.forget import forget
from fu_flower.steps.import_model import import_model
from fu_flower.steps.sites import erase_at_sites, refresh
from fu_flower.steps.tracking import tracked
from fu_flower.steps.train import train
from fu_flower.store.id_key import IdKey, checked_key
from fu_flower.store.run import Run


def execute(job: Job, grid: Grid) -> None:
    """Take the job's steps. The caller holds the run's lock."""
    with deterministic(job.settings.engine.deterministic), tracked(job):
        _take_steps(job, grid)


def _take_steps(job: Job, grid: Grid) -> None:
    if "audit" in job.steps:  # Only then, as scikit-learn takes a second, and now, as Ray starts.
        from fu_flower.steps.audit import audit
    settings, run = job.settings, started_run(job.out)
    if checked_key(job.out, run.record.id_key_id if run else None) is None or (
        job.id_key and not run
    ):
        (IdKey(job.id_key) if job.id_key else IdKey()).save(job.out)
    router = ClientRouter(settings, run.record if run else None, job.out)
    if run and not settings.is_remote:
        _note_source(run, settings)
    if run is None:
        run = (import_model if "import" in job.steps else create_run)(job, grid, router)
    elif settings.is_remote and {"train", "audit"} & set(job.steps):
        refresh(run, settings, grid, router, admits=True)
    elif {"train", "evaluate", "audit", "compare"} & set(job.steps):
        if settings.is_remote and "compare" in job.steps:
            router.directory.wait_for(grid, run.members, 0)
        refresh(run, settings, grid, router)
    if "import" in job.steps:
        check_import(run, settings, grid, router)
        warn_if_weak(run, settings, grid, router)
    if "train" in job.steps:
        train(run, settings, grid, router)
    if "evaluate" in job.steps:
        evaluate(run, settings, grid, router, job.clients)
    if "forget" in job.steps:
        forget(run, settings, grid, router, job.ticket)
    if "audit" in job.steps:
        audit(run, settings, grid, router, job.models)
    if "compare" in job.steps:
        from fu_flower.steps.compare import compare

        compare(run, settings, grid, router, job.method_runs)
    if "erase" in job.steps:
        erase_at_sites(run, settings, grid, router)


def _note_source(run: Run, settings: Settings) -> None:
    """Record that the data has another path now, since it is cached under both."""
    paths = {run.record.settings["data.source"], settings.data.source}
    if len(paths) > 1 and not paths <= set(run.record.other_sources):
        run.record.other_sources = sorted(paths.union(run.record.other_sources))
        run.save()
