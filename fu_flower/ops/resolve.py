"""Resolving a command's targets to a request, by asking the sites which of them hold that data."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain

from fu_flower.federation import Federation, protocol
from fu_flower.federation.protocol import Held, Resolve
from fu_flower.ops.sites import (
    describe,
    recorded_digests,
    report_change,
    store_label_counts,
    take_profiles,
)
from fu_flower.requests.request import ANY_CLIENT, Part, Request, Scope, Target, exact
from fu_flower.requests.targets import Targets
from fu_flower.requests.versions import DataVersion
from fu_flower.store.records import now
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log

_TAG_LENGTH = 8


def repeated_request(run: Run, targets: Targets) -> Request | None:
    """Return the earlier request for the same data, if there is one.

    Raises:
        BadInput: The targets name a client or a class that the run does not have.
    """
    record, newest_first = run.record, run.record.requests[::-1]
    clients = [client.id for client in record.clients]
    if not targets.is_partial:
        named = set(named_leavers(run, targets))
        repeated = (request for request in newest_first if named & set(request.leavers))
        return None if named & set(run.staying) else next(repeated)
    targets.check_names(clients, record.classes, record.erased_classes)
    request = next((request for request in newest_first if request.asked == targets.key), None)
    searched = (c for c in record.clients if c.id in (targets.clients or run.staying))
    named = set(map(exact, (*targets.groups, *targets.samples)))
    if request and any(r.id in named and r.after >= int(request.id) for r in record.readmitted):
        return request if request is run.pending else None  # The id is someone else's since.
    if targets.missing and request is not run.pending and any(c.missing for c in searched):
        return None
    return request


def named_leavers(run: Run, targets: Targets) -> list[str]:
    """Return the clients that are named, or else the first one that does not rest."""
    clients = sorted(run.record.clients, key=lambda client: client.is_empty)
    return targets.leavers([client.id for client in clients], run.members)


def request_for_clients(run: Run, targets: Targets, method: str) -> Request:
    """Return the next request, for those of the named clients that have not left yet."""
    named = named_leavers(run, targets)
    leavers = [Target(client=client) for client in named if client in run.staying]
    return Request(id=_next_id(run), received=now(), method=method, targets=leavers)


def resolve(federation: Federation, targets: Targets) -> Run | None:
    """Return the run as it is after a request for groups, samples or classes. Nothing records that.

    Returns:
        The run with that request as its last, or None if nothing is left to erase.

    Raises:
        BadInput: No site holds one of the ids, it is in doubt whom one means, or nothing would be
            left to train on.
        RunFailed: A site in which to look did not answer.
    """
    held, files = _find(federation, targets)
    if not (held := held or _widened(federation.run, targets)):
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
        everywhere=targets.everywhere,
        lookalikes=[
            Target(client=client, scope=scope, ids=ids)
            for client in targets.clients or [ANY_CLIENT]
            for scope, ids in targets.ids.items()
            if ids and scope != "class"
        ],
        files=files,
    )
    divided = federation.run.with_request(request)
    _count_parts(federation.in_state(divided), request, reports=not targets.missing)
    if not divided.members:
        raise BadInput("That would leave nothing to train on. Name less, or delete the run folder.")
    return divided


def _next_id(run: Run) -> str:
    return str(len(run.record.requests) + 1)


def search(
    federation: Federation,
    targets: Targets,
    clients: list[str],
    files: Sequence[str] = (),
    held_out_only: bool = False,
) -> dict[str, Held]:
    """Return what each client holds of the targets. The last two arguments are `Resolve`'s."""
    federation.wait_for(clients)
    query = Resolve(
        settings=federation.settings,
        targets=targets,
        files=list(files),
        held_out_only=held_out_only,
        digests=recorded_digests(federation.run),
    )
    work = dict.fromkeys(clients, 1)
    outcome = federation.router.map(federation.grid, protocol.RESOLVE, query, work)
    if outcome.failures:
        text = f"Nothing is recorded, as there is no answer from {outcome.explain()}."
        remedy = " Every site that may hold the data must answer; --client says where to look."
        if files:
            remedy = " Any site may hold a copy of the files, so start it, or forget that client."
        raise (
            BadInput(text) if outcome.bad_input else RunFailed(text + remedy * (not held_out_only))
        )
    replies = outcome.by_client
    return {client: replies[client].by_client.get(client, Held()) for client in clients}


def _find(federation: Federation, targets: Targets) -> tuple[list[Target], list[str]]:
    """Return what each client holds of the targets or as a copy of them, and the files' hashes."""
    run, where = federation.run, targets.clients
    if gone := [client for client in where if client not in run.staying]:
        raise BadInput(f"Client {gone[0]} has withdrawn with all its data. Name a member.")
    holdings = search(federation, targets, [c for c in run.staying if c in where or not where])
    earlier = (t for r in run.record.requests for t in (*r.targets, *r.lookalikes))
    held = (n for h in holdings.values() for n in (*h.groups, *h.samples, *h.classes))
    targets.check_held({*map(exact, held), *(name for t in earlier for name in t.spellings)})
    if not (where or targets.everywhere):
        _check_beyond_doubt(targets, holdings)
    files = sorted({f for h in holdings.values() for hashes in h.files.values() for f in hashes})
    for client, other in search(federation, Targets(), run.staying, files).items() if files else ():
        holding = holdings.setdefault(client, Held())
        if copies := [name for name in other.copies if name not in holding.files]:
            log.info(
                "Client %s has %d more files with the same bytes, which go too.",
                client,
                len(copies),
            )
            holding.copies = copies
    return [
        Target(client=client, scope=scope, ids=tuple(sorted(set(ids))))
        for client in run.staying
        for scope, ids in _by_scope(holdings.get(client, Held())).items()
        if ids
    ], files


def _by_scope(held: Held) -> dict[Scope, list[str]]:
    samples = [*chain(*held.samples.values()), *held.missing, *held.copies]
    return {"group": held.groups, "sample": samples, "class": held.classes}


def _check_beyond_doubt(targets: Targets, holdings: Mapping[str, Held]) -> None:
    """Refuse an id that several sites hold, or that one holds in another spelling."""
    sites: dict[str, list[str]] = defaultdict(list)
    is_respelt = set()
    for client, holding in holdings.items():
        for name in (*holding.groups, *holding.samples):
            sites[exact(name)].append(client + " (in another spelling)" * (name != exact(name)))
            is_respelt |= {exact(name)} - {name}
    for name in (*targets.groups, *targets.samples):
        if len(holders := sites[exact(name)]) > 1 or exact(name) in is_respelt:
            raise BadInput(
                f"The id {name} is held by {', '.join(holders)}, so nothing was changed. If it "
                "means the same at every site and in every spelling, add --everywhere. Otherwise "
                "name the site with --client."
            )


def _widened(run: Run, targets: Targets) -> list[Target]:
    """Return a target for the ids that are erased, but not yet at as many sites as is asked now."""
    wide = (
        r for r in run.record.requests if r.everywhere or (r.anywhere and not targets.everywhere)
    )
    covered = {exact(n) for r in wide for t in (*r.targets, *r.lookalikes) for n in t.ids}
    holders = (t.client for r in run.record.requests for t in r.targets if t.client in run.staying)
    client = next(holders, run.staying[0])
    return [
        Target(client=client, scope=scope, ids=tuple(sorted(narrow)))
        for scope, ids in targets.ids.items()
        if not targets.clients and (narrow := set(map(exact, ids)) - covered)
    ]


def _count_parts(federation: Federation, request: Request, reports: bool) -> None:
    """Fill in the sizes of a request's parts, and what each holder has without them."""
    run, clients = federation.run, {client.id: client for client in federation.run.record.clients}
    before = {holder: clients[holder].model_copy() for holder in request.holders}
    for name in request.holders:
        clients[name].digest = ""  # It is about to change.
    others = {} if federation.settings.is_remote else recorded_digests(run)  # They share a reading.
    profiles = describe(federation, [*request.holders, *request.to_forget, *others]).require_all()
    is_reread = any(profiles[name].digest != digest for name, digest in others.items())
    for part in request.parts:
        holder, counts = clients[part.version.client], profiles[part.id].ledger
        if counts is None:
            raise RunFailed(f"Client {holder.id} has lost its ledger. Repeat the request.")
        part.samples, part.examples, part.deleted = counts.samples, counts.trained, counts.missing
        part.tested = counts.tested
        if reports:
            report_change(
                before[holder.id], profiles[holder.id], federation.settings, taken=part.samples
            )
        holder.digest = profiles[holder.id].digest
        is_changed = is_reread or holder.digest != before[holder.id].digest
        part.has_shaped = not part.examples and is_changed
    take_profiles(run, {holder: profiles[holder] for holder in request.holders})
    if request.scopes == {"class"}:
        store_label_counts(run, {part.id: profiles[part.id] for part in request.parts})
