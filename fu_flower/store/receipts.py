"""The receipt of a purge: what was erased, who confirmed it, and what remains."""

from pathlib import Path
from typing import Any

from fu_flower.requests.request import Request
from fu_flower.store.artifacts import Inventory
from fu_flower.store.layout import FORMAT, RECEIPT_FILE
from fu_flower.store.records import read_json
from fu_flower.store.run import Run
from fu_flower.store.tracking import trackers_outside
from fu_flower.utils.files import write_json

Receipt = dict[str, Any]
_TOLD = {"ticket", "method", "received", "applied", "hash_before", "hash_after"}


def receipt_path(run: Run, request: Request) -> Path:
    """Return where a request's receipt is kept."""
    return run.path / "requests" / request.id / RECEIPT_FILE


def read_receipt(run: Run, request: Request) -> Receipt:
    """Return the request's receipt, or a blank one."""
    receipt: Receipt = {
        "format": FORMAT,
        "request": request.id,
        "clients": request.holders,
        "purged": None,
        "erased": {},
        "sites": dict.fromkeys([*run.staying, *request.holders]),
        "database_scrubbed": None,
    }
    if (path := receipt_path(run, request)).exists():
        receipt |= read_json(path, erased=dict, sites=dict)
    if not receipt["purged"] or not receipt.keys() >= {*_TOLD, "verdict"}:
        receipt |= request.model_dump(include=_TOLD) | {"verdict": run.verdict(request)}
    return receipt


def write_receipt(run: Run, request: Request, receipt: Receipt) -> None:
    """Save `receipt`, with an up-to-date list of what remains."""
    current = run.card().hash
    remains = [*_not_reached(run, request, receipt), *_always_left(run, request)]
    write_json(receipt_path(run, request), receipt | {"current_hash": current, "remains": remains})


def unsearched(run: Run) -> list[str]:
    """Return the links and the files of weights in the run, of which a purge cannot tell."""
    paths = Inventory(run.store).foreign()
    return [str(path.relative_to(run.path)).encode(errors="replace").decode() for path in paths]


def _not_reached(run: Run, request: Request, receipt: Receipt) -> list[str]:
    remains, whose = [], "the leaver" if request.leavers else "the erased data"
    if unfinished := receipt.get("unfinished"):
        remains.append(
            f"The purge has not finished, so these may be left: {', '.join(unfinished)}. "
            "Repeat `fu purge`."
        )
    if run.is_in_ancestry(request):
        text = f"The current model, and models trained on from it, descend from one that {whose} "
        is_kept = (
            request.method == "zerofu" and request.settings.get("zerofu.recipe") != "rehearsal"
        )
        kept = " ZeroFU keeps that model's class embeddings and condition module as they were."
        remains.append(f"{text}trained.{kept * is_kept}")
    if silent := [client for client, confirmed in receipt["sites"].items() if not confirmed]:
        remains.append(
            f"Copies at the sites that have not confirmed: {', '.join(silent)}. "
            "Repeat `fu purge` when they are connected."
        )
    if run.settings.is_remote and not receipt["database_scrubbed"]:
        remains.append(
            "Messages in the SuperLink's database. "
            "Stop it, and repeat `fu purge` with --database FILE."
        )
    if trackers := trackers_outside(run, run.record.erased_by(request)):
        remains.append(
            f"Figures of the rounds in which {whose} took part, wherever these experiment "
            f"trackers keep them outside the run folder: {', '.join(trackers)}. They are averages "
            "over several clients, and name none. Delete them in the tracker."
        )
    if paths := unsearched(run):
        remains.append(
            "Links and files of weights in the run folder that fu-flower did not write, and so "
            f"cannot judge: {', '.join(paths)}. Check them yourself."
        )
    return remains


def _always_left(run: Run, request: Request) -> list[str]:
    sentences = [
        "The leaver's own data, and whatever else is on its own disk.",
        "The request's record: the leaver's id, number of examples and domain names.",
    ]
    if not request.leavers:
        sentences = [
            "The erased data's own files, if its holders have not deleted them.",
            "The request's record: the holders' ids, the counts of samples, any class names, and "
            "keyed hashes of the ids.",
        ]
    if not (request.leavers and run.settings.is_remote):
        sentences.append(
            "A keyed hash of each erased sample's id and content, which keeps it excluded."
        )
    return [
        "Models that were exported or copied elsewhere, and backups of the run folder.",
        *sentences,
        "Blocks that the file system has freed but not yet overwritten.",
    ]
