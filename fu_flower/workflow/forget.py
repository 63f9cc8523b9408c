"""Carrying out a request: received first, and applied whole or not at all."""

from dataclasses import replace

import torch
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower import catalog
from fu_flower.data.public import load_public
from fu_flower.errors import RunFailed
from fu_flower.hashing import fingerprint
from fu_flower.nodes import Nodes
from fu_flower.progress import log
from fu_flower.settings import Settings
from fu_flower.store.checkpoints import Checkpoints
from fu_flower.store.model import Model
from fu_flower.store.records import now
from fu_flower.store.run import Run
from fu_flower.strategies import FedAvg, Method, Setup, Stage
from fu_flower.workflow.requests import leavers_of, receive
from fu_flower.workflow.sites import absent


def forget(run: Run, settings: Settings, grid: Grid, nodes: Nodes, ticket: str | None) -> None:
    """Remove `forget.client` from the run's model with `forget.method`."""
    leavers, request = leavers_of(run, settings)
    if request and not leavers:
        log.info("Request %s did that already.", request.id)
        return
    request = request or receive(run, leavers, settings.forget.method, ticket)
    method = catalog.find(settings.forget.method)
    if settings.is_remote:
        request.away = absent(run, settings, grid, nodes, wait=method.asks_members(settings))
        run.save()
    original = run.model(before=request)
    own = method.own_settings(settings)
    folder = run.path / "requests" / request.id / f"{method.name}-{fingerprint(own, original.hash)}"
    result = folder / "model.safetensors"
    if request.folder and Checkpoints(run.training_folder()).latest():
        log.warning("Request %s starts again, without the rounds trained since.", request.id)
    if not result.exists():
        stage = Stage("forget", request.id, method=method.name)
        setup = Setup(run, settings, nodes, stage, folder / "rounds", run.members, tuple(leavers))
        if settings.has_server_data:
            setup = replace(setup, server_data=lambda: _server_data(run, settings))
        _unlearn(method, setup, grid, original).save(result)

    request.method, request.settings, request.ticket = method.name, own, ticket or request.ticket
    request.state, request.applied = "applied", now()
    request.folder = folder.relative_to(run.path).as_posix()
    request.hash_before, request.hash_after = original.hash, Model.load(result).hash
    run.drop_audit()
    run.save()


def _unlearn(method: type[Method], setup: Setup, grid: Grid, original: Model) -> Model:
    model = method(setup).forget(grid, original)
    if not model.is_finite():
        raise RunFailed(
            f"{method.name} gave weights that are not finite, so the model is unchanged. "
            "Repeat the request with a lower learning rate, or with another method."
        )
    if rounds := setup.settings.forget.recovery_rounds:
        stage, folder = Stage("recovery", setup.stage.request), setup.folder.with_name("recovery")
        recovery = FedAvg(replace(setup, stage=stage, folder=folder))
        model = recovery.train(grid, model.but(rounds=0), until=rounds)
    return model.but(rounds=original.rounds)


def _server_data(run: Run, settings: Settings) -> tuple[Tensor, Tensor]:
    """Leave out each domain that only withdrawn clients had, or the server would teach it back."""
    had = {domain for client in run.record.clients for domain in client.domains}
    have = {domain for client in run.members.values() for domain in client.domains}
    public = load_public(settings, run.record.frame, without=had - have)
    return torch.tensor(public.pixels), torch.tensor(public.labels.codes)
