"""The content of `audit.json`: one row for each model."""

from dataclasses import dataclass
from typing import Any, Literal

from fu_flower.audits.domains import note_inconsistency
from fu_flower.audits.findings import Findings
from fu_flower.audits.verdict import BY_CONSTRUCTION, judge
from fu_flower.store.records import FORMAT, Request


@dataclass(frozen=True)
class Entry:
    """A model's part in an audit, and what was measured of it."""

    id: str
    role: Literal["original", "reference", "unlearned"]
    method: str | None
    findings: Findings


def audit_table(
    request: Request, original: Entry, references: list[Entry], unlearned: Entry, margin: float
) -> dict[str, Any]:
    """Judge each model against the references of its architecture. The original is the control."""

    def row(entry: Entry) -> dict[str, Any]:
        found = entry.findings
        alike = (other for other in references if other.findings.architecture == found.architecture)
        others = [other for other in alike if other is not entry]
        changes = note_inconsistency(found, original.findings)
        verdict = BY_CONSTRUCTION
        if found.ancestry & set(request.leavers):
            figures = [other.findings.metrics for other in others]
            verdict = judge(found.metrics, original.findings.metrics, figures, margin)
        return {
            "id": entry.id,
            "role": entry.role,
            "method": entry.method,
            "verdict": verdict.verdict,
            "basis": verdict.basis,
            "model_hash": found.model_hash,
            "original": original.id,
            "references": [other.id for other in others],
            "metrics": found.metrics,
            "domain_changes": changes,
            "intervals": found.intervals,
            "reasons": found.reasons | {"verdict": verdict.reason},
        }

    rows = [row(entry) for entry in (original, *references, unlearned)]
    return {
        "format": FORMAT,
        "request": request.id,
        "leavers": request.leavers,
        "margin": margin,
        "rows": rows,
    }
