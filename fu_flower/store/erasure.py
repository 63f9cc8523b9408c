"""Lists all that a run folder holds of a request's data, and erases it."""

from collections.abc import Collection, Container
from contextlib import suppress
from pathlib import Path
from typing import Any, assert_never

from fu_flower.requests.request import Request
from fu_flower.requests.versions import ErasedData
from fu_flower.store.artifacts import Artifact, Inventory
from fu_flower.store.audit_metrics import LEAVER, METRICS
from fu_flower.store.audit_schema import ERASED, Audit, Redaction, Row
from fu_flower.store.evaluations import EVALUATIONS
from fu_flower.store.folder import RunFolder
from fu_flower.store.layout import (
    AUDIT_FILE,
    BEST_ROUND,
    CONTACTS_FILE,
    LABELS_FILE,
    METRICS_FILE,
    OPTIMISER_STATE,
    REPORT_FILES,
    RUN_FILE,
)
from fu_flower.store.metrics import has_damaged_line, read_all, without_erased, write_all

_VERDICT_ERASED = "Its figures were erased by `fu purge`."
_REPORTED = ("comparisons", EVALUATIONS, "metrics of rounds")
"""The kinds of file, beside the run's audit, whose figures a report may show."""


def derived_from(
    run: RunFolder, request: Request, inventory: Inventory | None = None
) -> list[Artifact]:
    """Return the files that derive from a request's data, except the current model, which stays.

    They come in the order in which to erase them. Whatever shows that a report or a log is
    affected comes after it, so that a purge which is interrupted finds the rest.
    """
    erased, inventory = run.record.erased_by(request), inventory or Inventory(run.store)
    derived = inventory.derived(erased, run.card().hash if run.model_path() else None)
    if erased.among(run.stored_label_counts()):
        derived.append(Artifact("label counts", run.path / LABELS_FILE, partly=True))
    metrics = run.path / METRICS_FILE
    if has_damaged_line(metrics) or any(erased.among(x["clients"]) for x in read_all(metrics)):
        derived.append(Artifact("metrics of rounds", metrics, partly=True))
    for path in sorted([*run.path.glob(AUDIT_FILE), *run.path.glob(f"requests/*/*/{AUDIT_FILE}")]):
        if erased.among(Audit.read(path).derives_from):
            derived.append(Artifact("figures in audits", path, partly=True))
    if any(file.path == run.path / AUDIT_FILE or file.kind in _REPORTED for file in derived):
        reports = (run.path / name for name in REPORT_FILES)
        derived[:0] = [Artifact("reports", path) for path in reports if path.exists()]
    if request.state != "purged":
        logs = [*run.path.glob("logs/*.log"), *run.path.glob(CONTACTS_FILE)]
        derived += [Artifact("logs", path) for path in sorted(logs)]
    if any(client.digest for client in run.record.clients if client.id in request.leavers):
        derived.append(Artifact("hash of its data", run.path / RUN_FILE, partly=True))
    return derived


def erase(run: RunFolder, request: Request, files: list[Artifact]) -> dict[Path, str]:
    """Delete `files`, or the request's part of them. Return why any could not be erased."""
    failures = {}
    for file in files:
        try:
            if file.partly:
                _erase_part(run, request, file.path)
            else:
                run.store.erase(file.path)
        except OSError as error:
            failures[file.path] = str(error.strerror)
        if file.path.parent.name in (OPTIMISER_STATE, BEST_ROUND):
            with suppress(OSError):  # It is not empty yet.
                file.path.parent.rmdir()
    return failures


def _erase_part(run: RunFolder, request: Request, path: Path) -> None:
    erased = run.record.erased_by(request)
    leavers = [client for client in run.record.clients if client.id in request.leavers]
    if path.name == LABELS_FILE:
        counts = run.stored_label_counts().items()
        run.save_label_counts({version: row for version, row in counts if version not in erased})
    elif path.name == METRICS_FILE:
        write_all(path, without_erased(read_all(path), erased))
    elif path.name == AUDIT_FILE:
        domains = {domain for client in leavers for domain in client.domains}
        redact(Audit.read(path), erased, domains).write(path)
    else:
        for client in leavers:
            client.digest = ""
        run.save()


def redact(audit: Audit, erased: ErasedData, domains: Collection[str]) -> Audit:
    """Return `audit` without the metrics of the `erased` data, whose holders have `domains`.

    Each field of a row is treated as the schema declares. The verdicts stay, as the evidence.
    """
    rows = list(audit.rows)
    if any(version in audit.leavers for version in erased.among(audit.derives_from)):
        rows, domains = [_without_leaver(row) for row in rows], ()
    rows = [_without_retained(row, erased.clients, domains) for row in rows]
    derives_from = [version for version in audit.derives_from if version not in erased]
    return audit.model_copy(update={"rows": rows, "derives_from": derives_from})


def _without_leaver(row: Row) -> Row:
    """Return a row without what was measured on the data of the audit's own leaver."""
    update: dict[str, Any] = {}
    for name, rule in row.redactions().items():
        value = getattr(row, name)
        match rule:
            case Redaction.RESET:
                update[name] = type(row).model_fields[name].get_default(call_default_factory=True)
            case Redaction.NULL_LEAVER_METRICS:
                update[name] = value | dict.fromkeys(filter(_describes_leaver, value))
            case Redaction.DROP_LEAVER_METRICS:
                update[name] = {k: v for k, v in value.items() if not _describes_leaver(k)}
            case Redaction.EXPLAIN:
                measured = (metric for metric, v in row.metrics.items() if v is not None)
                update[name] = value | dict.fromkeys(filter(_describes_leaver, measured), ERASED)
                if row.basis == "measured":
                    update[name]["verdict"] = _VERDICT_ERASED
            case Redaction.KEEP | Redaction.DROP_CLIENTS | Redaction.DROP_DOMAINS:
                pass
            case _:
                assert_never(rule)
    return row.model_copy(update=update)


def _without_retained(row: Row, clients: Container[str], domains: Collection[str]) -> Row:
    """Return a row without the values of clients that were retained in its audit and left later."""
    dropped = {Redaction.DROP_CLIENTS: clients, Redaction.DROP_DOMAINS: domains}
    update = {
        name: {key: value for key, value in getattr(row, name).items() if key not in dropped[rule]}
        for name, rule in row.redactions().items()
        if rule in dropped
    }
    return row.model_copy(update=update)


def _describes_leaver(metric: str) -> bool:
    """Return whether a metric is the leaver's. One that this release does not know may be."""
    return metric not in METRICS or METRICS[metric].describes == LEAVER
