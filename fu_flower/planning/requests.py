"""The rules for requests: who may leave, by which method, and what a repeated request means."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from fu_flower.planning.sources import input_sources, method_source
from fu_flower.planning.targets import asked_key, check_names
from fu_flower.settings import Flat, Settings, validate
from fu_flower.store.checkpoints import Checkpoints, is_intact, read_card
from fu_flower.store.derived import remove
from fu_flower.store.records import BEST_ROUND, OPTIMISER_STATE, Request, Target, now
from fu_flower.store.run import Run
from fu_flower.strategies import registry
from fu_flower.utils.errors import BadInput, unknown

if TYPE_CHECKING:
    from fu_flower.strategies import Method


def choose_leavers(
    settings: Settings, clients: Collection[str], members: Collection[str]
) -> list[str]:
    """Return the clients that `forget.client` names, in the run's order."""
    wanted = settings.forget.client or (next(iter(clients)),)
    for client in wanted:
        if client not in clients:
            raise unknown("client", client, clients)
    if set(members) <= set(wanted):
        raise BadInput(
            "That would forget the last client, and leave nothing to keep. "
            "Name fewer clients, or delete the run folder."
        )
    return [client for client in clients if client in wanted]


def leavers_of(run: Run, settings: Settings) -> tuple[list[str], Request | None]:
    """Return who leaves, and the request to take up again if they have asked before.

    No leavers means that there is nothing to do.
    """
    named = choose_leavers(settings, [client.id for client in run.record.clients], run.members)
    if new := [client for client in named if client in run.staying]:
        check_open_to_request(run)
        return new, None
    request = next(r for r in reversed(run.record.requests) if set(r.leavers) & set(named))
    return request.leavers * _is_redone(run, request, settings), request


def work_for(run: Run, settings: Settings) -> tuple[bool, Request | None]:
    """Return whether a `fu forget` has anything to do, and the request that it repeats, if any."""
    if not settings.forget.is_partial:
        leavers, request = leavers_of(run, settings)
        return bool(leavers), request
    if request := repeated_request(run, settings):
        is_closed = request.state == "purged" or request is not run.record.requests[-1]
        if settings.forget.missing and is_closed:
            return False, request
        return _is_redone(run, request, settings), request
    check_open_to_request(run)
    return True, None


def repeated_request(run: Run, settings: Settings) -> Request | None:
    """Return the earlier request for the same groups, samples or classes, if there is one.

    Raises:
        BadInput: The settings name a client or a class that the run does not have.
    """
    record, forget = run.record, settings.forget
    check_names(settings, [c.id for c in record.clients], record.classes, record.erased_classes)
    request = next((r for r in reversed(record.requests) if r.asked == asked_key(settings)), None)
    looked_in = (c for c in record.clients if c.id in (forget.client or run.staying))
    if forget.missing and request is not run.pending and any(c.missing for c in looked_in):
        return None
    return request


def as_applied(run: Run, settings: Settings) -> Flat:
    """Return the method and the options of the applied request that `settings` repeat, if any."""
    if settings.forget.is_partial:
        request = repeated_request(run, settings)
    else:
        named = choose_leavers(settings, [client.id for client in run.record.clients], run.members)
        repeats = (r for r in reversed(run.record.requests) if set(r.leavers) & set(named))
        request = None if set(named) & set(run.staying) else next(repeats)
    if not (request and request.folder):
        return {}
    method = request.source.rpartition("@")[0] if request.source else request.method
    return request.settings | {"forget.method": method}


def check_open_to_request(run: Run) -> None:
    """Refuse a new request while another is not applied, or if the model is not one network."""
    if pending := run.pending:
        flags = " ".join(f"--client {client}" for client in pending.leavers)
        raise BadInput(
            f"Request {pending.id} is not applied yet. First repeat it, by any method: "
            f"fu forget RUN {flags or 'with the same targets'}"
        )
    check_one_model(run)


def _is_redone(run: Run, request: Request, settings: Settings) -> bool:
    """Return whether repeating `request` runs a method, or refuse if that is not possible."""
    method = registry.find(settings.forget.method)
    if _is_result_of(request, method, settings_for(method, run, settings, request.leavers)[0]):
        return False
    if request is not run.record.requests[-1]:
        raise BadInput(
            f"Request {request.id} removed {request.subject} with {request.method}, and a later "
            "request builds on it. Only the latest can be redone."
        )
    if request.state != "received":
        check_not_purged(run, request, "redone")
    return True


def receive(run: Run, leavers: list[str], method: str, ticket: str | None) -> Request:
    """Record the request. From here on its clients never train, whatever becomes of the method."""
    request = Request(
        id=str(len(run.record.requests) + 1),
        received=now(),
        ticket=ticket,
        method=method,
        targets=[Target(client=client) for client in leavers],
    )
    for client in run.record.clients:
        if client.id in leavers:
            client.state = "withdrawn"
    return record_request(run, request)


def record_request(run: Run, request: Request) -> Request:
    """Add a request to the run's record, and save that."""
    run.record.requests.append(request)
    for name in (OPTIMISER_STATE, BEST_ROUND):  # Either would bring the data into later rounds.
        remove(run.training_folder() / name)
    run.save()
    return request


def settings_for(
    method: "type[Method]", run: Run, settings: Settings, leavers: Collection[str]
) -> tuple[Settings, str | None]:
    """Return the settings with which a method will run, and why, if it falls back on others."""
    fallback = method.fallback(run, settings, leavers)
    return (validate(fallback.values, settings), fallback.reason) if fallback else (settings, None)


def _is_result_of(request: Request, method: "type[Method]", settings: Settings) -> bool:
    """Return whether the request's result is what `settings` would give."""
    asked = method.name, method.own_settings(settings), method_source(method)
    if request.state == "received" or (request.method, request.settings, request.source) != asked:
        return False
    return request.input_sources is None or request.input_sources == input_sources(method, settings)


def check_member(run: Run, client: str) -> None:
    """Refuse a `--client` that is unknown or has withdrawn."""
    if client in run.members:
        return
    if client in run.staying:
        raise BadInput(f"Client {client} has no data left. Choose another, or leave out --client.")
    if client in {known.id for known in run.record.clients}:
        raise BadInput(f"Client {client} has withdrawn. Choose a member, or leave out --client.")
    raise unknown("client", client, run.members)


def check_trainable(run: Run, settings: Settings) -> None:
    """Refuse more rounds for a model that is not one network."""
    if settings.train.rounds > run.rounds:
        check_one_model(run)


def audited(run: Run) -> Request:
    """Return the request that an audit is about: the latest."""
    if not run.record.requests:
        raise BadInput("There is no request to audit. Make one with `fu forget RUN --client ID`.")
    if pending := run.pending:
        raise BadInput(f"Request {pending.id} is not applied yet. Repeat its `fu forget` first.")
    check_not_purged(run, run.record.requests[-1], "audited")
    return run.record.requests[-1]


def check_not_purged(run: Run, request: Request, done: str) -> None:
    """Refuse what needs the model before `request`, once that is gone."""
    path = next(reversed(Checkpoints(run.training_folder(request)).all()), None)
    if path and not is_intact(path) and not run.keeps_model_before(request):
        raise BadInput(
            f"{path}, the model before request {request.id}, is damaged, so the request cannot be "
            f"{done}. Restore it from a backup."
        )
    if request.state == "purged" or not run.keeps_model_before(request):
        raise BadInput(
            f"The model before request {request.id} was purged, so the request cannot be {done}. "
            "`fu status` shows its verdict, if it had one."
        )


def check_one_model(run: Run) -> None:
    """Refuse to go on from a model that is not one network."""
    path = run.model_path()
    if path and read_card(path).students:
        raise BadInput(
            "The current model is one student for each client, so nothing can go on from it. "
            "Repeat the latest request with zerofu.student=shared, or with another method."
        )
