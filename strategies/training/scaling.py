"""Fitting a network's scaling to the clients of one stage, and so never to a leaver."""

import torch
from flwr.serverapp import Grid

from fu_flower.models.scaling import fitted
from fu_flower.store import lineage
from fu_flower.store.model import Model
from fu_flower.strategies.context import StrategyContext
from fu_flower.strategies.training.stored_sums import StoredSums
from fu_flower.tasks import task_of
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.progress import log


def with_members_scaling(context: StrategyContext, grid: Grid, model: Model) -> Model:
    """Return `model` with the means and spreads of the members' data, if its task has any."""
    architecture = context.run.record.architecture
    if not (width := task_of(architecture).scaled_width):
        return model
    zeros = {"sums": torch.zeros(3, width, dtype=torch.float64)}
    sums = StoredSums(
        context, "scaling", "fu_flower.clients.scaling:sums", Model(architecture, {}), zeros
    )
    if failures := sums.collect(grid):
        log.warning("The numbers are scaled without %s.", failures)
    if failures and not sums.total()["sums"].any():
        raise RunFailed(
            "No client gave the sums by which its numbers are scaled. Repeat the command."
        )
    own, sources = fitted(sums.total()["sums"]), context.run.record.sources(context.members)
    scaled = model.replace(
        weights=model.weights and model.weights | own,
        students={client: weights | own for client, weights in model.students.items()},
        ancestry=model.ancestry.union(sources),
    )
    if recorded := lineage.current():
        recorded.known[scaled.hash] = recorded.ancestry_of(model.hash).union(sources)
    return scaled
