"""Training the run's model, and preparing for the methods that `train.prepare-for` names."""

import shutil

from flwr.serverapp import Grid
from rich.filesize import decimal

from fu_flower.federation import ClientRouter
from fu_flower.models import Vectors
from fu_flower.planning.needs import training_conflict
from fu_flower.settings import Settings, as_flat
from fu_flower.steps.evaluate import warn_if_weak
from fu_flower.steps.method_training import after_training, ensure_original
from fu_flower.steps.policies import check_prepared
from fu_flower.store.history import History, vectors_stored
from fu_flower.store.model import Model
from fu_flower.store.records import HISTORY, HistoryKind
from fu_flower.store.run import Run
from fu_flower.strategies import (
    ClientConfig,
    Method,
    Need,
    RoundResult,
    Stage,
    StrategyContext,
    make_trainer,
    registry,
)
from fu_flower.strategies.training.trainer import momentum_of
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import size_of
from fu_flower.utils.progress import log

_BYTES_A_WEIGHT = 4


def train(run: Run, settings: Settings, grid: Grid, router: ClientRouter) -> None:
    """Train the members until the model has `train.rounds` rounds behind it."""
    # What is prepared describes the model before any request, so it ends once one is applied.
    is_applied = any(request.folder for request in run.record.requests)
    prepared = [] if is_applied else list(map(registry.find, settings.train.prepare_for))
    for method in list(prepared):
        if reason := training_conflict(method, settings):
            log.warning("%s will not be possible: %s.", method.name, reason)
            prepared.remove(method)
        else:
            check_prepared(method, settings, router, run.members)
    if (done := run.rounds) >= settings.train.rounds:
        log.info("The model has %d rounds already. Raise train.rounds to go on.", done)
    else:
        _train_model(run, settings, grid, router, prepared)
        warn_if_weak(run, settings, grid, router)
    for method in prepared:
        if Need.OWN_TRAINING in method.needs and not run.record.requests:
            ensure_original(run, settings, grid, router, method, None)
    for method in map(registry.find, settings.train.prepare_for):
        after_training(method, run, settings, grid, router, run.members)


def _train_model(
    run: Run, settings: Settings, grid: Grid, router: ClientRouter, prepared: list[type[Method]]
) -> None:
    kinds = {kind for method in prepared for kind in method.stores()}
    _report_cost(run, settings, prepared, kinds)
    if (length := settings.train.schedule_rounds) and length < settings.train.rounds:
        log.warning(
            "The rate's schedule ends with round %d, so later rounds train at train.final-lr. "
            "For a longer schedule, train into another folder.",
            length,
        )
    run.record.settings = as_flat(settings)
    run.save()
    away = run.pending.away if run.pending else []
    members = {name: client for name, client in run.members.items() if name not in away}
    context = StrategyContext(run, settings, router, Stage("train"), run.training_folder(), members)
    history = History(run, kinds, run.rounds, momentum_of(settings))
    trainer = make_trainer(context, ClientConfig(return_models=bool(kinds)))

    def run_round(grid: Grid, model: Model, server_round: int) -> RoundResult:
        result = trainer.round(grid, model, server_round)
        start = trainer.vectors.flatten(model.weights)
        history.record(server_round, start, result.client_models, result.client_weights)
        return result

    model = run.model() if run.model_path() else trainer.fresh(run.record.architecture)
    trainer.train(
        grid, model, settings.train.rounds, lambda *_: history.prune(), run_round if kinds else None
    )


def _report_cost(
    run: Run, settings: Settings, prepared: list[type[Method]], kinds: set[HistoryKind]
) -> None:
    for method in prepared:
        if Need.OWN_TRAINING in method.needs and not run.record.requests:
            log.info("%s needs a training of its own, which takes as long again.", method.name)
    if not kinds:
        return
    clients, train = len(run.members), settings.train
    count = vectors_stored(kinds, clients, max(1, round(train.fraction * clients)), train.rounds)
    size = count * Vectors(run.record.architecture).length * _BYTES_A_WEIGHT
    names = ", ".join(method.name for method in prepared if method.stores())
    told = f"The updates stored for {names} will take up to {decimal(size)} of disk"
    if size - size_of(run.path / HISTORY) > (free := shutil.disk_usage(run.path).free):
        raise BadInput(
            f"{told}, and {decimal(free)} are free. Make room, lower train.rounds, or name fewer "
            "methods in train.prepare-for."
        )
    log.info("%s.", told)
