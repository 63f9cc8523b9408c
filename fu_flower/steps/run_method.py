"""Running one method: giving it what it declared, and recording its lineage and its cost."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import torch
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.federation import ClientRouter
from fu_flower.models.scaling import lacks_scaling
from fu_flower.settings import Settings, validate
from fu_flower.steps.policies import check_policies
from fu_flower.steps.server_data import load_server_data
from fu_flower.store.checkpoints import inherited_ancestry
from fu_flower.store.history import History
from fu_flower.store.lineage import WITHHELD, Lineage, recording
from fu_flower.store.metrics import Line, read_all
from fu_flower.store.model import Model
from fu_flower.store.records import COST_FILE, FORMAT, LINEAGE_FILE, Request
from fu_flower.store.run import Run
from fu_flower.store.sources import holder_of
from fu_flower.strategies import ClientConfig, Method, Need, Stage, StrategyContext, make_trainer
from fu_flower.strategies.training.scaling import with_members_scaling
from fu_flower.strategies.training.trainer import momentum_of
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.files import size_of, write_json


class _WithheldWeights(dict[str, Tensor]):
    """Stands for the original's weights in a method that starts afresh. Any use says so."""

    def _refuse(self, *arguments: object) -> NoReturn:
        raise RunFailed(WITHHELD)

    __getitem__ = __iter__ = __len__ = __or__ = __ror__ = _refuse
    copy = get = items = keys = values = _refuse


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
    """Return the file of the method's result in `folder`, after making it unless it is there.

    `own` is the run that holds the method's original.
    """
    result = folder / "model.safetensors"
    if result.exists():
        return result
    check_policies(method, router, run.members)
    original = own.model(request)
    context = _context(method, run, request, settings, router, folder, original, own)
    of_members = replace(context, router=router.restricted_to(context.members))
    if not _starts_afresh(method, settings):
        original = with_members_scaling(of_members, grid, original)
    lineage, given = _what_is_given(method, context, request, original)
    earlier, began = _lines(run, folder), time.perf_counter()
    with recording(lineage):
        model = _checked(method, method(context).forget(grid, given))
        if any(map(lacks_scaling, (model.weights, *model.students.values()))):
            model = with_members_scaling(of_members, grid, model)
        if model.hash not in lineage.known and _shares_head(model, original):
            lineage.sources |= original.ancestry
        erased = run.record.erased_by(request)
        unclaimed = set(map(holder_of, erased.among(lineage.ancestry_of(model.hash))))
        unclaimed -= set(map(holder_of, erased.among(model.ancestry)))
        recovering = router.restricted_to(run.members.keys() - request.leavers)
        model = _recover(grid, replace(context, router=recovering), model)
    stored = context.history.size() if context.history else 0
    traffic = context.router.traffic + recovering.traffic
    cost = {
        "rounds": len(_lines(run, folder)),
        "bytes_sent": traffic + sum(line.get("bytes", 0) for line in earlier),
        "bytes_stored": stored + (_training_size(own) if context.own_training else 0),
    }
    write_json(folder / COST_FILE, {"format": FORMAT} | cost)
    facts = {"given_original": given is original, "unclaimed": sorted(unclaimed)}
    write_json(folder / LINEAGE_FILE, {"format": FORMAT} | facts)
    seconds = time.perf_counter() - began + sum(line.get("seconds", 0) for line in earlier)
    ancestry = frozenset(lineage.sources)
    model.replace(ancestry=ancestry, rounds=original.rounds, seconds=seconds).save(result)
    return result


def _starts_afresh(method: type[Method], settings: Settings) -> bool:
    """Return whether a method does without the original. Stored updates derive from that."""
    return method.is_fresh_start(settings) and not method.stores()


def _what_is_given(
    method: type[Method], context: StrategyContext, request: Request, original: Model
) -> tuple[Lineage, Model]:
    """Return the lineage with which a method starts, and the original as it is handed over."""
    if _starts_afresh(method, context.settings):
        erased = context.run.record.erased_by(request)
        inherited = inherited_ancestry(context.run.record.architecture)
        lineage = Lineage(set(inherited), withheld=() if erased.among(inherited) else erased)
        given = Model(original.architecture, _WithheldWeights(), rounds=original.rounds)
    else:
        lineage = Lineage(set(original.ancestry), known={original.hash: original.ancestry})
        given = original
    if Need.CONDITIONED_MODEL in method.uses(context.settings):  # It reads their label counts.
        lineage.sources |= {*context.run.record.sources(context.members), *context.leavers}
    return lineage, given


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
    asks_members = method.asks_members(validate({"forget.recovery-rounds": 0}, settings))
    if asks_members and (Need.LEAVER_ONLINE in needs or not _starts_afresh(method, settings)):
        left_out |= set(request.away)  # They are never sent a model that holds the leaver.
    members = {name: client for name, client in run.members.items() if name not in left_out}
    if not members:
        raise RunFailed(
            f"No retained site was connected for request {request.id}. Start them, and repeat the "
            "command. If the request was applied before, choose a method that starts afresh."
        )
    leavers = request.leavers or [part.id for part in request.parts if part.examples]
    allowed = [*members] * asks_members + leavers * (Need.LEAVER_ONLINE in needs)
    history = History(run, method.stores(), original.rounds, momentum_of(settings))
    has_server_data = Need.SERVER_DATA in needs
    return StrategyContext(
        run,
        settings,
        router.restricted_to(allowed),
        Stage("forget", request.id, method=method.name),
        folder / "rounds",
        members,
        tuple(leavers),
        server_data=partial(load_server_data, run, settings, request, router.exclusions)
        if has_server_data
        else None,
        architecture=original.architecture,
        history=history if method.stores() else None,
        own_training=own.path if Need.OWN_TRAINING in needs else None,
        request=request,
    )


def _checked(method: type[Method], model: object) -> Model:
    if not isinstance(model, Model):
        raise RunFailed(
            f"{method.name}'s `forget` must return a Model, such as original.replace(...)."
        )
    if not model.is_finite():
        raise RunFailed(
            f"{method.name} gave weights that are not finite, so the model is unchanged. "
            "Repeat the request with a lower learning rate, or with another method."
        )
    return model


def _shares_head(model: Model, original: Model) -> bool:
    """Return whether `model` has the original's last layer, as a copy read from its file would."""
    head, same = original.weights.get("head.weight"), model.weights.get("head.weight")
    return head is not None and same is not None and torch.equal(head, same.cpu())


def _recover(grid: Grid, context: StrategyContext, model: Model) -> Model:
    """Return `model` after `forget.recovery-rounds` of ordinary training."""
    forget = context.settings.forget
    stage, folder = Stage("recovery", context.stage.request), context.folder.with_name("recovery")
    if not forget.recovery_rounds:
        return model
    config = ClientConfig(epochs=forget.recovery_epochs)
    trainer = make_trainer(
        replace(context, stage=stage, folder=folder), config, forget.recovery_rounds
    )
    return trainer.train(grid, model.replace(rounds=0), until=forget.recovery_rounds)


def _lines(run: Run, folder: Path) -> list[Line]:
    """Return the rounds that were trained for the result in `folder`."""
    lines = read_all(run.path / "metrics.jsonl")
    return [line for line in lines if (run.path / line["folder"]).is_relative_to(folder)]


def _training_size(own: Run) -> int:
    later = (size_of(own.path / name) for name in ("references", "comparisons"))
    return size_of(own.path) - sum(later)
