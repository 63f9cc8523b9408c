"""Resolving a command's targets to a request, by asking the sites which of them hold that data."""

from fu_flower.federation import Federation, protocol
from fu_flower.federation.protocol import Held, Resolve
from fu_flower.ops.sites import (
    describe,
    recorded_digests,
    report_change,
    store_label_counts,
    take_profiles,
)
from fu_flower.requests.request import Part, Request, Scope, Target
from fu_flower.requests.targets import Targets
from fu_flower.requests.versions import DataVersion
from fu_flower.store.records import now
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.hashing import fingerprint

_TAG_LENGTH = 8


def repeated_request(run: Run, targets: Targets) -> Request | None:
    """Return the earlier request for the same data, if there is one.

    Raises:
        BadInput: The targets name a client or a class that the run does not have.
    """
    record, newest_first = run.record, run.record.requests[::-1]
    clients = [client.id for client in record.clients]
    if not targets.is_partial:
        named = set(targets.leavers(clients, run.members))
        repeated = (request for request in newest_first if named & set(request.leavers))
        return None if named & set(run.staying) else next(repeated)
    targets.check_names(clients, record.classes, record.erased_classes)
    request = next((request for request in newest_first if request.asked == targets.key), None)
    searched = (c for c in record.clients if c.id in (targets.clients or run.staying))
    if targets.missing and request is not run.pending and any(c.missing for c in searched):
        return None
    return request


def request_for_clients(run: Run, targets: Targets, method: str) -> Request:
    """Return the next request, for those of the named clients that have not left yet."""
    named = targets.leavers([client.id for client in run.record.clients], run.members)
    leavers = [Target(client=client) for client in named if client in run.staying]
    return Request(id=_next_id(run), received=now(), method=method, targets=leavers)


def resolve(federation: Federation, targets: Targets) -> Run | None:
    """Return the run as it is after a request for groups, samples or classes. Nothing records that.

    Returns:
        The run with that request as its last, or None if nothing is left to erase.

    Raises:
        BadInput: No site holds one of the ids, or nothing would be left to train on.
        RunFailed: A site in which to look did not answer.
    """
    if not (held := _find(federation, targets)):
        return None
    earlier = [request.tag for request in federation.run.record.requests if request.tag]
    is_anywhere = not targets.clients
    tag = fingerprint(earlier, [target.model_dump() for target in held], is_anywhere)[:_TAG_LENGTH]
    holders = dict.fromkeys(target.client for target in held)
    request = Request(
        id=_next_id(federation.run),
        received=now(),
        method=federation.settings.forget.method,
        targets=held,
        asked=targets.key,
        tag=tag,
        parts=[Part(version=DataVersion(holder, tag, is_part=True)) for holder in holders],
        anywhere=is_anywhere,
    )
    divided = federation.run.with_request(request)
    _count_parts(federation.in_state(divided), request, reports=not targets.missing)
    if not divided.members:
        raise BadInput("That would leave nothing to train on. Name less, or delete the run folder.")
    return divided


def _next_id(run: Run) -> str:
    return str(len(run.record.requests) + 1)


def _find(federation: Federation, targets: Targets) -> list[Target]:
    """Return what each client holds of the targets."""
    run, where = federation.run, targets.clients
    if gone := [client for client in where if client not in run.staying]:
        raise BadInput(f"Client {gone[0]} has withdrawn with all its data. Name a member.")
    federation.wait_for(asked := [c for c in run.staying if c in where or not where])
    query = Resolve(settings=federation.settings, targets=targets, digests=recorded_digests(run))
    outcome = federation.router.map(
        federation.grid, protocol.RESOLVE, query, dict.fromkeys(asked, 1)
    )
    if outcome.failures:
        remedy = " Every site that may hold the data must answer; --client says where to look."
        text = f"The request is not recorded, as there is no answer from {outcome.explain()}."
        raise BadInput(text) if outcome.bad_input else RunFailed(text + remedy)
    replies = outcome.by_client
    holdings = {client: replies[client].by_client.get(client, Held()) for client in asked}
    erased = (name for r in run.record.requests for target in r.targets for name in target.ids)
    held = (
        n
        for holding in holdings.values()
        for n in (*holding.groups, *holding.samples, *holding.classes)
    )
    targets.check_held({*erased, *held})
    return [
        Target(client=client, scope=scope, ids=tuple(sorted(set(ids))))
        for client, holding in holdings.items()
        for scope, ids in _by_scope(holding).items()
        if ids
    ]


def _by_scope(held: Held) -> dict[Scope, list[str]]:
    samples = [*held.samples.values(), *held.missing]
    return {"group": held.groups, "sample": samples, "class": held.classes}


def _count_parts(federation: Federation, request: Request, reports: bool) -> None:
    """Fill in the sizes of a request's parts, and what each holder has without them."""
    run, clients = federation.run, {client.id: client for client in federation.run.record.clients}
    profiles = describe(federation, [*request.holders, *request.to_forget]).require_all()
    for part in request.parts:
        holder, counts = clients[part.version.client], profiles[part.id].ledger
        if counts is None:
            raise RunFailed(f"Client {holder.id} has lost its ledger. Repeat the request.")
        part.samples, part.examples, part.deleted = counts.samples, counts.trained, counts.missing
        if reports:
            report_change(holder, profiles[holder.id], federation.settings, taken=part.samples)
        holder.digest = profiles[holder.id].digest
    take_profiles(run, {holder: profiles[holder] for holder in request.holders})
    if request.scopes == {"class"}:
        store_label_counts(run, {part.id: profiles[part.id] for part in request.parts})
