"""Carrying out a job on a Flower grid."""

from flwr.serverapp import Grid

from fu_flower.nodes import Nodes
from fu_flower.store.lock import locked
from fu_flower.workflow.audit import audit
from fu_flower.workflow.enrol import enrol
from fu_flower.workflow.forget import forget
from fu_flower.workflow.job import Job
from fu_flower.workflow.plan import started
from fu_flower.workflow.train import train


def execute(job: Job, grid: Grid) -> None:
    """Take the job's steps, as the only writer of its run folder."""
    with locked(job.out):
        run = started(job.out)
        nodes = Nodes(job.settings, [client.id for client in run.record.clients] if run else [])
        run = run or enrol(job, grid, nodes)
        if "train" in job.steps:
            train(run, job.settings, grid, nodes)
        if "forget" in job.steps:
            forget(run, job.settings, grid, nodes, job.ticket)
        if "audit" in job.steps:
            audit(run, job.settings, grid, nodes)
