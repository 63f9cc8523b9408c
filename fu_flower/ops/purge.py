"""`fu purge`: erasing what derives from an applied request's data, and leaving a receipt."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fu_flower.ops.job import exclusions_of
from fu_flower.requests.request import Request
from fu_flower.store.artifacts import Artifact
from fu_flower.store.audit_schema import Verdict
from fu_flower.store.checkpoints import Checkpoints, is_intact
from fu_flower.store.erasure import count_derived, derived_from, erase
from fu_flower.store.failed_audits import REMEDY, failed_audits, failure_sentence
from fu_flower.store.keys import SealedKey
from fu_flower.store.receipts import read_receipt, write_receipts
from fu_flower.store.records import now
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput, RunFailed, describe
from fu_flower.utils.files import cache_folder
from fu_flower.utils.progress import log

if TYPE_CHECKING:
    from fu_flower.data.tracked import TrackedSource


@dataclass(frozen=True)
class Purge:
    """What a purge will erase, and what that will make impossible.

    `failed` holds the verdict of each of its requests whose audit the current model did not pass.
    """

    run: Run
    requests: list[Request]
    traces: list[Artifact]
    consequences: list[str]
    unaudited: list[str]
    failed: dict[str, Verdict]

    def unfinished(self) -> list[str]:
        """Return the ids of those of its requests for which there is anything left to do."""
        derived = count_derived(self.run)

        def is_done(request: Request) -> bool:
            receipt = read_receipt(self.run, request)
            steps = [receipt["purged"], receipt["cache_emptied"], *receipt["sites"].values()]
            return request.state == "purged" and all(steps) and not derived[request.id]

        return [request.id for request in self.requests if not is_done(request)]

    @property
    def question(self) -> str:
        """What to ask the user before it is carried out."""
        if not self.failed:
            return "Erase this for good?"
        verdicts = ", ".join(dict.fromkeys(self.failed.values()))
        return f"The model did not pass its audit ({verdicts}). Erase this for good all the same?"


def to_purge(run: Run, name: str | None) -> list[Request]:
    """Return the request with this number or ticket, or else every one that is applied."""
    named = [run.request(name)] if name is not None and run.record.requests else run.record.requests
    if not (applied := [request for request in named if request.state != "received"]):
        raise BadInput(
            "Only an applied request can be purged. Carry it out with `fu forget` first."
        )
    return applied


def plan_purge(run: Run, chosen: list[Request]) -> Purge:
    """Plan the purge of some applied requests."""
    _check_current_model(run)
    traces, ids = derived_from(run, *chosen), {request.id for request in chosen}
    going, consequences, unaudited = {trace.path for trace in traces}, [], []
    for request in (r for r in run.record.requests if r.state == "applied"):
        if request.id in ids or going & {run.model_path(before=request), run.result_path(request)}:
            consequences.append(
                f"Request {request.id} can no longer be audited, or redone except by retrain."
            )
            unaudited += [] if run.verdict(request) else [request.id]
    if {"stored updates", "methods' own originals"} & {trace.kind for trace in traces}:
        consequences.append("Methods that need stored updates or their own training cannot run.")
    consequences.append(
        f"The decoded data and features in {cache_folder()} are deleted, as any of them may hold a "
        "copy. Other runs then compute theirs again."
    )
    failed = {name: verdict for name, verdict in failed_audits(run).items() if name in ids}
    return Purge(run, chosen, traces, consequences + _failures(failed), unaudited, failed)


def _failures(failed: dict[str, Verdict]) -> list[str]:
    sentences = [failure_sentence(name, verdict) for name, verdict in failed.items()]
    return sentences + [f"A purge does not change the model. {REMEDY}"] * bool(failed)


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

    Each receipt first counts its files as `pending`, and as erased once they are gone. So it is
    true at every moment, and a purge that is repeated after an interruption counts them all.

    Raises:
        RunFailed: A file could not be erased. The receipt names it.
    """
    run, receipts = purge.run, [read_receipt(purge.run, request) for request in purge.requests]
    if purge.failed:
        log.warning("%s", " ".join(_failures(purge.failed)))
    derived = count_derived(run)
    for receipt in receipts:
        receipt["pending"] = derived[receipt["request"]] | Counter(receipt.get("pending"))
        receipt.pop("unfinished", None)
    write_receipts(run, receipts)
    failures = erase(run, purge.requests, derived_from(run, *purge.requests)) | empty_cache(
        run, purge.requests
    )
    left = count_derived(run) if failures else {}
    for request, receipt in zip(purge.requests, receipts, strict=True):
        gone = receipt.pop("pending") - left.get(request.id, Counter())
        receipt["erased"] = Counter(receipt["erased"]) + gone
        if failures:
            receipt["unfinished"] = [_name(run, path) for path in failures]
        else:
            receipt |= {step: receipt[step] or now() for step in ("purged", "cache_emptied")}
            request.state = "purged"
    write_receipts(run, receipts)
    if failures:
        path, cause = next(iter(failures.items()))
        raise RunFailed(f"Cannot erase {path}: {cause}. Mend that, and repeat `fu purge`.")
    run.save()


def empty_cache(run: Run, requests: list[Request]) -> dict[Path, str]:
    """Delete what this user's cache may hold of the run's data. Return why that failed, if so."""
    from fu_flower.data.cache import clean_kept, erase_cached_copies  # Late, for torch.

    record, key = run.record, SealedKey.of(run.path)
    if key and key.opened() and not run.settings.is_remote:
        with suppress(BadInput, OSError):  # That would only have saved time.
            tracked_source(run).keep_remaining()
    try:
        spared = clean_kept(key.key_id, record.erased_by(*requests)) if key else ()
        erase_cached_copies(record.settings["data.source"], spared)
    except OSError as error:
        return {cache_folder(): describe(error)}
    return {}


def tracked_source(run: Run) -> "TrackedSource":
    """Return the simulated clients' data under the run's requests, even if its key is lost."""
    from fu_flower.data.tracked import TrackedSource  # Late, as it brings in NumPy.

    exclusions = exclusions_of(run, SealedKey.of(run.path))
    return TrackedSource(run.settings, run.record.input_spec, exclusions)


def _name(run: Run, path: Path) -> str:
    shown = path.relative_to(run.path) if path.is_relative_to(run.path) else path
    return str(shown).encode(errors="backslashreplace").decode()
