"""Starting a run from a model that was trained elsewhere."""

from pathlib import Path

from flwr.serverapp import Grid

from fu_flower.federation import ClientRouter
from fu_flower.models import from_classifier, initial_weights
from fu_flower.models.architecture import Architecture
from fu_flower.models.checkpoint_io import read_weights
from fu_flower.models.networks import frozen_part
from fu_flower.planning.job import Job
from fu_flower.steps.create_run import create_run
from fu_flower.store.checkpoints import Checkpoints
from fu_flower.store.model import Model
from fu_flower.store.records import Client
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import sort_names
from fu_flower.utils.progress import log


def import_model(job: Job, grid: Grid, router: ClientRouter) -> Run:
    """Create the run. A client that is not there is recorded by its id, and can be forgotten."""
    run = create_run(job, grid, router)
    present = {name: client for name, client in run.members.items() if name in job.clients}
    check_present(job, list(run.members))
    model = read_model(job.models[0], run.record.architecture)
    _warn_of_trained_frozen_layers(model)
    if absent := [client for client in job.clients if client not in present]:
        log.warning(
            "Client %s is not there. It can be forgotten, but not scored.", ", ".join(absent)
        )
    run.record.clients = [
        present.get(client) or Client(id=client, examples=0, digest="")
        for client in sort_names(job.clients)
    ]
    run.record.imported = True
    run.save()
    rounds = job.settings.train.rounds
    path = Checkpoints(run.training_folder()).path(rounds)
    model.replace(ancestry=frozenset(job.clients), rounds=rounds).save(path)
    return run


def check_present(job: Job, there: list[str]) -> None:
    """Refuse a list of clients of whom none is there."""
    if not set(job.clients) & set(there):
        raise BadInput(
            f"None of the clients is there; those that are: {', '.join(there[:20])}. Give --client "
            "for each one that trained the model."
        )


def read_model(path: Path, architecture: Architecture) -> Model:
    """Return the file's weights as a model of `architecture`."""
    model = Model(architecture, from_classifier(architecture, read_weights(path)))
    if not model.is_finite():
        raise BadInput(f"{path} holds NaN or infinity. Give a model that works.")
    return model


def _warn_of_trained_frozen_layers(model: Model) -> None:
    """Warn if the model's frozen layers are not those from which a retraining starts."""
    if not model.architecture.freeze:
        return
    first = frozen_part(model.architecture, initial_weights(model.architecture, 0))
    if changed := [name for name, value in first.items() if not value.equal(model.weights[name])]:
        log.warning(
            "The frozen %s is not that of model.weights. If clients trained it, only a method "
            "that starts afresh can remove what they taught it.",
            changed[0],
        )
