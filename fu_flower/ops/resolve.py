"""Resolving a command's targets to a request, by asking the sites which of them hold that data."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain

from fu_flower.federation import Federation, Outcome, protocol
from fu_flower.federation.protocol import Held, Resolve, Resolved, Search
from fu_flower.ops.sites import (
    describe,
    recorded_digests,
    report_change,
    store_label_counts,
    take_profile,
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
    request = new_request(federation, held, [targets], files)
    request.asked, request.everywhere = targets.key, targets.everywhere
    return with_parts(federation, request, reports=not targets.missing)


def new_request(
    federation: Federation, held: list[Target], asked: Sequence[Targets], files: list[str]
) -> Request:
    """Return the run's next request, which takes what the sites have found of what was `asked`."""
    partial = [targets for targets in asked if targets.is_partial]
    earlier = [request.tag for request in federation.run.record.requests if request.tag]
    is_anywhere = bool(partial) and not any(targets.clients for targets in partial)
    tag = fingerprint(earlier, [target.model_dump() for target in held], is_anywhere)[:_TAG_LENGTH]
    holders = dict.fromkeys(target.client for target in held if target.ids)
    lookalikes: dict[tuple[str, Scope], list[str]] = defaultdict(list)
    for targets in partial:
        for client in targets.clients or [ANY_CLIENT]:
            lookalikes[client, "group"] += targets.groups
            lookalikes[client, "sample"] += targets.samples
    return Request(
        id=_next_id(federation.run),
        received=now(),
        method=federation.settings.forget.method,
        targets=held,
        tag=tag if holders else "",
        parts=[Part(version=DataVersion(holder, tag, is_part=True)) for holder in holders],
        anywhere=is_anywhere,
        lookalikes=[
            Target(client=c, scope=s, ids=tuple(n)) for (c, s), n in lookalikes.items() if n
        ],
        files=files,
    )


def with_parts(federation: Federation, request: Request, reports: bool, stores: bool = True) -> Run:
    """Return the run with `request`, whose parts the holders have counted.

    Unless it `stores`, no label counts are kept. `reports` is as in `refresh`.

    Raises:
        BadInput: Nothing would be left to train on.
    """
    divided = federation.run.with_request(request)
    if request.parts:
        _count_parts(federation.in_state(divided), request, reports, stores)
    for client in (client for client in divided.record.clients if client.id in request.leavers):
        client.state = "withdrawn"
    if (
        not divided.members
        or len(set(divided.record.classes) - {*divided.record.erased_classes}) < 2
    ):
        raise BadInput("That would leave nothing to train on. Name less, or delete the run folder.")
    return divided


def _next_id(run: Run) -> str:
    return str(len(run.record.requests) + 1)


def ask(
    federation: Federation, searches: list[Search], clients: list[str], held_out_only: bool = False
) -> Outcome[Resolved]:
    """Return the clients' replies to the searches, which are known by their positions.

    A site is sent only those that are meant for it.
    """

    def instruction(asked: list[str]) -> Resolve:
        own = {str(n): s for n, s in enumerate(searches) if any(map(s.is_for, asked))}
        return Resolve(
            settings=federation.settings,
            searches=own,
            held_out_only=held_out_only,
            digests=recorded_digests(federation.run),
        )

    federation.wait_for(clients)
    work = dict.fromkeys(clients, 1)
    return federation.router.map(federation.grid, protocol.RESOLVE, instruction, work)


def search(
    federation: Federation,
    targets: Targets,
    clients: list[str],
    files: Sequence[str] = (),
    held_out_only: bool = False,
) -> dict[str, Held]:
    """Return what each client holds of the targets and the files, or raise if any cannot say."""
    outcome = ask(federation, [Search(targets=targets, files=list(files))], clients, held_out_only)
    found = {c: r.by_client.get(c, {}).get("0", Held()) for c, r in outcome.by_client.items()}
    doubts = {client: held.doubt for client, held in found.items() if held.doubt}
    outcome.failures |= doubts
    if outcome.failures:
        text = f"Nothing is recorded, as there is no answer from {outcome.explain()}."
        remedy = " Every site that may hold the data must answer; --client says where to look."
        if files:
            remedy = " Any site may hold a copy of the files, so start it, or forget that client."
        raise (
            BadInput(text)
            if outcome.bad_input or doubts
            else RunFailed(text + remedy * (not held_out_only))
        )
    return {client: found[client] for client in clients}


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
        for name, holders in doubtful_ids(targets, holdings).items():
            raise BadInput(
                f"The id {name} is held by {', '.join(holders)}, so nothing was changed. If it "
                "means the same at every site and in every spelling, add --everywhere. Otherwise "
                "name the site with --client."
            )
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
        for scope, ids in by_scope(holdings.get(client, Held())).items()
        if ids
    ], files


def by_scope(held: Held) -> dict[Scope, list[str]]:
    """Return the ids by which a request takes what a client has found."""
    samples = [*chain(*held.samples.values()), *held.missing, *held.copies]
    return {"group": held.groups, "sample": samples, "class": held.classes}


def doubtful_ids(targets: Targets, holdings: Mapping[str, Held]) -> dict[str, list[str]]:
    """Return the sites of each id that several hold or held, or one holds in another spelling."""
    sites: dict[str, dict[str, str]] = defaultdict(dict)
    is_respelt = set()
    for client, holding in holdings.items():
        for name in (*holding.groups, *holding.samples):
            sites[exact(name)][client] = " (in another spelling)" * (name != exact(name))
            is_respelt |= {exact(name)} - {name}
    for client, holding in holdings.items():
        for name in holding.erased.keys() & sites.keys():
            sites[name].setdefault(client, " (erased there)")
    return {
        name: [client + how for client, how in sites[exact(name)].items()]
        for name in (*targets.groups, *targets.samples)
        if len(sites[exact(name)]) > 1 or exact(name) in is_respelt
    }


def _widened(run: Run, targets: Targets) -> list[Target]:
    """Return a target for the ids that are erased, but not yet at as many sites as is asked now."""
    wide = (
        r for r in run.record.requests if r.everywhere or (r.anywhere and not targets.everywhere)
    )
    covered = {exact(n) for r in wide for t in (*r.targets, *r.lookalikes) for n in t.ids}
    covered |= {exact(n) for r in run.record.requests for t in r.shared for n in t.ids}
    holders = (t.client for r in run.record.requests for t in r.targets if t.client in run.staying)
    client = next(holders, run.staying[0])
    return [
        Target(client=client, scope=scope, ids=tuple(sorted(narrow)))
        for scope, ids in targets.ids.items()
        if not targets.clients and (narrow := set(map(exact, ids)) - covered)
    ]


def _count_parts(federation: Federation, request: Request, reports: bool, stores: bool) -> None:
    """Fill in the sizes of a request's parts, and what each holder has without them."""
    run, clients = federation.run, {client.id: client for client in federation.run.record.clients}
    holders = [part.version.client for part in request.parts]
    before = {holder: clients[holder].model_copy() for holder in holders}
    for name in holders:
        clients[name].digest = ""  # It is about to change.
    others = {} if federation.settings.is_remote else recorded_digests(run)  # They share a reading.
    profiles = describe(
        federation, [*holders, *(part.id for part in request.parts), *others]
    ).require_all()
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
        take_profile(holder, profiles[holder.id])
    if stores:
        take_profiles(run, {holder: profiles[holder] for holder in holders})
    if stores and request.scopes - {"all"} == {"class"}:
        store_label_counts(run, {part.id: profiles[part.id] for part in request.parts})
