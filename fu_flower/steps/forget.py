"""Carrying out a request: received first, and applied whole or not at all."""

from flwr.serverapp import Grid

from fu_flower.federation import ClientRouter
from fu_flower.planning import originals
from fu_flower.planning.requests import leavers_of, receive, source_of
from fu_flower.settings import Settings
from fu_flower.steps.run_method import run_method
from fu_flower.steps.sites import absent, check_leavers_online
from fu_flower.store.checkpoints import Checkpoints
from fu_flower.store.model import Model
from fu_flower.store.records import now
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
    if settings.is_remote:
        request.away = absent(run, settings, grid, router, wait=method.asks_members(settings))
        run.save()
        check_leavers_online(method, settings, grid, router, leavers)
    before = run.model(before=request).hash
    values, source = method.own_settings(settings), source_of(method)
    key = fingerprint(values, before, *filter(None, [source]))
    folder = run.path / "requests" / request.id / f"{method.name}-{key}"
    if request.folder and Checkpoints(run.training_folder()).latest():
        log.warning("Request %s starts again, without the rounds trained since.", request.id)
    own = Run.open(originals.folder_of(run, settings, method, request) or run)
    result = run_method(method, run, request, settings, grid, router, folder, own)

    request.method, request.settings, request.source = method.name, values, source
    request.state, request.applied, request.ticket = "applied", now(), ticket or request.ticket
    request.folder = folder.relative_to(run.path).as_posix()
    request.hash_before, request.hash_after = before, Model.load(result).hash
    run.drop_audit()
    run.save()
