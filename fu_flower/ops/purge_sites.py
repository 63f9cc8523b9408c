"""The clients' part in a purge: each erases its own copies, and the receipt notes who has."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from fu_flower.ops.job import Job, Step
from fu_flower.ops.purge import empty_cache, tracked_source
from fu_flower.ops.vacant_classes import note_held_classes, note_vacant_classes
from fu_flower.requests.request import Request
from fu_flower.runtime.environment import IN_MEMORY
from fu_flower.store.client_state import erase_at_client, simulated_state
from fu_flower.store.exports import results_of
from fu_flower.store.receipts import read_receipt, write_receipts
from fu_flower.store.records import now
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput, describe
from fu_flower.utils.progress import log

if TYPE_CHECKING:
    from fu_flower.federation import Federation

Confirmed = dict[str, dict[str, object]]
"""What a receipt says of each client that has erased its copies."""


class EraseAtSites(Step):
    """Asks each site that has not confirmed a purge to erase its copies, and notes who confirms."""

    def reads(self, job: Job, run: Run) -> Collection[str]:
        return ()

    def run(self, federation: "Federation", job: Job) -> None:
        run = federation.run
        if not federation.settings.is_remote:
            note_vacant_classes(federation)
            return _erase_at_simulated_clients(run)
        _confirm(run, partial(_erase_at_sites, federation))
        if os.environ.get(IN_MEMORY):
            purged = (read_receipt(run, request) for request in _purged(run))
            unnoted = [receipt for receipt in purged if not receipt["database_scrubbed"]]
            write_receipts(run, [receipt | {"database_scrubbed": now()} for receipt in unnoted])
        note_vacant_classes(federation)


def erase_without_flower(run: Run) -> bool:
    """Do as `EraseAtSites` for a simulation whose ledger is up to date. Return whether it is."""
    held = None
    with suppress(BadInput, OSError):  # The clients then say what is wrong with their data.
        held = None if run.settings.is_remote else tracked_source(run).held_classes(run.members)
    if held is not None:
        note_held_classes(run, held)
        _erase_at_simulated_clients(run)
    return held is not None


def _erase_at_simulated_clients(run: Run) -> None:
    """Erase the clients' copies, which lie in this machine's cache."""
    # An imported model may have clients that were never there.
    absent = {c.id for c in run.record.clients if not c.examples and c.samples is None}

    def erase(clients: Collection[str], requests: list[Request]) -> Confirmed:
        erased, current = run.record.erased_by(*requests), run.card().hash
        confirmed: Confirmed = {}
        for client in (client for client in clients if client not in absent):
            try:
                state = simulated_state(run.settings.data.source, client)
                count = erase_at_client(state, client, erased, current)
                confirmed[client] = {"confirmed": now(), "erased": count}
            except OSError as error:
                log.warning("Client %s cannot erase its copies: %s", client, describe(error))
        return confirmed

    tracked_source(run).read_ledger()  # That erases the purged samples' entries.
    _confirm(run, erase)
    empty_cache(run, _purged(run))  # The clients may have read their data meanwhile.


def _purged(run: Run) -> list[Request]:
    return [request for request in run.record.requests if request.state == "purged"]


def _confirm(run: Run, erase: Callable[[Collection[str], list[Request]], Confirmed]) -> None:
    """Call `erase` with the clients that have yet to confirm some purges, and note who does."""
    by_sites = defaultdict(list)
    for request in _purged(run):
        sites = read_receipt(run, request)["sites"]
        by_sites[tuple(site for site in sites if not sites[site])].append(request)
    for silent, requests in by_sites.items():
        if silent:
            confirmed = erase(silent, requests)
            receipts = (read_receipt(run, request) for request in requests)
            write_receipts(run, [r | {"sites": r["sites"] | confirmed} for r in receipts])


def _erase_at_sites(
    federation: "Federation", sites: Collection[str], requests: list[Request]
) -> Confirmed:
    """Ask `sites` in one message to erase their copies for all of `requests`."""
    from fu_flower.federation.protocol import ERASE, Erase  # Late, as it brings in torch.

    run, settings = federation.run, federation.settings
    asked = dict.fromkeys(sites, 1)
    federation.wait_for([client for client in asked if client in run.members])
    instruction = Erase(
        settings=settings,
        erased=run.record.erased_by(*requests),
        leavers=[client for request in requests for client in request.leavers],
        current_hash=run.card().hash,
        erasures=results_of(requests),
    )
    outcome = federation.router.map(federation.grid, ERASE, instruction, asked)
    for request in requests:
        replies = (reply for site, reply in outcome.by_client.items() if site in request.leavers)
        if files := {name for reply in replies for name in reply.files}:
            request.files = sorted(files.union(request.files))
            run.save()
    confirmed: Confirmed = {}
    for client, reply in outcome.by_client.items():
        if (signed := reply.confirmation) and not signed.holds_for(instruction.erasures):
            log.warning("The signature on the confirmation of %s does not hold.", client)
            continue
        confirmed[client] = {"confirmed": now(), "erased": reply.erased.get(client, 0)}
        confirmed[client] |= {"signed": signed.model_dump()} if signed else {}
    return confirmed
