"""Asking the sites which of them hold a request's groups, samples or classes."""

from flwr.serverapp import Grid

from fu_flower.federation import ClientRouter, protocol
from fu_flower.federation.protocol import Held, Resolve
from fu_flower.planning.requests import record_request
from fu_flower.planning.targets import asked_key, named_in, not_held
from fu_flower.settings import Settings
from fu_flower.steps.create_run import ask_profiles, counts_of, recorded_digests, take_profiles
from fu_flower.steps.sites import report_change
from fu_flower.store.id_key import IdKey
from fu_flower.store.records import FORMAT_WITH_PARTS, Part, Request, Scope, Target, now
from fu_flower.store.run import Run
from fu_flower.store.sources import TAG_LENGTH, holder_of, part_name, rest_name
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log


def suppose(run: Run, settings: Settings, grid: Grid, router: ClientRouter) -> Run | None:
    """Return the run as it would be with the request in `settings`, which is not recorded.

    Returns:
        None if nothing is left to erase, as earlier requests took it all or nothing is missing.

    Raises:
        BadInput: No site holds one of the ids, or nothing would be left to train on.
        RunFailed: A site in which to look did not answer.
    """
    if not (targets := _find_targets(run, settings, grid, router)):
        return None
    earlier = [request.tag for request in run.record.partial_requests]
    is_anywhere = not settings.forget.client
    request = Request(
        id=str(len(run.record.requests) + 1),
        received=now(),
        method=settings.forget.method,
        targets=targets,
        asked=asked_key(settings),
        tag=fingerprint(earlier, [t.model_dump() for t in targets], is_anywhere)[:TAG_LENGTH],
        anywhere=is_anywhere,
    )
    supposed = Run(run.path, run.record.model_copy(update={"supposed": request}, deep=True))
    _divide(supposed, settings, grid, router.under(supposed.record))
    if not supposed.members:
        raise BadInput("That would leave nothing to train on. Name less, or delete the run folder.")
    return supposed


def receive_supposed(run: Run, supposed: Run, ticket: str | None) -> Request:
    """Record a supposed request. Its data is then left out, whatever becomes of the method."""
    request, key = supposed.record.supposed, IdKey.read(run.path)
    assert request, "`suppose` comes first"
    assert key, "each job gives its run a key"
    request.ticket = ticket
    run.record.clients = supposed.record.clients
    run.record.format, run.record.id_key_id = FORMAT_WITH_PARTS, key.id
    log.info("Request %s is for %s.", request.id, request.subject)
    return record_request(run, request)


def _find_targets(run: Run, settings: Settings, grid: Grid, router: ClientRouter) -> list[Target]:
    where = settings.forget.client
    if gone := [client for client in where if client not in run.staying]:
        raise BadInput(f"Client {gone[0]} has withdrawn with all its data. Name a member.")
    asked = [client for client in run.staying if client in where or not where]
    router.directory.wait_for(grid, asked if settings.is_remote else (), 0)
    instruction = Resolve(settings=settings, digests=recorded_digests(router))
    outcome = router.ask(grid, protocol.RESOLVE, instruction, dict.fromkeys(asked, 1))
    if outcome.failures:
        remedy = " Every site that may hold the data must answer; --client says where to look."
        text = f"The request is not recorded, as there is no answer from {outcome.explain()}."
        raise BadInput(text) if outcome.bad_input else RunFailed(text + remedy)
    replies = {c: reply.by_client.get(c, Held()) for own, reply in outcome.replies for c in own}
    _check_all_held(run, settings, list(replies.values()))
    targets = []
    for client in asked:
        held = replies[client]
        samples = [*held.samples.values(), *held.missing]
        ids: dict[Scope, list[str]] = {
            "group": held.groups,
            "sample": samples,
            "class": held.classes,
        }
        targets += [
            Target(client=client, scope=scope, ids=tuple(sorted(set(own))))
            for scope, own in ids.items()
            if own
        ]
    return targets


def _check_all_held(run: Run, settings: Settings, replies: list[Held]) -> None:
    """Refuse ids that no site holds, unless an earlier request took them."""
    held = {name for own in replies for name in (*own.groups, *own.samples, *own.classes)}
    for scope, ids in named_in(settings).items():
        known = held.union(*(request.named(scope) for request in run.record.requests))
        if strange := [name for name in ids if name not in known]:
            raise not_held(scope, strange, settings.forget.client)


def _divide(run: Run, settings: Settings, grid: Grid, router: ClientRouter) -> None:
    """Put the supposed request's parts into the record, and what each holder has without them."""
    request = run.record.supposed
    assert request
    names = [part_name(client, request.tag) for client in request.holders]
    profiles, outcome = ask_profiles(settings, grid, router, [*request.holders, *names])
    outcome.require_all()
    parts, clients = (
        {name: profiles.pop(name) for name in names},
        {c.id: c for c in run.record.clients},
    )
    for name, profile in parts.items():
        client, counts = clients[holder_of(name)], profile.ledger
        if counts is None:
            raise RunFailed(f"Client {client.id} has lost its ledger. Repeat the request.")
        part = Part(
            id=name, samples=counts.samples, examples=counts.trained, deleted=counts.missing
        )
        request.parts.append(part)
        report_change(client, profiles[client.id], settings, taken=part.samples)
        client.source, client.digest = rest_name(client.id, request.tag), profiles[client.id].digest
    take_profiles(run, profiles)
    if run.record.architecture.conditioned and request.scopes == {"class"}:
        counts_of_parts = {name: counts_of(run, profile) for name, profile in parts.items()}
        run.save_label_counts(run.stored_label_counts() | counts_of_parts)
