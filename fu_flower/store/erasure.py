"""Lists all that a run folder holds of a client, and erases it."""

from collections.abc import Collection
from typing import Any, assert_never

from fu_flower.store.audit_metrics import LEAVER, METRICS
from fu_flower.store.audit_schema import AUDIT_FILE, ERASED, Audit, Redaction, Row
from fu_flower.store.checkpoints import read_card
from fu_flower.store.derived import DerivedFile, find_derived, remove
from fu_flower.store.evaluations import EVALUATIONS
from fu_flower.store.folder import RunFolder
from fu_flower.store.metrics import read_all, without_clients, write_all
from fu_flower.store.records import BEST_ROUND, OPTIMISER_STATE, REPORT_FILES

_VERDICT_ERASED = "Its figures were erased by `fu purge`."
_REPORTED = ("comparisons", EVALUATIONS, "metrics of rounds")
"""The kinds of file, beside the run's audit, whose figures a report may show."""


def derived_from(run: RunFolder, clients: Collection[str]) -> list[DerivedFile]:
    """Return the files that derive from `clients`, except the current model, which stays."""
    current, wanted = run.model_path(), set(clients)
    found = find_derived(run.path, wanted, read_card(current).hash if current else None)
    if wanted & run.label_counts().keys():
        found.append(DerivedFile("label counts", run.path / "labels.json", partly=True))
    if any(wanted & set(line["clients"]) for line in read_all(run.path / "metrics.jsonl")):
        found.append(DerivedFile("metrics of rounds", run.path / "metrics.jsonl", partly=True))
    for path in sorted(run.path.rglob(AUDIT_FILE)):
        if wanted & set(Audit.read(path).derives_from):
            found.append(DerivedFile("figures in audits", path, partly=True))
    if any(file.path == run.path / AUDIT_FILE or file.kind in _REPORTED for file in found):
        reports = (run.path / name for name in REPORT_FILES)
        found += [DerivedFile("reports", path) for path in reports if path.exists()]
    if any(client.digest for client in run.record.clients if client.id in wanted):
        found.append(DerivedFile("hash of its data", run.path / "run.json", partly=True))
        found += [DerivedFile("logs", path) for path in sorted(run.path.glob("logs/*.log"))]
    return found


def erase(run: RunFolder, clients: Collection[str], files: list[DerivedFile]) -> None:
    """Delete `files`, or the clients' part of them.

    After an interruption, `derived_from` finds the rest.
    """
    for file in files:
        if not file.partly:
            remove(file.path)
            folder = file.path.parent
            if folder.name in (OPTIMISER_STATE, BEST_ROUND) and not any(folder.iterdir()):
                folder.rmdir()
    partly = {file.path for file in files if file.partly}
    if run.path / "labels.json" in partly:
        run.save_label_counts({c: n for c, n in run.label_counts().items() if c not in clients})
    if (metrics := run.path / "metrics.jsonl") in partly:
        write_all(metrics, without_clients(read_all(metrics), clients))
    leavers = [client for client in run.record.clients if client.id in clients]
    domains = {domain for client in leavers for domain in client.domains}
    for path in partly:
        if path.name == AUDIT_FILE:
            redact(Audit.read(path), clients, domains).write(path)
    for client in leavers:
        client.digest = ""
    run.save()


def redact(audit: Audit, clients: Collection[str], domains: Collection[str]) -> Audit:
    """Return `audit` without the metrics of `clients`, who hold `domains`.

    Each field of a row is treated as the schema declares. The verdicts stay, as the evidence.
    """
    if set(audit.leavers) & set(clients):
        rows = [_without_leaver(row) for row in audit.rows]
    else:
        rows = [_without_retained(row, clients, domains) for row in audit.rows]
    derives_from = [client for client in audit.derives_from if client not in clients]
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


def _without_retained(row: Row, clients: Collection[str], domains: Collection[str]) -> Row:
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
