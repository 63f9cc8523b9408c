"""`fu purge`: erasing what derives from an applied request's data, and leaving a receipt."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fu_flower.ops.job import Job, Step
from fu_flower.requests.request import Request
from fu_flower.store.artifacts import Artifact, Inventory
from fu_flower.store.checkpoints import Checkpoints, is_intact
from fu_flower.store.erasure import derived_from, erase
from fu_flower.store.receipts import read_receipt, write_receipt
from fu_flower.store.records import now
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput, RunFailed, unknown

if TYPE_CHECKING:
    from fu_flower.federation import Federation


@dataclass(frozen=True)
class Purge:
    """What a purge will erase, and what that will make impossible."""

    run: Run
    requests: list[Request]
    traces: list[Artifact]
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
    _check_current_model(run)
    inventory = Inventory(run.store)
    traces = list(dict.fromkeys(f for r in chosen for f in derived_from(run, r, inventory)))
    going, consequences, unaudited = {trace.path for trace in traces}, [], []
    for request in (r for r in by_id.values() if r.state == "applied"):
        needed = {run.model_path(before=request), run.result_path(request)}
        if request in chosen or needed & going:
            consequences.append(
                f"Request {request.id} can no longer be audited, or redone by another method."
            )
            unaudited += [] if run.verdict(request) else [request.id]
    if {"stored updates", "methods' own originals"} & {trace.kind for trace in traces}:
        consequences.append("Methods that need stored updates or their own training cannot run.")
    return Purge(run, chosen, traces, consequences, unaudited)


def _check_current_model(run: Run) -> None:
    """Refuse to delete the earlier models unless the one that stays is intact."""
    trained_on = Checkpoints(run.training_folder()).all()
    path = trained_on[-1] if trained_on else run.model_path()
    if not (path and is_intact(path)):
        remedy = "repeat `fu train`" if trained_on else "delete it and repeat the `fu forget`"
        raise BadInput(
            f"The current model, {path}, is missing or damaged, so nothing was erased. Restore it "
            f"from a backup, or {remedy}."
        )


def carry_out(purge: Purge) -> None:
    """Erase, as the holder of the run's lock.

    Each receipt first lists its files as `unfinished`, and counts them once they are gone. So it is
    true at every moment, and a purge that is repeated after an interruption counts them all.

    Raises:
        RunFailed: A file could not be erased. The receipt names it.
    """
    run = purge.run
    for request in purge.requests:
        receipt, files = read_receipt(run, request), derived_from(run, request)
        kinds = {_name(run, file): file.kind for file in files}
        write_receipt(run, request, receipt | {"unfinished": kinds | receipt.get("unfinished", {})})
    for request in purge.requests:
        files = derived_from(run, request)
        failures = erase(run, request, files)
        receipt = read_receipt(run, request)
        left = {_name(run, file): file.kind for file in files if file.path in failures}
        gone = Counter(k for name, k in receipt.pop("unfinished").items() if name not in left)
        receipt["erased"] = Counter(receipt["erased"]) + gone
        if failures:
            write_receipt(run, request, receipt | {"unfinished": left})
            path, cause = next(iter(failures.items()))
            raise RunFailed(f"Cannot erase {path}: {cause}. Mend that, and repeat `fu purge`.")
        write_receipt(run, request, receipt | {"purged": receipt["purged"] or now()})
        request.state = "purged"
        run.save()


def _name(run: Run, file: Artifact) -> str:
    return str(file.path.relative_to(run.path)).encode(errors="backslashreplace").decode()


def note_scrubbed(purge: Purge) -> None:
    """Add to the receipts that the SuperLink's database was scrubbed."""
    for request in purge.requests:
        receipt = read_receipt(purge.run, request)
        write_receipt(purge.run, request, receipt | {"database_scrubbed": now()})


class EraseAtSites(Step):
    """Asks each site that has not confirmed a purge to erase its copies, and notes who confirms."""

    def reads(self, job: Job, run: Run) -> Collection[str]:
        return ()

    def run(self, federation: "Federation", job: Job) -> None:
        from fu_flower.federation.protocol import ERASE, Erase  # Late, as it brings in torch.

        run, settings = federation.run, federation.settings
        # An imported model may have clients that were never there.
        absent = {c.id for c in run.record.clients if not c.examples and c.samples is None}
        for request in (request for request in run.record.requests if request.state == "purged"):
            receipt = read_receipt(run, request)
            silent = [client for client, confirmed in receipt["sites"].items() if not confirmed]
            asked = {client: 1 for client in silent if settings.is_remote or client not in absent}
            federation.wait_for([client for client in asked if client in run.members])
            instruction = Erase(
                settings=settings,
                erased=run.record.erased_by(request),
                leavers=request.leavers,
                current_hash=run.card().hash,
                other_sources=run.record.other_sources,
            )
            outcome = federation.router.map(federation.grid, ERASE, instruction, asked)
            for client, reply in outcome.by_client.items():
                receipt["sites"][client] = {
                    "confirmed": now(),
                    "erased": reply.erased.get(client, 0),
                }
            write_receipt(run, request, receipt)
