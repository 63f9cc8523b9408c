"""The audits that a run's current model has not passed, and the words that say so."""

from fu_flower.requests.request import Request
from fu_flower.store.audit_schema import Verdict
from fu_flower.store.folder import RunFolder
from fu_flower.store.layout import LINEAGE_FILE
from fu_flower.store.records import read_json

_MEANINGS = {
    "not-forgotten": "Do not treat its data as removed from the model.",
    "damaged": "The model serves the remaining clients worse than the audit tolerates.",
    "inconclusive": "Nothing shows that its data is removed from the model.",
}
REMEDY = "Repeat the latest request with `--method retrain`, which works after a purge too."


def failed_audits(run: RunFolder) -> dict[str, Verdict]:
    """Return each verdict but `forgotten` that holds for the current model, by its request's id.

    A verdict lapses once a later request has started afresh, and left its data out of the ancestry.
    """
    failed, in_ancestry, is_replaced = {}, run.in_ancestry(), False
    for request in (request for request in reversed(run.record.requests) if request.folder):
        verdict = run.verdict(request) if request.id in in_ancestry or not is_replaced else None
        if verdict and verdict != "forgotten":
            failed[request.id] = verdict
        is_replaced = is_replaced or _started_afresh(run, request)
    return dict(reversed(failed.items()))


def failure_sentence(request_id: str, verdict: Verdict) -> str:
    """Return that a request did not pass its audit, and what that means."""
    return f"Request {request_id} did not pass its audit ({verdict}). {_MEANINGS[verdict]}"


def _started_afresh(run: RunFolder, request: Request) -> bool:
    path = run.result_path(request).with_name(LINEAGE_FILE)
    if request.hash_after == request.hash_before or not path.exists():
        return False
    return read_json(path).get("given_original") is False
