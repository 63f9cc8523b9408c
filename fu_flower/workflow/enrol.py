"""Starting a run: asking the clients who they are, and writing the first record."""

from collections.abc import Mapping

from flwr.serverapp import Grid

from fu_flower import __version__, protocol
from fu_flower.architecture import Architecture
from fu_flower.models import build
from fu_flower.names import sort_names
from fu_flower.nodes import Nodes
from fu_flower.protocol import Describe, Profile
from fu_flower.settings import as_flat
from fu_flower.store.records import Client, RunRecord
from fu_flower.store.run import Run
from fu_flower.workflow.job import Job
from fu_flower.workflow.requests import choose_leavers


def enrol(job: Job, grid: Grid, nodes: Nodes) -> Run:
    """Create the run. Label counts are recorded now, since a leaver cannot be asked later."""
    question = Describe(settings=job.settings, with_labels=bool(job.settings.model.conditioned))
    outcome = nodes.ask(grid, protocol.DESCRIBE, question, dict.fromkeys(nodes.hosts(grid), 1))
    profiles = {c: answer.profiles[c] for clients, answer in outcome.whole() for c in clients}
    run = Run(job.out, first_record(job, profiles))
    if question.with_labels:
        labels = {client.id: profiles[client.id].labels or {} for client in run.record.clients}
        classes = run.record.classes
        run.save_label_counts(
            {c: [own.get(name, 0) for name in classes] for c, own in labels.items()}
        )
    run.save()
    return run


def first_record(job: Job, profiles: Mapping[str, Profile]) -> RunRecord:
    """Return the record of a new run, or refuse a job that these clients cannot do."""
    ids = sort_names(list(profiles))
    if "forget" in job.steps or job.settings.forget.client:
        choose_leavers(job.settings, ids, ids)
    first = profiles[ids[0]]
    architecture = Architecture(
        backbone=job.settings.model.name,
        channels=first.channels,
        image_size=first.image_size,
        classes=len(first.classes),
        conditioned=bool(job.settings.model.conditioned),
    )
    build(architecture)
    return RunRecord(
        version=__version__,
        settings=as_flat(job.settings),
        architecture=architecture,
        classes=first.classes,
        clients=[
            Client(
                id=c,
                examples=profiles[c].examples,
                digest=profiles[c].digest,
                domains=profiles[c].domains,
            )
            for c in ids
        ],
    )
