"""Carrying out a job on a Flower grid."""

from flwr.serverapp import Grid

from fu_flower.engine import deterministic
from fu_flower.federation import ClientRouter
from fu_flower.planning.job import Job, started_run
from fu_flower.steps.create_run import create_run
from fu_flower.steps.evaluate import evaluate, warn_if_weak
from fu_flower.steps.forget import forget
from fu_flower.steps.import_model import import_model
from fu_flower.steps.sites import erase_at_sites, refresh
from fu_flower.steps.tracking import tracked
from fu_flower.steps.train import train


def execute(job: Job, grid: Grid) -> None:
    """Take the job's steps. The caller holds the run's lock."""
    with deterministic(job.settings.engine.deterministic), tracked(job):
        _take_steps(job, grid)


def _take_steps(job: Job, grid: Grid) -> None:
    settings, run = job.settings, started_run(job.out)
    router = ClientRouter(settings, run.record if run else None)
    if run is None:
        run = (import_model if "import" in job.steps else create_run)(job, grid, router)
    elif settings.is_remote and {"train", "audit"} & set(job.steps):
        refresh(run, settings, grid, router)
    elif settings.is_remote and "compare" in job.steps:
        router.directory.wait_for(grid, run.members, 0)
    if "import" in job.steps:
        warn_if_weak(run, settings, grid, router)
    if "train" in job.steps:
        train(run, settings, grid, router)
    if "evaluate" in job.steps:
        evaluate(run, settings, grid, router, job.clients)
    if "forget" in job.steps:
        forget(run, settings, grid, router, job.ticket)
    if "audit" in job.steps:
        from fu_flower.steps.audit import audit  # Late, as scikit-learn takes a second.

        audit(run, settings, grid, router, job.models)
    if "compare" in job.steps:
        from fu_flower.steps.compare import compare

        compare(run, settings, grid, router, job.method_runs)
    if "erase" in job.steps:
        erase_at_sites(run, settings, grid, router)
