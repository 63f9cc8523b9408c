"""Running one method: giving it what it declared and no more, and counting what it costs."""

import time
from dataclasses import replace
from pathlib import Path

import torch
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.data.public import load_public
from fu_flower.federation import ClientRouter
from fu_flower.settings import Settings
from fu_flower.store.history import History
from fu_flower.store.metrics import Line, read_all
from fu_flower.store.model import Model
from fu_flower.store.records import COST_FILE, FORMAT, Request
from fu_flower.store.run import Run
from fu_flower.strategies import ClientConfig, FedAvg, Method, Need, Stage, StrategyContext
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.files import size_of, write_json


def run_method(
    method: type[Method],
    run: Run,
    request: Request,
    settings: Settings,
    grid: Grid,
    router: ClientRouter,
    folder: Path,
    own: Run,
) -> Path:
    """Return the file of the method's result in `folder`. `own` is the run with its original."""
    result = folder / "model.safetensors"
    if result.exists():
        return result
    original = own.model(request)
    context = _context(method, run, request, settings, router, folder, original, own)
    asked = list(context.members) * method.asks_members(settings)
    asked += request.leavers * (Need.LEAVER_ONLINE in method.uses(settings))
    earlier, began, traffic = _lines(run, folder), time.perf_counter(), router.traffic
    with router.only(asked):
        model = _checked(method, method(context).forget(grid, original))
        if rounds := settings.forget.recovery_rounds:
            after = replace(
                context, stage=Stage("recovery", request.id), folder=folder / "recovery"
            )
            recovery = FedAvg(after, ClientConfig(epochs=settings.forget.recovery_epochs))
            model = recovery.train(grid, model.replace(rounds=0), until=rounds)

    stored = context.history.size() if context.history else 0
    cost = {
        "rounds": len(_lines(run, folder)),
        "bytes_sent": router.traffic - traffic + sum(line.get("bytes", 0) for line in earlier),
        "bytes_stored": stored + (_training_size(own) if context.own_training else 0),
    }
    write_json(folder / COST_FILE, {"format": FORMAT} | cost)
    seconds = time.perf_counter() - began + sum(line["seconds"] for line in earlier)
    model.replace(rounds=original.rounds, seconds=seconds).save(result)
    return result


def _context(
    method: type[Method],
    run: Run,
    request: Request,
    settings: Settings,
    router: ClientRouter,
    folder: Path,
    original: Model,
    own: Run,
) -> StrategyContext:
    needs, left_out = method.uses(settings), set(request.leavers)
    if Need.RETAINED_DATA in needs and not method.starts_afresh:
        left_out |= set(request.away)  # They are never sent a model that holds the leaver.
    members = {name: client for name, client in run.members.items() if name not in left_out}
    if not members:
        raise RunFailed("No retained site is connected. Start them, and repeat the command.")
    has_images = Need.SERVER_DATA in needs
    return StrategyContext(
        run,
        settings,
        router,
        Stage("forget", request.id, method=method.name),
        folder / "rounds",
        members,
        tuple(request.leavers),
        server_data=(lambda: _server_data(run, settings, request)) if has_images else None,
        architecture=original.architecture,
        history=History(run, method.stores(), original.rounds) if method.stores() else None,
        own_training=own.path if Need.OWN_TRAINING in needs else None,
    )


def _checked(method: type[Method], model: object) -> Model:
    if not isinstance(model, Model):
        raise RunFailed(f"{method.name}'s `forget` must return a Model, such as original.but(...).")
    if not model.is_finite():
        raise RunFailed(
            f"{method.name} gave weights that are not finite, so the model is unchanged. "
            "Repeat the request with a lower learning rate, or with another method."
        )
    return model


def _lines(run: Run, folder: Path) -> list[Line]:
    """Return the rounds that were trained for the result in `folder`."""
    lines = read_all(run.path / "metrics.jsonl")
    return [line for line in lines if (run.path / line["folder"]).is_relative_to(folder)]


def _training_size(own: Run) -> int:
    later = (size_of(own.path / name) for name in ("references", "comparisons"))
    return size_of(own.path) - sum(later)


def _server_data(run: Run, settings: Settings, request: Request) -> tuple[Tensor, Tensor]:
    """Leave out each domain that only leavers had, or the server would teach it back."""
    retained = (client for client in run.members.values() if client.id not in request.leavers)
    had = {domain for client in run.record.clients for domain in client.domains}
    have = {domain for client in retained for domain in client.domains}
    public = load_public(settings, run.record.input_spec, without=had - have)
    return torch.tensor(public.inputs), torch.tensor(public.labels.codes)
