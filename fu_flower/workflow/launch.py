"""Checking a job, and running it on the runtime that its settings name."""

from fu_flower import client_app
from fu_flower.runtime.active import attach, flower_log
from fu_flower.runtime.inline import InlineGrid, simulated_nodes
from fu_flower.runtime.remote import submit
from fu_flower.runtime.simulation import simulate
from fu_flower.store.lock import locked
from fu_flower.store.run import Run
from fu_flower.workflow.execute import execute
from fu_flower.workflow.job import Job
from fu_flower.workflow.preflight import preflight
from fu_flower.workflow.requests import leavers_of, receive


def launch(job: Job) -> None:
    """Return when the job is done."""
    text, settings = job.model_dump_json(), job.settings
    if attach(job.out, text, settings.runtime if settings.is_remote else None):
        return
    clients = preflight(job)
    if job.steps == ("forget",):
        _receive_now(job)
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
    try:
        with locked(job.out):
            execute(job, InlineGrid(client_app.app, simulated_nodes(1)))
    finally:
        client_app.release()
