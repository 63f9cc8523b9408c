"""Erasing what derives from a leaver once its request is applied, and leaving a receipt."""

from collections import Counter
from dataclasses import dataclass

from fu_flower.store.derived import DerivedFile
from fu_flower.store.erasure import derived_from, erase
from fu_flower.store.receipts import read_receipt, write_receipt
from fu_flower.store.records import Request, now
from fu_flower.store.run import Run
from fu_flower.store.status import verdict
from fu_flower.utils.errors import BadInput, unknown


@dataclass(frozen=True)
class Purge:
    """What a purge will erase, and what that will make impossible."""

    run: Run
    requests: list[Request]
    traces: list[DerivedFile]
    consequences: list[str]
    unaudited: list[str]


def plan_purge(run: Run, request_id: str | None) -> Purge:
    """Plan the purge of one request, or of every request that is applied."""
    by_id = {request.id: request for request in run.record.requests}
    if request_id is not None and request_id not in by_id and by_id:
        raise unknown("request", request_id, by_id)
    chosen = [r for r in by_id.values() if r.state != "received" and request_id in (None, r.id)]
    if not chosen:
        raise BadInput(
            "Only an applied request can be purged. Carry it out with `fu forget` first."
        )
    traces = derived_from(run, [client for request in chosen for client in request.leavers])
    going, consequences, unaudited = {trace.path for trace in traces}, [], []
    for request in (r for r in by_id.values() if r.state == "applied"):
        needed = {run.model_path(before=request), run.result_path(request)}
        if request in chosen or needed & going:
            consequences.append(
                f"Request {request.id} can no longer be audited, or redone by another method."
            )
            unaudited += [] if verdict(run, request) else [request.id]
    if {"stored updates", "methods' own originals"} & {trace.kind for trace in traces}:
        consequences.append("Methods that need stored updates or their own training cannot run.")
    return Purge(run, chosen, traces, consequences, unaudited)


def carry_out(purge: Purge) -> None:
    """Erase, as the holder of the run's lock. A purge that was interrupted can be repeated."""
    run = purge.run
    found = {request.id: derived_from(run, request.leavers) for request in purge.requests}
    for request in purge.requests:
        request.state = "purged"
    run.save()
    for request in purge.requests:
        erase(run, request.leavers, derived_from(run, request.leavers))
        receipt = read_receipt(run, request)
        receipt["erased"] = Counter(receipt["erased"]) + Counter(t.kind for t in found[request.id])
        write_receipt(run, request, receipt | {"purged": receipt["purged"] or now()})


def note_scrubbed(purge: Purge) -> None:
    """Add to the receipts that the SuperLink's database was scrubbed."""
    for request in purge.requests:
        receipt = read_receipt(purge.run, request)
        write_receipt(purge.run, request, receipt | {"database_scrubbed": now()})
