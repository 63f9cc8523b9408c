"""Running one method: giving it what it declared, and recording its lineage and its cost."""

import time
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import torch
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.data.public import load_public
from fu_flower.federation import ClientRouter, Federation
from fu_flower.federation.disclosures import Disclosure
from fu_flower.models.architecture import Architecture
from fu_flower.models.scaling import lacks_scaling
from fu_flower.ops.originals import Original, correct_ancestry, saved_models
from fu_flower.ops.references import began_alike
from fu_flower.ops.retraining import Retraining
from fu_flower.ops.sites import describe
from fu_flower.ops.user_code import method_source
from fu_flower.requests.request import Request
from fu_flower.settings import Settings, validate
from fu_flower.store.checkpoints import Checkpoints
from fu_flower.store.history import History
from fu_flower.store.layout import COST_FILE, FORMAT, LINEAGE_FILE, METRICS_FILE, MODEL_FILE
from fu_flower.store.lineage import WITHHELD, Lineage
from fu_flower.store.metrics import Line, Metrics, read_all
from fu_flower.store.model import Model
from fu_flower.store.records import read_json
from fu_flower.store.run import Run
from fu_flower.strategies import ClientConfig, Method, Need, Stage, StrategyContext, make_trainer
from fu_flower.strategies.training.algorithms import momentum_of
from fu_flower.strategies.training.scaling import with_members_scaling
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.files import size_of, write_json
from fu_flower.utils.names import sort_names


class _WithheldWeights(dict[str, Tensor]):
    """Stands for the original's weights in a method that starts afresh. Any use says so."""

    def _refuse(self, *arguments: object) -> NoReturn:
        raise RunFailed(WITHHELD)

    __getitem__ = __iter__ = __len__ = __or__ = __ror__ = _refuse
    copy = get = items = keys = values = _refuse


def run_method(
    federation: Federation,
    original: Original,
    request: Request,
    folder: Path,
    retraining: Retraining | None = None,
) -> Path:
    """Return the file of the result of the original's method in `folder`, once it is made.

    A `retraining` needs nothing of the original, which may be gone.
    """
    run, settings, grid, method = (
        federation.run,
        federation.settings,
        federation.grid,
        original.method,
    )
    if (result := folder / MODEL_FILE).exists():
        return result
    check_policies(method, federation, run.members)
    blank = retraining and Model(run.record.architecture, {}, rounds=retraining.rounds)
    before, erased = blank or Model.load(original.path), run.record.erased_by(request)
    context, allowed = _context(federation, original, request, folder, before.architecture)
    if retraining:
        context = _set_up(context, retraining)
    if _starts_afresh(method, settings):
        lineage = Lineage.afresh(run.inherited, withheld=erased)
        given = Model(before.architecture, _WithheldWeights(), rounds=before.rounds)
    else:
        of_members = replace(context, router=federation.router.restricted_to(context.members))
        given = with_members_scaling(of_members, grid, before)
        lineage = Lineage({*given.ancestry, *run.inherited}, known={given.hash: given.ancestry})
    if context.own_training:
        # Weights that were saved twice, such as a cluster's and the chosen one, owe only the least.
        cards = sorted(saved_models(context.own_training).values(), key=lambda c: -len(c.ancestry))
        lineage.known |= {card.hash: frozenset(card.ancestry) for card in cards}
    if Need.CONDITIONED_MODEL in method.uses(settings):  # It reads their label counts.
        lineage.sources.update(run.record.sources([*context.members, *context.leavers]))
    context, at_first = context.recorded_in(lineage, allowed), frozenset(lineage.sources)
    earlier, began = _lines(run, folder), time.perf_counter()
    try:
        model = _checked(method, method(context).forget(grid, given))
    finally:
        correct_ancestry(folder, lineage, at_first)
    lineage.note(model.ancestry | lineage.known.get(model.hash, frozenset()))
    if any(map(lacks_scaling, model.networks.values())):
        model = with_members_scaling(context.recorded_in(lineage, context.members), grid, model)
    is_untraced = bool(method_source(method)) and model.hash not in lineage.known
    if is_untraced and _is_made_from(model, before, lineage):
        lineage.sources |= before.ancestry
    unclaimed = {version.client for version in erased.among(lineage.ancestry_of(model.hash))}
    unclaimed -= {version.client for version in erased.among(model.ancestry)}
    recovery = context.recorded_in(lineage, run.members.keys() - request.leavers)
    model = _recover(grid, recovery, model)
    stored = context.history.size() if context.history else 0
    traffic = context.router.traffic + recovery.router.traffic
    cost = {
        "rounds": len(_lines(run, folder)),
        "bytes_sent": traffic + sum(line.get("bytes", 0) for line in earlier),
        "bytes_stored": stored + (size_of(context.own_training) if context.own_training else 0),
    }
    write_json(folder / COST_FILE, {"format": FORMAT} | cost)
    facts = {"given_original": not _starts_afresh(method, settings), "unclaimed": sorted(unclaimed)}
    facts |= {"absent": absent} if retraining and (absent := _absent(context)) else {}
    write_json(folder / LINEAGE_FILE, {"format": FORMAT} | facts)
    seconds = time.perf_counter() - began + sum(line.get("seconds", 0) for line in earlier)
    model.replace(ancestry=lineage.sources, rounds=before.rounds, seconds=seconds).save(result)
    return result


def absent_from(folder: Path) -> list[str]:
    """Return the members that missed rounds of the retraining whose result is in `folder`."""
    is_done = (folder / MODEL_FILE).exists() and (folder / LINEAGE_FILE).exists()
    return list(read_json(folder / LINEAGE_FILE).get("absent", ())) if is_done else []


def _absent(context: StrategyContext) -> list[str]:
    """Return the members that were drawn for one of the context's rounds, and did not deliver."""
    trainer, absent = make_trainer(context), set[str]()
    for line in Metrics(context.run.path, context.folder).read():
        delivered = {version.client for version in line["clients"]}
        absent |= set(trainer.sample(line["round"])) - delivered
    return sort_names(absent)


def _set_up(context: StrategyContext, retraining: Retraining) -> StrategyContext:
    """Make a retraining's start its first checkpoint, and return the context with its stage."""
    checkpoints = Checkpoints(context.folder)
    if (start := retraining.start) and not checkpoints.latest():
        start.replace(seconds=0.0).save(checkpoints.path(start.rounds), store=context.run.store)
    return replace(context, stage=retraining.stage or context.stage)


def check_policies(method: type[Method], federation: Federation, sites: Collection[str]) -> None:
    """Raise BadInput if one of `sites` has said that it withholds what `method` needs."""
    if refusal := withheld(method.requires(federation.settings), federation.router, sites):
        raise BadInput(f"{method.name} needs {refusal}, or choose another method.")


def withheld(kinds: Collection[Disclosure], router: ClientRouter, sites: Collection[str]) -> str:
    """Return which of `kinds` some of `sites` withhold, and the remedy. It is empty if none do."""
    for kind in sorted(kinds):
        if refusing := router.withholding(kind, sites):
            return (
                f"{kind.words}, which the policy of {', '.join(refusing)} withholds. Ask for "
                f"`{kind} = true` in the node config there"
            )
    return ""


def check_data_to_forget(federation: Federation, method: type[Method], request: Request) -> None:
    """Refuse a method that needs the data to forget, if that is deleted or its site is silent."""
    needs, leavers = method.uses(federation.settings), _trained_on(request)
    other = "choose a method without that need, such as retrain; `fu methods` lists them."
    if not leavers and needs & {Need.LEAVER_ONLINE, Need.CONDITIONED_MODEL}:
        raise BadInput(
            f"{method.name} needs erased samples that were trained on, and all of these were held "
            f"out. Repeat the request, and {other}"
        )
    if Need.LEAVER_ONLINE not in needs:
        return
    federation.wait_for(request.holders)
    if (answers := describe(federation, leavers)).outcome.failures:
        raise BadInput(
            f"{method.name} needs the leaver online ({answers.outcome.explain()}). Start its site, "
            f"or {other}"
        )
    if refusal := withheld([Disclosure.UPDATES], federation.router, request.holders):
        raise BadInput(f"{method.name} needs the leaver's {refusal}, or {other}")
    profiles = answers.profiles.values()
    gone = sum(profile.ledger.trained - profile.examples for profile in profiles if profile.ledger)
    if (gone and request.parts) or not all(profile.examples for profile in profiles):
        raise BadInput(
            f"{method.name} needs the samples that it is to forget, and {gone:,} of them are "
            f"deleted. Repeat the request, and {other}"
        )


def _trained_on(request: Request) -> list[str]:
    """Return the ids of the leavers, and of the parts that have training samples."""
    return request.leavers + [part.id for part in request.parts if part.examples]


def _starts_afresh(method: type[Method], settings: Settings) -> bool:
    """Return whether a method does without the original. Stored updates derive from that."""
    return method.is_fresh_start(settings) and not method.stores()


def _context(
    federation: Federation,
    original: Original,
    request: Request,
    folder: Path,
    architecture: Architecture,
) -> tuple[StrategyContext, list[str]]:
    """Return what the method's needs declare, and the ids of those whom it may ask."""
    run, settings, method = federation.run, federation.settings, original.method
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
    leavers, history = _trained_on(request), None
    if method.stores():
        history = History(run, method.stores(), run.card(request).rounds, momentum_of(settings))
    context = StrategyContext(
        run,
        settings,
        federation.router,
        Stage("forget", request.id, method=method.name),
        run.store.claim(folder) / "rounds",
        members,
        tuple(leavers),
        server_data_for(method, federation, request),
        architecture,
        history,
        original.folder if Need.OWN_TRAINING in needs else None,
        request,
    )
    return context, [*members] * asks_members + leavers * (Need.LEAVER_ONLINE in needs)


def server_data_for(
    method: type[Method], federation: Federation, request: Request
) -> Callable[[], tuple[Tensor, Tensor]] | None:
    """Return what loads the server's own samples, if `method` uses them."""
    is_used = Need.SERVER_DATA in method.uses(federation.settings)
    return partial(_server_data, federation, request) if is_used else None


def _server_data(federation: Federation, request: Request) -> tuple[Tensor, Tensor]:
    """Return the server's own inputs and labels.

    The erased classes, and each domain that only leavers had, are left out, since the server would
    teach them back.
    """
    run, exclusions = federation.run, federation.router.exclusions
    if exclusions:  # A comparison's leavers have not withdrawn.
        withdrawn = (*exclusions.withdrawn, *((c, int(request.id)) for c in request.leavers))
        exclusions = exclusions.model_copy(update={"withdrawn": withdrawn})
    retained = (client for client in run.members.values() if client.id not in request.leavers)
    had = {domain for client in run.record.clients for domain in client.domains}
    have = {domain for client in retained for domain in client.domains}
    public = load_public(federation.settings, run.record.input_spec, had - have, exclusions)
    kept = [name not in run.record.erased_classes for name in public.labels.values()]
    return torch.tensor(public.inputs[kept]), torch.tensor(public.labels.codes[kept])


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


def _is_made_from(model: Model, original: Model, lineage: Lineage) -> bool:
    """Return whether `model` shows that a user's method read the original behind `lineage`."""
    if original.ancestry <= lineage.sources:
        return False
    head, same = original.weights.get("head.weight"), model.weights.get("head.weight")
    is_copy = head is not None and same is not None and torch.equal(head, same.cpu())
    return is_copy or began_alike(model, original)


def _recover(grid: Grid, context: StrategyContext, model: Model) -> Model:
    """Return `model` after `forget.recovery-rounds` of ordinary training."""
    forget = context.settings.forget
    stage, folder = Stage("recovery", context.stage.request), context.folder.with_name("recovery")
    if not forget.recovery_rounds:
        return model
    config = ClientConfig(epochs=forget.recovery_epochs)
    context = replace(context, stage=stage, folder=folder, architecture=model.architecture)
    trainer = make_trainer(context, config, forget.recovery_rounds)
    return trainer.train(grid, model.replace(rounds=0), until=forget.recovery_rounds)


def _lines(run: Run, folder: Path) -> list[Line]:
    """Return the rounds that were trained for the result in `folder`."""
    lines = read_all(run.path / METRICS_FILE)
    return [line for line in lines if (run.path / line["folder"]).is_relative_to(folder)]
