"""The receipt of a purge: what was erased, who confirmed it, and what remains."""

from pathlib import Path
from typing import Any

from fu_flower.store.checkpoints import read_card
from fu_flower.store.records import FORMAT, Request, read_json
from fu_flower.store.run import Run
from fu_flower.store.status import verdict
from fu_flower.store.tracking import trackers_outside
from fu_flower.utils.files import write_json

Receipt = dict[str, Any]


def receipt_path(run: Run, request: Request) -> Path:
    """Return where a request's receipt is kept."""
    return run.path / "requests" / request.id / "receipt.json"


def read_receipt(run: Run, request: Request) -> Receipt:
    """Return the request's receipt, or a blank one."""
    if receipt_path(run, request).exists():
        return read_json(receipt_path(run, request))
    told = {"ticket", "method", "received", "applied", "hash_before", "hash_after"}
    return {
        "format": FORMAT,
        "request": request.id,
        "clients": request.leavers,
        **request.model_dump(include=told),
        "verdict": verdict(run, request),
        "purged": None,
        "erased": {},
        "sites": dict.fromkeys([*run.members, *request.leavers]),
        "database_scrubbed": None,
    }


def write_receipt(run: Run, request: Request, receipt: Receipt) -> None:
    """Save `receipt`, with an up-to-date list of what remains."""
    card = read_card(Path(str(run.model_path())))
    remains = []
    if set(request.leavers) & set(card.ancestry) or run.unverified_leavers(request):
        remains.append(
            "The current model, and models trained on from it, descend from one that the leaver "
            "trained. ZeroFU keeps that model's class embeddings and condition module as they were."
            if request.method == "zerofu" and request.settings.get("zerofu.recipe") != "rehearsal"
            else "The current model, and models trained on from it, descend from one that the "
            "leaver trained."
        )
    if silent := [
        c for c, confirmed in receipt["sites"].items() if not confirmed and c in run.members
    ]:
        remains.append(
            f"Copies at the sites that have not confirmed: {', '.join(silent)}. "
            "Repeat `fu purge` when they are connected."
        )
    if run.settings.is_remote and not receipt["database_scrubbed"]:
        remains.append(
            "Messages in the SuperLink's database. "
            "Stop it, and repeat `fu purge` with --database FILE."
        )
    if trackers := trackers_outside(run, request.leavers):
        remains.append(
            "Figures of the rounds in which the leaver took part, wherever these experiment "
            f"trackers keep them outside the run folder: {', '.join(trackers)}. They are averages "
            "over several clients, and name none. Delete them in the tracker."
        )
    remains += [
        "Models that were exported or copied elsewhere, and backups of the run folder.",
        "The leaver's own data, and whatever else is on its own disk.",
        "The request's record: the leaver's id, number of examples and domain names.",
        "Blocks that the file system has freed but not yet overwritten.",
    ]
    write_json(
        receipt_path(run, request), receipt | {"current_hash": card.hash, "remains": remains}
    )
