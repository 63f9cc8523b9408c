"""Dropping the figures from before a request that, beside later ones, would show its subject."""

from contextlib import suppress

from fu_flower.requests.versions import DataVersion
from fu_flower.store.artifacts import Origin, remove
from fu_flower.store.audit_schema import Audit, Row
from fu_flower.store.evaluations import EVALUATIONS
from fu_flower.store.folder import RunFolder
from fu_flower.store.layout import AUDIT_FILE, ORIGIN_FILE, REPORT_FILES
from fu_flower.store.statistics import MOMENTS, SCALES
from fu_flower.utils.errors import BadInput

_BY_CLASS = ("majority_rate", "retained_balanced_acc")
"""The audit's metrics that rest on how many test samples each class has."""
_DROPPED = "Erased, as a later request took test samples."


def drop_superseded(run: RunFolder) -> None:
    """Delete the statistics and the figures by class of all data that a request has divided."""
    record = run.record
    parts = [part.version for request in record.requests for part in request.parts]
    earlier = {DataVersion(part.client, tag) for part in parts for tag in ("", part.tag)}
    if not (superseded := earlier - {client.version for client in record.clients}):
        return
    for folder in (run.store.path(name, v) for name in (MOMENTS, SCALES) for v in superseded):
        run.store.erase(folder)
    if superseded & (counts := run.stored_label_counts()).keys():
        run.save_label_counts({v: row for v, row in counts.items() if v not in superseded})
    _drop_evaluations(run, superseded)
    _strip_earlier_audits(run)


def _drop_evaluations(run: RunFolder, superseded: set[DataVersion]) -> None:
    for folder in sorted(run.path.glob(f"{EVALUATIONS}/*/")):
        with suppress(BadInput):  # Without its origin, it may be of any data.
            if superseded.isdisjoint(Origin.read(folder / ORIGIN_FILE).derives_from):
                continue
        for name in REPORT_FILES:
            remove(run.path / name)
        run.store.erase(folder)


def _strip_earlier_audits(run: RunFolder) -> None:
    """Take the figures by class out of the audits of all requests before the latest."""
    latest = run.record.requests[-1]
    if not latest.parts:
        return
    for request in run.record.requests[:-1]:
        for folder in sorted(run.path.glob(f"requests/{request.id}/*/details")):
            run.store.erase(folder)
    if not any(part.tested for part in latest.parts):
        return
    for path in [*run.path.glob(AUDIT_FILE), *run.path.glob(f"requests/*/*/{AUDIT_FILE}")]:
        audit = Audit.read(path)
        rows = list(map(_without_classes, audit.rows))
        if audit.request != latest.id and rows != audit.rows:
            audit.model_copy(update={"rows": rows}).write(path)


def _without_classes(row: Row) -> Row:
    measured = [name for name in _BY_CLASS if row.metrics.get(name) is not None]
    update = {
        "metrics": row.metrics | dict.fromkeys(measured),
        "reasons": row.reasons | dict.fromkeys(measured, _DROPPED),
        "intervals": {name: v for name, v in row.intervals.items() if name not in measured},
        "tests": [test for test in row.tests if test.metric not in measured],
    }
    return row.model_copy(update=update)
