"""Carrying out a request. It is recorded first, and then applied whole or not at all."""

from pathlib import Path

from flwr.serverapp import Grid

from fu_flower.federation import ClientRouter
from fu_flower.planning import originals
from fu_flower.planning.requests import leavers_of, receive, settings_for
from fu_flower.planning.sources import input_sources, method_source
from fu_flower.settings import Settings
from fu_flower.steps.run_method import run_method
from fu_flower.steps.sites import check_leavers_online, record_away
from fu_flower.store.checkpoints import Checkpoints
from fu_flower.store.derived import remove
from fu_flower.store.metrics import Metrics
from fu_flower.store.model import Model
from fu_flower.store.records import CONTINUED, now
from fu_flower.store.run import Run
from fu_flower.strategies import registry
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log


def forget(
    run: Run, settings: Settings, grid: Grid, router: ClientRouter, ticket: str | None
) -> None:
    """Remove `forget.client` from the run's model with `forget.method`."""
    leavers, request = leavers_of(run, settings)
    if request and not leavers:
        log.info("Request %s did that already.", request.id)
        return
    request = request or receive(run, leavers, settings.forget.method, ticket)
    method = registry.find(settings.forget.method)
    settings, reason = settings_for(method, run, settings, request.leavers)
    if reason:
        log.warning("%s", reason)
    if settings.is_remote:
        record_away(run, request, settings, grid, router, wait=method.asks_members(settings))
        check_leavers_online(method, settings, grid, router, leavers)
    before, values = run.model(before=request).hash, method.own_settings(settings)
    source, inputs = method_source(method), input_sources(method, settings)
    key = fingerprint(values, before, *filter(None, [source]), *inputs)
    folder = run.path / "requests" / request.id / f"{method.name}-{key}"
    if request.folder and Checkpoints(run.training_folder()).latest():
        log.warning("Request %s starts again, without the rounds trained since.", request.id)
    own = Run.open(originals.folder_of(run, settings, method, request) or run)
    result = run_method(method, run, request, settings, grid, router, folder, own)
    _discard_later_training(run, folder)
    request.method, request.settings = method.name, values
    request.source, request.input_sources = source, inputs
    request.state, request.applied, request.ticket = "applied", now(), ticket or request.ticket
    request.folder = folder.relative_to(run.path).as_posix()
    request.hash_before, request.hash_after = before, Model.load(result).hash
    run.drop_audit()
    run.save()


def _discard_later_training(run: Run, result_folder: Path) -> None:
    """Remove the rounds that were trained on from a result before another method replaced it."""
    continued = result_folder / CONTINUED
    if continued.exists():
        Metrics(run.path, continued).rewind(0)
        remove(continued)
