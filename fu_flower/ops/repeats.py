"""What repeating a request does: nothing, unless it asks for something else or is incomplete."""

from fu_flower.ops.checks import check_not_purged
from fu_flower.ops.methods import with_fallback
from fu_flower.ops.user_code import input_sources, method_source
from fu_flower.requests.request import NO_METHOD, Request
from fu_flower.settings import AUTO, Flat, Settings
from fu_flower.store.checkpoints import is_intact
from fu_flower.store.run import Run
from fu_flower.strategies import registry
from fu_flower.utils.errors import BadInput

RETRAINING = (AUTO, "retrain")
"""The values of `forget.method` that need nothing of the model before a request."""


def values_of(request: Request) -> Flat:
    """Return the settings that ask for an applied request's method and options again."""
    method = request.source.rpartition("@")[0] if request.source else request.method
    return {"forget.method": AUTO if request.method == NO_METHOD else method} | request.settings


def changes_options(run: Run, request: Request, given: Flat) -> bool:
    """Return whether `given` changes a setting on which an applied request's result depends."""
    values = values_of(request)
    then, now = (registry.resolve(v, run.settings) for v in (values, values | given))
    method = registry.find_for(then)
    return method.own_settings(then) != method.own_settings(now)


def request_to_redo(
    run: Run, request: Request, settings: Settings, asks_anew: bool
) -> Request | None:
    """Return the request whose method runs when `request` is repeated, if any does.

    Only the latest request's result can be replaced. A retraining removes the data of all of them,
    so one that is asked for an earlier request takes the place of the latest result.

    Args:
        run: The run.
        request: The request that is repeated.
        settings: Those with which its method would run.
        asks_anew: Whether the command names a method, or changes an option.

    Raises:
        BadInput: The command asks for something that is no longer possible.
    """
    latest, retrains = run.record.requests[-1], settings.forget.method in RETRAINING
    if request.state == "received":
        return request
    if not (asks_anew and _asks_for_other_result(run, request, settings)):
        if request is not latest or not (request.absent or is_result_lost(run, request)):
            return None
    elif request is not latest and not (retrains and latest.folder and not _is_retrained(latest)):
        raise BadInput(
            f"Request {request.id} removed {request.subject} with {request.method}, and a later "
            "request builds on it. Only the latest can be redone."
            + " The current model is retrained without both."
            * _is_retrained(latest)
        )
    if not retrains:
        check_not_purged(run, latest, "redone", " --method retrain is still possible.")
    return latest


def is_result_lost(run: Run, request: Request) -> bool:
    """Return whether the current model is the request's result, and is missing or damaged."""
    return run.model_path() == (path := run.result_path(request)) and not is_intact(path)


def _is_retrained(request: Request) -> bool:
    """Return whether a request's result is a retraining from fresh weights, by all members."""
    return values_of(request)["forget.method"] == "retrain" and bool(
        request.folder and not request.absent
    )


def _asks_for_other_result(run: Run, request: Request, settings: Settings) -> bool:
    method, recovery = registry.find_for(settings), "forget.recovery-rounds"
    if settings.forget.method == AUTO:  # Any exact result will do.
        has_options = request.settings.get(recovery, 0) == settings.forget.recovery_rounds
        if settings.is_closed_form:
            has_options = method.own_settings(settings) == request.settings
        return not has_options or (not is_result_lost(run, request) and run.is_in_ancestry(request))
    settings, _ = with_fallback(method, run, settings, request.leavers)
    asked = method.name, method.own_settings(settings), method_source(method)
    has_inputs = request.input_sources in (None, input_sources(method, settings))
    return (request.method, request.settings, request.source) != asked or not has_inputs
