"""Carrying out a request. It is recorded first, and then applied whole or not at all."""

from pathlib import Path

from flwr.serverapp import Grid

from fu_flower.federation import ClientRouter
from fu_flower.planning import originals
from fu_flower.planning.needs import check_method
from fu_flower.planning.requests import leavers_of, receive, settings_for, work_for
from fu_flower.planning.sources import input_sources, method_source
from fu_flower.settings import Settings
from fu_flower.steps.method_training import after_division
from fu_flower.steps.resolve import receive_supposed, suppose
from fu_flower.steps.run_method import run_method
from fu_flower.steps.sites import check_data_to_forget, record_away, refresh
from fu_flower.store.checkpoints import Checkpoints
from fu_flower.store.derived import remove
from fu_flower.store.metrics import Metrics
from fu_flower.store.model import Model
from fu_flower.store.records import CONTINUED, Request, now
from fu_flower.store.run import Run
from fu_flower.strategies import Need, registry
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log


def forget(
    run: Run, settings: Settings, grid: Grid, router: ClientRouter, ticket: str | None
) -> None:
    """Remove the targets in `settings.forget` from the run's model with `forget.method`."""
    if (request := _request_to_apply(run, settings, grid, router, ticket)) is None:
        return
    method = registry.find(settings.forget.method)
    for each in dict.fromkeys([method, *map(registry.find, settings.train.prepare_for)]):
        after_division(each, run, settings, grid, router, request)
    settings, reason = settings_for(method, run, settings, request.leavers)
    if reason:
        log.warning("%s", reason)
    if settings.is_remote:
        record_away(run, request, settings, grid, router, wait=method.asks_members(settings))
    if Need.RETAINED_DATA in method.needs or settings.forget.recovery_rounds:
        refresh(run, settings, grid, router)
    check_data_to_forget(method, settings, grid, router, request)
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


def _request_to_apply(
    run: Run, settings: Settings, grid: Grid, router: ClientRouter, ticket: str | None
) -> Request | None:
    """Return the request for the method, after recording it if it is new. There may be none."""
    if settings.forget.missing:
        refresh(run, settings, grid, router)
        check_method(settings, run, trains_first=False)
    has_work, request = work_for(run, settings)
    if request:
        if not has_work:
            log.info("Request %s did that already.", request.id)
            if ticket and not request.ticket:
                request.ticket = ticket
                run.save()
        return request if has_work else None
    if not settings.forget.is_partial:
        return receive(run, leavers_of(run, settings)[0], settings.forget.method, ticket)
    if supposed := suppose(run, settings, grid, router):
        return receive_supposed(run, supposed, ticket)
    log.info("No sample is missing." if settings.forget.missing else "That is erased already.")
    return None


def _discard_later_training(run: Run, result_folder: Path) -> None:
    """Remove the rounds that were trained on from a result before another method replaced it."""
    continued = result_folder / CONTINUED
    if continued.exists():
        Metrics(run.path, continued).rewind(0)
        remove(continued)
