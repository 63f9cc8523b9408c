"""Checking a job, and running it on the runtime that its settings name."""

from flwr.serverapp import Grid

from fu_flower.engine.gpus import warn_if_gpu_is_unused
from fu_flower.jobs.preflight import preflight
from fu_flower.planning.job import Job
from fu_flower.planning.requests import leavers_of, receive
from fu_flower.planning.targets import naming
from fu_flower.runtime.active import attach, flower_log
from fu_flower.runtime.remote import submit
from fu_flower.runtime.simulation import simulate
from fu_flower.steps.sweep import execute_any
from fu_flower.store.lock import locked
from fu_flower.store.run import Run


def launch(job: Job, grid: Grid | None = None) -> None:
    """Return when the job is done. Within a ServerApp, its `grid` takes the runtime's place."""
    with naming(job.id_names):
        _launch(job, grid)


def _launch(job: Job, grid: Grid | None) -> None:
    link = job.settings.runtime if job.settings.is_remote else None
    if grid is None and attach(job.out, job.model_dump_json(), link):
        return
    if link is None:
        warn_if_gpu_is_unused(job.settings.device)
    clients = preflight(job, has_grid=grid is not None)
    if job.steps == ("forget",) and not job.settings.forget.is_partial:
        _receive_now(job)
    if grid is None:
        return start(job, clients)
    with locked(job.out):
        execute_any(job, grid)


def start(job: Job, clients: int) -> None:
    """Run a job that has been checked, and return when it is done."""
    text, settings = job.model_dump_json(), job.settings
    if settings.is_remote:
        submit(text, settings.runtime, job.out)
    elif settings.runtime == "simulation":
        simulate(text, settings, clients, flower_log(job.out))
    else:
        _run_inline(job)


def _receive_now(job: Job) -> None:
    """Record the request before Flower is involved, so that it holds even if Flower is down."""
    with locked(job.out):
        run = Run.open(job.out)
        leavers, request = leavers_of(run, job.settings)
        if request is None:
            receive(run, leavers, job.settings.forget.method, job.ticket)


def _run_inline(job: Job) -> None:
    from fu_flower.client_app import own_grid  # Late, as only this runtime needs it here.

    with locked(job.out), own_grid() as grid:
        execute_any(job, grid)
