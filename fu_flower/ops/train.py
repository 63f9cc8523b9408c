"""`fu train`: training the run's model, and preparing for the methods in `train.prepare-for`."""

import shutil
from dataclasses import replace
from typing import ClassVar

from flwr.serverapp import Grid
from rich.filesize import decimal

from fu_flower.federation import ClientRouter, Federation
from fu_flower.federation.disclosures import Disclosure
from fu_flower.models import Vectors
from fu_flower.ops.checks import check_one_model
from fu_flower.ops.create_run import create_run
from fu_flower.ops.evaluate import recipients, warn_if_weak
from fu_flower.ops.job import Job, Step
from fu_flower.ops.methods import training_conflict
from fu_flower.ops.originals import Original, after_training
from fu_flower.ops.run_method import check_policies, withheld
from fu_flower.settings import Settings, as_flat, validate
from fu_flower.store.checkpoints import Checkpoints
from fu_flower.store.history import History, vectors_stored
from fu_flower.store.layout import BEFORE_JOINING, HISTORY
from fu_flower.store.model import Model
from fu_flower.store.records import HistoryKind, RunRecord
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
from fu_flower.strategies.ridge import Ridge
from fu_flower.strategies.training.algorithms import momentum_of
from fu_flower.tasks import task_of
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import size_of
from fu_flower.utils.progress import log

_BYTES_A_WEIGHT = 4
_LEAST_RESTART = 0.2


class Train(Step):
    """Trains the members until the model has `train.rounds` rounds behind it."""

    has_rounds: ClassVar[bool] = True
    admits_sites: ClassVar[bool] = True

    def check(self, job: Job, run: Run | None) -> None:
        if run and job.settings.train.rounds > run.rounds:
            check_one_model(run)

    def check_clients(self, job: Job, record: RunRecord, clients: list[str]) -> None:
        if job.targets.is_partial:
            job.targets.check_names(clients, record.classes)
        elif job.targets.clients:
            job.targets.leavers(clients, clients)

    def create_run(self, job: Job, grid: Grid, router: ClientRouter) -> Federation:
        return create_run(job, grid, router)

    def run(self, federation: Federation, job: Job) -> None:
        run, settings = federation.run, federation.settings
        if run.settings.log != settings.log:  # That is recorded even if no round is left.
            run.record.settings["log.to"] = list(settings.log.to)
            run.save()
        named = list(map(registry.find, settings.train.prepare_for))
        # What is prepared describes the model before any request, so it ends once one is applied.
        is_applied = any(request.folder for request in run.record.requests)
        prepared = [
            method for method in named if not is_applied and _can_prepare(federation, method)
        ]
        if run.architecture().features:
            _solve(federation, job)
        elif (done := run.rounds) >= settings.train.rounds:
            log.info("The model has %d rounds already. Raise train.rounds to go on.", done)
        else:
            _report_cost(run, settings, prepared)
            _report_capped(federation)
            federation = federation.using(settings := _with_restart(run, settings))
            run.record.settings = as_flat(settings) | job.targets.as_flat()
            run.record.trained_examples = _examples(run)
            run.save()
            _train_model(federation, _stored_for(prepared))
            warn_if_weak(federation)
        for method in prepared:
            if Need.OWN_TRAINING in method.needs and not run.record.requests:
                Original(run, settings, None, method).ensure(federation)
        for method in named:
            after_training(federation, method, run.members, run.record.architecture)


def _with_restart(run: Run, settings: Settings) -> Settings:
    """Return the settings under which rounds beyond the schedule's end get a schedule of their own.

    New data would otherwise train at the last and lowest rate. Retrainings follow the same one.
    It begins higher the more of the data is new, since a full rate every month overfits.
    """
    train = settings.train
    end = max(run.rounds, run.settings.train.rounds, train.schedule_rounds or 0)
    if not run.rounds or train.schedule == "constant" or train.rounds <= end:
        return settings
    new_share = 1 - run.record.trained_examples / max(1, _examples(run))
    peak = round(min(1.0, max(_LEAST_RESTART, train.final_lr, 2 * new_share)), 3)
    rates = dict.fromkeys(train.restarts, 1.0)
    rates |= dict(zip(train.restarts, train.restart_rates, strict=False)) | {end: peak}
    restarts = {"train.restarts": list(rates), "train.restart-rates": list(rates.values())}
    return validate(restarts, settings)


def _examples(run: Run) -> int:
    return sum(client.examples for client in run.members.values())


def _solve(federation: Federation, job: Job) -> None:
    """Bring a closed-form model up to date with the data. Each change counts as a round."""
    run, settings, number = federation.run, federation.settings, federation.run.rounds + 1
    check_policies(Ridge, federation, run.members)
    trainer = make_trainer(_context(federation))
    model = run.model() if run.model_path() else trainer.fresh(run.record.architecture)
    result = trainer.round(federation.grid, model, number)
    if (result.model.hash, result.model.ancestry) == (model.hash, model.ancestry):
        return log.info("The model is up to date with the data.")
    run.record.settings = as_flat(settings) | job.targets.as_flat()
    if settings.is_closed_form:
        run.record.settings["train.rounds"] = number
    run.save()
    trainer.train(federation.grid, model, number, run_round=lambda *_: result)
    warn_if_weak(federation)


def _context(federation: Federation) -> StrategyContext:
    """Return the context in which the members train the run's current model."""
    run, allowed = federation.run, set(recipients(federation.run))
    members = {name: client for name, client in run.members.items() if name in allowed}
    stage, folder = Stage("train"), run.training_folder()
    context = StrategyContext(run, federation.settings, federation.router, stage, folder, members)
    return replace(context, architecture=run.architecture())


def _can_prepare(federation: Federation, method: type[Method]) -> bool:
    """Say before training what `method` will lack. It is an error for `forget.method` alone."""
    settings, sites = federation.settings, (federation.router, federation.run.members)
    if reason := training_conflict(method, settings):
        log.warning("%s will not be possible: %s.", method.name, reason)
        return False
    if method.name == settings.forget.method:
        check_policies(method, federation, federation.run.members)
    elif refusal := withheld(method.requires(settings), *sites):
        log.warning("%s will need %s.", method.name, refusal)
        if method.stores() or Need.OWN_TRAINING in method.needs:
            return False
    if Need.LEAVER_ONLINE in method.uses(settings) and (
        refusal := withheld([Disclosure.UPDATES], *sites)
    ):
        log.warning("%s will need a leaver's %s.", method.name, refusal)
    if not method.is_fresh_start(settings) and (refusal := withheld([Disclosure.FIGURES], *sites)):
        log.warning("To measure what %s forgets, an audit needs %s.", method.name, refusal)
    has_moments = task_of(federation.run.record.architecture).name == "image"
    useful = [
        kind for kind in method.prefers(settings) if has_moments or kind != Disclosure.MOMENTS
    ]
    if refusal := withheld(useful, *sites):
        log.warning("%s does better with %s.", method.name, refusal)
    return True


def _stored_for(methods: list[type[Method]]) -> set[HistoryKind]:
    return {kind for method in methods for kind in method.stores()}


def _train_model(federation: Federation, kinds: set[HistoryKind]) -> None:
    """Train the rounds that are left, and store these `kinds` of the clients' updates."""
    run, settings = federation.run, federation.settings
    context = _context(federation)
    members, folder = context.members, context.folder
    history = History(run, kinds, run.rounds, momentum_of(settings))
    trainer = make_trainer(context, ClientConfig(return_models=bool(kinds)))

    def run_round(grid: Grid, model: Model, server_round: int) -> RoundResult:
        result = trainer.round(grid, model, server_round)
        start = trainer.vectors.flatten(model.weights)
        history.record(server_round, start, result.client_models, result.client_weights)
        return result

    model = run.model() if run.model_path() else trainer.fresh(run.record.architecture)
    if model.rounds and members.keys() - {version.client for version in model.ancestry}:
        # If a newcomer leaves again, a retraining can go on from here.
        model.save(Checkpoints(folder / BEFORE_JOINING).path(model.rounds), store=run.store)
    stored_round = run_round if kinds else None
    trainer.train(
        federation.grid, model, settings.train.rounds, lambda *_: history.prune(), stored_round
    )


def _report_capped(federation: Federation) -> None:
    if not federation.settings.is_remote:
        return
    trainer = make_trainer(_context(federation))
    for name, site in trainer.context.members.items():
        if (weight := trainer.client_weight(name)) < site.examples:
            log.warning(
                "%s declares %d samples, and counts as %d. If it has them, raise sites.weight-cap.",
                *(name, site.examples, weight),
            )


def _report_cost(run: Run, settings: Settings, prepared: list[type[Method]]) -> None:
    for method in prepared:
        if Need.OWN_TRAINING in method.needs and not run.record.requests:
            log.info("%s needs a training of its own, which takes as long again.", method.name)
    if not (kinds := _stored_for(prepared)):
        return
    clients, train = len(run.members), settings.train
    count = vectors_stored(kinds, clients, max(1, round(train.fraction * clients)), train.rounds)
    size = count * Vectors(run.record.architecture).length * _BYTES_A_WEIGHT
    names = ", ".join(method.name for method in prepared if method.stores())
    cost = f"The updates stored for {names} will take up to {decimal(size)} of disk"
    if size - size_of(run.path / HISTORY) > (free := shutil.disk_usage(run.path).free):
        raise BadInput(
            f"{cost}, and {decimal(free)} are free. Make room, lower train.rounds, or name fewer "
            "methods in train.prepare-for."
        )
    log.info("%s.", cost)
