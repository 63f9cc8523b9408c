"""The receipt of a purge: what was erased, who confirmed it, and what remains."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fu_flower.requests.request import Request
from fu_flower.store.artifacts import Inventory
from fu_flower.store.failed_audits import REMEDY, failed_audits, failure_sentence
from fu_flower.store.folder import RunFolder
from fu_flower.store.layout import FORMAT, RECEIPT_FILE
from fu_flower.store.records import read_json
from fu_flower.store.tracking import trackers_outside
from fu_flower.utils.files import write_json

Receipt = dict[str, Any]
_TOLD = {"ticket", "method", "received", "applied", "hash_before", "hash_after"}


def receipt_path(run: RunFolder, request: Request) -> Path:
    """Return where a request's receipt is kept."""
    return run.path / "requests" / request.id / RECEIPT_FILE


def read_receipt(run: RunFolder, request: Request) -> Receipt:
    """Return the request's receipt, or a blank one.

    If the request was redone since, the result that this replaced is still to be purged everywhere.
    """
    blank: Receipt = {
        "format": FORMAT,
        "request": request.id,
        "clients": request.holders,
        "purged": None,
        "erased": {},
        "sites": dict.fromkeys([*run.staying, *request.holders]),
        "cache_emptied": None,
        "database_scrubbed": None,
    }
    path = receipt_path(run, request)
    receipt = blank | (read_json(path, erased=dict, sites=dict) if path.exists() else {})
    receipt["request"] = request.id
    if receipt.get("hash_after", request.hash_after) != request.hash_after:
        receipt |= blank | {"erased": receipt["erased"]}
    if not receipt["purged"] or not receipt.keys() >= {*_TOLD, "verdict"}:
        receipt |= request.model_dump(include={*_TOLD, "tickets"}) | {
            "verdict": run.verdict(request)
        }
    return receipt


def write_receipts(run: RunFolder, receipts: Iterable[Receipt]) -> None:
    """Save `receipts`, each with an up-to-date list of what remains."""
    by_id = {request.id: request for request in run.record.requests}
    current, remains = run.card().hash, _Remains(run)
    for receipt in receipts:
        request = by_id[receipt["request"]]
        updates = {"current_hash": current, "remains": remains.after(request, receipt)}
        write_json(receipt_path(run, request), receipt | updates)


def unsearched(run: RunFolder) -> list[str]:
    """Return the links and the files of weights in the run, of which a purge cannot tell."""
    paths = Inventory(run.store).foreign()
    return [str(path.relative_to(run.path)).encode(errors="replace").decode() for path in paths]


class _Remains:
    """Words what purges leave. It looks at the run once, for all its requests."""

    def __init__(self, run: RunFolder) -> None:
        self._is_remote = run.settings.is_remote
        self._failed, self._in_ancestry = failed_audits(run), run.in_ancestry()
        self._trackers, self._unsearched = trackers_outside(run), unsearched(run)

    def after(self, request: Request, receipt: Receipt) -> list[str]:
        """Return a sentence for each thing that the purge of `request` has left."""
        return [*self._not_reached(request, receipt), *self._always_left(request)]

    def _not_reached(self, request: Request, receipt: Receipt) -> Iterator[str]:
        whose = "the leaver" if request.leavers else "the erased data"
        if left := receipt.get("unfinished") or receipt.get("pending"):
            yield (
                f"The purge has not finished, so these may be left: {', '.join(left)}. "
                "Repeat `fu purge`."
            )
        if verdict := self._failed.get(request.id):
            yield f"{failure_sentence(request.id, verdict)} {REMEDY}"
        if request.id in self._in_ancestry:
            text = (
                f"The current model, and models trained on from it, descend from one that {whose}"
            )
            recipe = request.settings.get("zerofu.recipe")
            is_kept = request.method == "zerofu" and recipe != "rehearsal"
            kept = " ZeroFU keeps that model's class embeddings and condition module as they were."
            yield f"{text} trained.{kept * is_kept}"
        if not receipt["cache_emptied"]:
            yield "Decoded copies in the cache on this machine. Repeat `fu purge`."
        if silent := [client for client, confirmed in receipt["sites"].items() if not confirmed]:
            yield (
                f"Copies at the sites that have not confirmed: {', '.join(silent)}. "
                "Repeat `fu purge` when they are connected."
            )
        if self._is_remote and not receipt["database_scrubbed"]:
            yield (
                "Messages in the SuperLink's database, if it keeps one. The SuperLink of "
                "`fu deploy` keeps none: repeat `fu purge` while that runs."
            )
        if trackers := self._trackers[request.id]:
            yield (
                f"Figures of the rounds in which {whose} took part, wherever these experiment "
                f"trackers keep them outside the run folder: {', '.join(trackers)}. They are "
                "averages over several clients, and name none. Delete them in the tracker."
            )
        if self._unsearched:
            yield (
                "Links and files of weights in the run folder that fu-flower did not write, and so "
                f"cannot judge: {', '.join(self._unsearched)}. Check them yourself."
            )

    def _always_left(self, request: Request) -> Iterator[str]:
        yield "Models that were exported or copied elsewhere, and backups of the run folder."
        yield "Caches of other users, on other machines, or under another FU_CACHE."
        if request.leavers:
            yield "The leaver's own data, and whatever else is on its own disk."
            yield "The request's record: the leaver's id, number of examples and domain names."
        else:
            yield "The erased data's own files, if its holders have not deleted them."
            yield (
                "The request's record: the holders' ids, the counts of samples, any class names, "
                "and keyed hashes of the ids."
            )
        if not (request.leavers and self._is_remote):
            yield "A keyed hash of each erased sample's id and content, which keeps it excluded."
        yield "Blocks that the file system has freed but not yet overwritten."
