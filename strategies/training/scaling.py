"""Scaling a network's numbers by its members' coarse scales, which the run keeps."""

import torch
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.clients import scaling
from fu_flower.engine.weights import ungroup
from fu_flower.federation.disclosures import Disclosure
from fu_flower.models.rescaling import rescaled
from fu_flower.models.scaling import LEAST_VALUES, fitted, lacks_scaling, scale_terms
from fu_flower.store.model import Model
from fu_flower.store.records import Client
from fu_flower.store.statistics import column_scales
from fu_flower.strategies.context import StrategyContext
from fu_flower.tasks import task_of
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.progress import log

_LARGEST = 1e40
"""No float32 column has a larger centre or spread."""


def with_members_scaling(context: StrategyContext, grid: Grid, model: Model) -> Model:
    """Return `model` with the centres and spreads of the members' data, if it scales any."""
    if not any("scaling.mean" in weights for weights in model.networks.values()):
        return model
    width = task_of(context.run.record.architecture).scaled_width
    terms, failures = _members_terms(context, grid, width, bool(model.architecture.features))
    if failures and not any(map(lacks_scaling, model.networks.values())):
        log.warning("The model keeps its scales, as there are none from %s.", failures)
        return model
    if failures and not terms.any():
        raise RunFailed(f"No client gave its columns' scales ({failures}). Repeat the command.")
    if failures:
        log.warning("The numbers are scaled without %s.", failures)
    if not terms.any():
        log.warning(
            "The numbers get a logarithmic scale, which may cost accuracy. A client gives scales "
            "if it has %d training rows, and `share-scales` in its node config allows that.",
            LEAST_VALUES,
        )
    networks = {
        client: rescaled(model.architecture, weights, fitted(terms))
        for client, weights in model.networks.items()
    }
    sources = context.run.record.sources(context.members)
    scaled = model.replace(
        weights=networks.pop(None, {}), students=networks, ancestry=model.ancestry.union(sources)
    )
    if lineage := context.lineage:
        lineage.note(sources)
        lineage.known[scaled.hash] = lineage.ancestry_of(model.hash).union(sources)
    return scaled


def _members_terms(
    context: StrategyContext, grid: Grid, width: int, needs_all: bool
) -> tuple[Tensor, str]:
    """Return the sum of the members' terms, and who failed to answer, and why.

    It is one under masks if any site keeps its own scales.
    """
    members = {name: c for name, c in context.members.items() if isinstance(c, Client)}
    router, zeros = context.router, {"scales": scale_terms([], width)}
    if not router.withholding(Disclosure.SCALES, members):
        scales, failures = _members_scales(context, grid, width)
        if not router.withholding(Disclosure.SCALES, members):  # Their replies have told.
            return scale_terms(scales, width), failures
    blank = Model(context.run.record.architecture, {})
    outcome = context.query(
        grid, scaling.summed_scales, members, blank, 0, lambda _: {}, zeros, needs_all
    )
    return outcome.total["scales"], outcome.explain()


def _members_scales(context: StrategyContext, grid: Grid, width: int) -> tuple[list[Tensor], str]:
    """Return the scales that the members give, and who failed to answer, and why.

    Only those are asked whose scales the run lacks. A request's part has none.
    """
    stored, architecture = column_scales(context.run.store, width), context.run.record.architecture
    members = {name: c for name, c in context.members.items() if isinstance(c, Client)}
    scales = {name: stored.load(client).get("scales") for name, client in members.items()}
    lacking = {name: client for name, client in members.items() if scales[name] is None}
    if not lacking:
        return [given for given in scales.values() if given is not None], ""
    outcome = context.query(grid, scaling.scales, lacking, Model(architecture, {}), 0, lambda _: {})
    for clients, reply in outcome.replies:
        for client, tensors in ungroup(reply.tensors, clients).items() if reply.tensors else ():
            given = tensors.get("scales", torch.empty(0)).double()
            if given.shape == (3, width) and given.abs().max() < _LARGEST and given[0].min() >= 0:
                stored.save(members[client], {"scales": given})
                scales[client] = given
            else:
                outcome.failures[client] = "its scales are not finite, or not this network's"
    return [given for given in scales.values() if given is not None], outcome.explain()
