"""Applying a recorded request: its method's result replaces the model, whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from fu_flower.federation import Federation, protocol
from fu_flower.federation.protocol import Instruction
from fu_flower.ops import inputs
from fu_flower.ops.harm import check_harmless
from fu_flower.ops.methods import with_fallback, without_clients
from fu_flower.ops.originals import Original, prepare_again
from fu_flower.ops.repeats import RETRAINING, is_result_lost
from fu_flower.ops.retraining import Retraining, cheapest_retraining, fresh_retraining
from fu_flower.ops.run_method import absent_from, check_data_to_forget, run_method
from fu_flower.ops.sites import refresh
from fu_flower.ops.user_code import input_sources, method_source
from fu_flower.requests.request import NO_METHOD, Request
from fu_flower.settings import AUTO, Settings
from fu_flower.store.artifacts import remove
from fu_flower.store.inputs import DecidedInput
from fu_flower.store.layout import CONTINUED
from fu_flower.store.metrics import Metrics
from fu_flower.store.model import Model
from fu_flower.store.records import now
from fu_flower.store.run import Run
from fu_flower.store.superseded import drop_superseded
from fu_flower.strategies import Need, registry
from fu_flower.utils.errors import FuError
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.names import sort_names
from fu_flower.utils.progress import log


def apply_request(
    federation: Federation, request: Request, *, reports: bool, is_study: bool, holds_back: bool
) -> None:
    """Run the method, and make its result the run's model.

    Args:
        federation: The run and its clients, with the method's settings.
        request: A request that the run has recorded.
        reports: Whether the sites' changes of data are reported, as in `refresh`.
        is_study: Whether it is a part of `fu run`.
        holds_back: Whether a clearly worse result is refused.
    """
    run, method = federation.run, registry.find_for(federation.settings)
    drop_superseded(run)
    earlier = inputs.before(federation, request)
    prepare_again(earlier, method, request, earlier.run.record.architecture)
    settings, reason = with_fallback(method, earlier.run, federation.settings, request.leavers)
    federation, retraining = federation.using(settings), _retraining(run, settings, request)
    if reason:
        log.warning("%s", reason)
    if is_study and method.name == "zerofu":
        log.info("This study uses zerofu, for which the run is prepared.")
    trains = not retraining or retraining.trains or settings.forget.recovery_rounds > 0
    silent = _record_away(federation, request, waits=trains and method.asks_members(settings))
    is_same = method.own_settings(settings).items() <= request.settings.items()
    if retraining and is_same and _lacks_only(run, request, silent):
        return _warn_if_incomplete(request)
    with _naming_alternatives(federation, request):
        if trains and (Need.RETAINED_DATA in method.needs or settings.forget.recovery_rounds):
            refresh(federation, redraws=True, reports=reports)
        decided, is_decided = _decided(federation, request, retrains=bool(retraining))
        federation = inputs.with_input(federation, decided)
        state = federation.run
        retraining = _retraining(state, settings, request)
        if retraining and retraining.reason:
            way = method.name if retraining.trains else "no training"
            log.info("auto chooses %s. %s", way, retraining.reason)
        check_data_to_forget(federation, method, request)
        folder = _folder(state, settings, request, retraining, silent)
        if request.folder and is_result_lost(run, request):
            remove(run.result_path(request))
        original = Original(state, settings, request, method)
        result = Model.load(run_method(federation, original, request, folder, retraining))
    if holds_back and (not retraining or absent_from(folder)):
        check_harmless(federation, request, result, method.name)
    if not retraining and later_rounds(run, request):
        log.warning("Request %s starts again, without the rounds trained since.", request.id)
    is_respelt = not set(decided.classes) <= set(run.record.classes)
    has_moved = run.record.redrawn != decided.redrawn
    inputs.adopt(run, state, request)
    request.is_decided_again = is_decided
    _record_result(run, settings, request, folder, result, retraining)
    if has_moved or is_respelt:  # Any label counts are still of the earlier samples and names.
        refresh(federation.in_state(run), reports=False)
    if state is not run and request.parts and "class" not in request.scopes:
        inputs.rewrite_label_counts(run)


def _decided(federation: Federation, request: Request, retrains: bool) -> tuple[DecidedInput, bool]:
    """Return the input of the request's method, and whether the erased data had no part in it.

    A method that starts afresh keeps the earlier network, but its samples are placed again.
    """
    if retrains:
        return inputs.decided_again(federation, request)
    before, settings = DecidedInput.before(federation.run, request), federation.settings
    method = registry.find_for(settings)
    if not method.is_fresh_start(settings) or method.stores() or Need.OWN_TRAINING in method.needs:
        return before, False
    again, is_decided = inputs.decided_again(federation, request)
    decided = before.model_copy(update={"redrawn": again.redrawn})
    return decided, is_decided and decided == again


def _retraining(run: Run, settings: Settings, request: Request) -> Retraining | None:
    """Return the retraining that `forget.method` asks for, if it asks for one."""
    if settings.forget.method == AUTO:
        return cheapest_retraining(run, settings, request)
    return fresh_retraining(run) if settings.forget.method in RETRAINING else None


def _lacks_only(run: Run, request: Request, silent: set[str]) -> bool:
    """Return whether a request's result is incomplete, and none of the sites it lacks is back."""
    is_away = bool(request.absent) and silent >= set(request.absent)
    return is_away and not is_result_lost(run, request)


def later_rounds(run: Run, request: Request) -> int:
    """Return how many more rounds the current model has than the one before `request`."""
    if not request.folder or is_result_lost(run, request):
        return 0
    return run.rounds - run.card(request).rounds


@contextmanager
def _naming_alternatives(federation: Federation, request: Request) -> Iterator[None]:
    """If `auto` cannot train in the block, add to its error what else can be done."""
    try:
        yield
    except FuError as error:
        run, settings = federation.run, federation.settings
        if settings.forget.method != AUTO or request.folder:
            raise
        raise type(error)(
            f"{error}\nRequest {request.id} is recorded, so its data trains no more. Repeat it "
            f"when the retained clients can train. {without_clients(run, settings, request)}"
        ) from error


def _folder(
    run: Run,
    settings: Settings,
    request: Request,
    retraining: Retraining | None,
    silent: set[str],
) -> Path:
    """Return the folder of the result. One that lacks a site which is back is not used again."""
    method = registry.find_for(settings)
    sources = [*filter(None, [method_source(method)]), *input_sources(method, settings)]
    key: list[object] = [method.own_settings(settings), _hash_before(run, request), *sources]
    if retraining:
        start, stage = retraining.start and retraining.start.hash, retraining.stage
        key += [run.record.architecture.key, retraining.rounds, start, stage and stage.name]
    names = (f"{method.name}-{fingerprint(*key, *range(attempt))}" for attempt in count())
    folders = (run.path / "requests" / request.id / name for name in names)
    return next(folder for folder in folders if silent >= set(absent_from(folder)))


def _hash_before(run: Run, request: Request) -> str:
    return request.hash_before or run.card(before=request).hash


def _record_result(
    run: Run,
    settings: Settings,
    request: Request,
    folder: Path,
    result: Model,
    retraining: Retraining | None,
) -> None:
    """Make the `result` in `folder` the run's model."""
    if (continued := folder / CONTINUED).exists():  # It is from before another method took over.
        Metrics(run.path, continued).rewind(0)
        remove(continued)
    method, before = registry.find_for(settings), _hash_before(run, request)
    request.method, request.settings = method.name, method.own_settings(settings)
    if retraining and (retraining.start or retraining.stage):  # `retrain` would not repeat it.
        request.method = NO_METHOD if result.hash == before else method.name
        request.settings["forget.method"] = AUTO
    request.source, request.input_sources = method_source(method), input_sources(method, settings)
    request.reason, request.absent = retraining.reason if retraining else "", absent_from(folder)
    request.folder, request.applied = folder.relative_to(run.path).as_posix(), now()
    request.hash_before, request.hash_after = before, result.hash
    request.is_exact = not run.record.erased_by(request).among(result.ancestry)
    if request.state == "purged":
        log.warning("The model that is replaced is still stored. Repeat `fu purge` to erase it.")
    else:
        request.state = "applied"
    run.drop_audit()
    run.save()
    _warn_if_incomplete(request)


def _warn_if_incomplete(request: Request) -> None:
    if request.absent:
        log.warning(
            "Request %s is incomplete, as its retraining ran without %s. Repeat it when all sites "
            "are online.",
            *(request.id, ", ".join(request.absent)),
        )


def _record_away(federation: Federation, request: Request, waits: bool) -> set[str]:
    """Record the real sites that do not reply as away for `request`, and return them.

    Once the request is applied, a site stays away when it is redone. Before that, a site that
    returns takes part, unless the original never was its model.
    """
    run, settings = federation.run, federation.settings
    if not settings.is_remote:
        return set()
    federation.wait_for(run.members if waits else ())
    # Each site is asked, since Flower lists a dead node as online for a minute.
    instruction, work = Instruction(settings=settings), dict.fromkeys(run.members, 1)
    silent = federation.router.map(federation.grid, protocol.ROSTER, instruction, work).failures
    may_return = () if request.folder else Original(run, settings, request).retained
    request.away = sort_names({*silent, *(c for c in request.away if c not in may_return)})
    run.save()
    return set(silent)
