"""Which erasures an exported model follows, and a run's record of its exports."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from fu_flower.requests.request import Request
from fu_flower.store.failed_audits import failed_audits
from fu_flower.store.folder import RunFolder
from fu_flower.store.layout import EXPORTS_FILE, ID_KEY_FILE
from fu_flower.store.records import JsonFile, now, read_json
from fu_flower.utils.files import file_lock
from fu_flower.utils.hashing import fingerprint

_EXACT = "exact"


def erasure_id(request: str, received: str, hash_before: str | None) -> str:
    """Return the name by which an export and a certificate know an applied request."""
    return fingerprint(request, received, hash_before)


def results_of(requests: list[Request]) -> dict[str, str]:
    """Return the hash of each applied request's result, by its `erasure_id`."""
    return {
        erasure_id(r.id, r.received, r.hash_before): r.hash_after for r in requests if r.hash_after
    }


def run_id(run: RunFolder) -> str:
    """Return a name that a run keeps for good, and that tells nothing of it. It may be empty."""
    path = run.path / ID_KEY_FILE
    return fingerprint("run", read_json(path, key_id=str)["key_id"]) if path.exists() else ""


class ExportFacts(BaseModel):
    """What is signed of an export. It names no client, group, sample or class.

    Attributes:
        run: The `run_id`.
        erasures: For each erasure that the model follows: `exact` if the model owes nothing to the
            data, and else the hash of the result from which it descends.
        failed: The erasures whose audit it has not passed.
        files: The SHA-256 of each file.
    """

    exported: str
    run: str
    model_hash: str
    erasures: dict[str, str]
    failed: list[str]
    files: dict[str, str] = {}

    @classmethod
    def of(cls, run: RunFolder, model_hash: str) -> Self:
        """Return the facts of the run's current model, without any files."""
        requests, in_ancestry, failed = run.record.requests, run.in_ancestry(), failed_audits(run)
        exact = results_of([request for request in requests if request.id not in in_ancestry])
        return cls(
            exported=now(),
            run=run_id(run),
            model_hash=model_hash,
            erasures=results_of(requests) | dict.fromkeys(exact, _EXACT),
            failed=list(results_of([request for request in requests if request.id in failed])),
        )

    def follows(self, results: dict[str, str]) -> bool:
        """Return whether the model is, or comes after, each of the results of `results_of`."""
        return all(
            result == self.model_hash or self.erasures.get(name) in (_EXACT, result)
            for name, result in results.items()
        )


class Exports(JsonFile):
    """The content of `exports.json`: the latest export to each folder, oldest first."""

    exports: dict[str, ExportFacts] = {}

    @classmethod
    def of(cls, run: RunFolder) -> Self:
        """Return a run's record, which is empty if it has none."""
        return cls.read(path) if (path := run.path / EXPORTS_FILE).exists() else cls()


def record_export(run: RunFolder, folder: Path, facts: ExportFacts) -> None:
    """Note that `folder` now holds the export with these facts."""
    name = str(folder.resolve()).encode(errors="backslashreplace").decode()
    with file_lock(run.path / EXPORTS_FILE):
        others = {path: known for path, known in Exports.of(run).exports.items() if path != name}
        Exports(exports=others | {name: facts}).write(run.path / EXPORTS_FILE)


def listed_exports(run: RunFolder) -> list[dict[str, object]]:
    """Return each export, and whether it is `stale`: from before a request changed the model."""
    results = results_of([request for request in run.record.requests if request.outdates_models])
    return [
        {"folder": folder, "exported": facts.exported, "model_hash": facts.model_hash}
        | {"stale": not facts.follows(results)}
        for folder, facts in Exports.of(run).exports.items()
    ]
