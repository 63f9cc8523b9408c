"""Checking a job, and running it on the runtime that its settings name."""

from fu_flower import client_app
from fu_flower.runtime.inline import InlineGrid, simulated_nodes
from fu_flower.runtime.simulation import simulate
from fu_flower.workflow.execute import execute
from fu_flower.workflow.job import Job
from fu_flower.workflow.preflight import preflight


def launch(job: Job) -> None:
    """Return when the job is done."""
    clients = preflight(job)
    if job.settings.runtime == "simulation":
        simulate(job.model_dump_json(), job.settings, clients, job.out / "logs" / "flower.log")
        return
    try:
        execute(job, InlineGrid(client_app.app, simulated_nodes(1)))
    finally:
        client_app.release()
