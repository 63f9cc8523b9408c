"""Planning a comparison: who would leave, and which methods can take part."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from fu_flower.planning import originals
from fu_flower.planning.job import MethodRun
from fu_flower.planning.needs import obstacle, refusal
from fu_flower.planning.requests import (
    check_not_purged,
    check_one_model,
    check_open_to_request,
    choose_leavers,
    repeated_request,
)
from fu_flower.planning.targets import unresolved
from fu_flower.settings import Settings
from fu_flower.store.checkpoints import read_card
from fu_flower.store.records import Request, Target
from fu_flower.store.run import Run
from fu_flower.strategies import registry
from fu_flower.utils.errors import BadInput
from fu_flower.utils.hashing import fingerprint


def supposed_request(run: Run, settings: Settings) -> Request:
    """Return the latest request if it is for these clients, or the one that would come next."""
    requests = run.record.requests
    if settings.forget.is_partial:
        return run.record.supposed or _partial_request(run, settings)
    named = choose_leavers(settings, [client.id for client in run.record.clients], run.members)
    if requests and named == requests[-1].leavers:
        if requests[-1].state != "received":
            check_not_purged(run, requests[-1], "compared")
        return requests[-1]
    if gone := [client for client in named if client not in run.staying]:
        raise BadInput(
            f"Client {', '.join(gone)} has withdrawn. Name members, or repeat the latest "
            f"request, which is for {requests[-1].subject}."
        )
    if pending := run.pending:
        raise BadInput(f"Request {pending.id} is not applied yet. Repeat its `fu forget` first.")
    check_one_model(run)
    targets = [Target(client=client) for client in named]
    return Request(id=str(len(requests) + 1), received="", method="", targets=targets)


def _partial_request(run: Run, settings: Settings) -> Request:
    """Return the latest request if it is for the same data, or else one that is not resolved."""
    request, requests = repeated_request(run, settings), run.record.requests
    if request is None:
        check_open_to_request(run)
        return Request(
            id=str(len(requests) + 1), received="", method="", targets=unresolved(settings)
        )
    if request is not requests[-1]:
        raise BadInput(
            f"Request {request.id} has erased that data. Only the latest can be compared."
        )
    if request.state != "received":
        check_not_purged(run, request, "compared")
    return request


def folder_for(run: Run, request: Request) -> Path:
    """Return where the results for these leavers and this original are cached."""
    original = read_card(Path(str(run.model_path(before=request))))
    return run.path / "comparisons" / fingerprint(request.to_forget, original.hash)


def choose(run: Run, settings: Settings, names: Iterable[str]) -> tuple[MethodRun, ...]:
    """Refuse a named method that cannot run. One that `all` brings in gets a row that says so."""
    named, chosen = list(names), {}
    if not named:
        raise BadInput("Name at least one method, or `all`. `fu methods` lists them.")
    for name in registry.expand(named):
        own = registry.find(name).name if name in named else name
        chosen[name if own in chosen else own] = (name, settings)
    method_runs = examined(run, chosen)
    for method_run in method_runs:
        if method_run.obstacle and method_run.method in named:
            raise refusal(method_run.method, method_run.obstacle, run)
    return method_runs


def examined(run: Run, chosen: Mapping[str, tuple[str, Settings]]) -> tuple[MethodRun, ...]:
    """Return a contender for each row's method and settings, with what stands in its way."""
    return tuple(
        MethodRun(id=row, method=name, settings=settings, obstacle=_obstacle(run, name, settings))
        for row, (name, settings) in chosen.items()
    )


def _obstacle(run: Run, name: str, settings: Settings) -> str | None:
    request = supposed_request(run, settings)
    try:
        method = registry.find(name)
        # A client that has withdrawn never trains again, not even an original for a comparison.
        may_train = bool(request.leavers) and request not in run.record.requests
        is_there = may_train or originals.is_trained(run, settings, method, request)
        if reason := obstacle(name, settings, run, request, may_train=is_there):
            return reason
        method.check(settings)
    except BadInput as error:
        return str(error).rstrip(".")
    return None
