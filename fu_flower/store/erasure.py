"""Lists all that a run folder holds of a request's data, and erases it."""

from collections import Counter, defaultdict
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
from fu_flower.store.reach import Reach, Tally, union
from fu_flower.store.records import Client

_VERDICT_ERASED = "Its figures were erased by `fu purge`."
_REPORTED = ("comparisons", EVALUATIONS, "metrics of rounds")
"""The kinds of file, beside the run's audit, whose figures a report may show."""


def derived_from(run: RunFolder, *requests: Request) -> list[Artifact]:
    """Return the files that derive from the requests' data, except the current model, which stays.

    They come in the order in which to erase them. Whatever shows that a report or a log is
    affected comes after it, so that a purge which is interrupted finds the rest.
    """
    return list(_reached(run, Reach(run.record, together=requests)))


def count_derived(run: RunFolder) -> dict[str, Counter[str]]:
    """Return how many files of each kind derive from each request's data, by the request's id."""
    reach, tallies = Reach(run.record), defaultdict[str, Tally](Tally)
    for file, requests in _reached(run, reach).items() if run.record.requests else ():
        tallies[file.kind].add(requests)
    return {
        request.id: +Counter({kind: t.count(reach.bits([request])) for kind, t in tallies.items()})
        for request in run.record.requests
    }


def _reached(run: RunFolder, reach: Reach) -> dict[Artifact, int]:
    """Return the derived files in order, each with the set of the requests that erase it."""
    requests, keep_hash = run.record.requests, run.card().hash if run.model_path() else None
    files = Inventory(run.store).reached(reach.of, everyone := reach.bits(requests), keep_hash)
    labels, metrics = run.path / LABELS_FILE, run.path / METRICS_FILE
    files[Artifact("label counts", labels, partly=True)] = reach.of(run.stored_label_counts())
    in_rounds = reach.of(version for line in read_all(metrics) for version in line["clients"])
    in_rounds |= everyone if has_damaged_line(metrics) else 0
    files[Artifact("metrics of rounds", metrics, partly=True)] = in_rounds
    for path in sorted([*run.path.glob(AUDIT_FILE), *run.path.glob(f"requests/*/*/{AUDIT_FILE}")]):
        in_audit = reach.of(Audit.read(path).derives_from)
        files[Artifact("figures in audits", path, partly=True)] = in_audit
    audit = run.path / AUDIT_FILE
    shown = union(files[file] for file in files if file.path == audit or file.kind in _REPORTED)
    reports = (run.path / name for name in REPORT_FILES)
    files = {Artifact("reports", path): shown for path in reports if path.exists()} | files
    unpurged = reach.bits(request for request in requests if request.state != "purged")
    for path in sorted([*run.path.glob("logs/*.log"), *run.path.glob(CONTACTS_FILE)]):
        files[Artifact("logs", path)] = unpurged
    hashed = {client.id for client in run.record.clients if client.digest}
    with_hash = reach.bits(request for request in requests if hashed.intersection(request.leavers))
    files[Artifact("hash of its data", run.path / RUN_FILE, partly=True)] = with_hash
    return {file: erasing for file, erasing in files.items() if erasing}


def erase(run: RunFolder, requests: list[Request], files: list[Artifact]) -> dict[Path, str]:
    """Delete `files`, or the requests' part of them. Return why any could not be erased."""
    erased, named = run.record.erased_by(*requests), {c for r in requests for c in r.leavers}
    leavers = [client for client in run.record.clients if client.id in named]
    failures = {}
    for file in files:
        try:
            if file.partly:
                _erase_part(run, erased, leavers, file.path)
            else:
                run.store.erase(file.path)
        except OSError as error:
            failures[file.path] = str(error.strerror)
        if file.path.parent.name in (OPTIMISER_STATE, BEST_ROUND):
            with suppress(OSError):  # It is not empty yet.
                file.path.parent.rmdir()
    return failures


def _erase_part(run: RunFolder, erased: ErasedData, leavers: list[Client], path: Path) -> None:
    if path.name == LABELS_FILE:
        counts = run.stored_label_counts().items()
        run.save_label_counts({version: row for version, row in counts if version not in erased})
    elif path.name == METRICS_FILE:
        write_all(path, without_erased(read_all(path), erased))
    elif path.name == AUDIT_FILE:
        audit = Audit.read(path)
        retained = (client for client in leavers if client.id not in audit.leavers)
        redact(audit, erased, {name for client in retained for name in client.domains}).write(path)
    else:
        for client in leavers:
            client.digest = ""
        run.save()


def redact(audit: Audit, erased: ErasedData, domains: Collection[str]) -> Audit:
    """Return `audit` without the metrics of the `erased` data, and of the retained `domains`.

    Each field of a row is treated as the schema declares. The verdicts stay, as the evidence.
    """
    rows, described = list(audit.rows), erased.among(audit.derives_from)
    if any(version in audit.leavers for version in described):
        rows = [_without_leaver(row) for row in rows]
    clients = {version.client for version in described}
    rows = [_without_retained(row, clients, domains) for row in rows]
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
