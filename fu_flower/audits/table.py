"""The rows of `audit.json`: each model's figures, its tests and its verdict."""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from statistics import fmean
from typing import Any

from fu_flower.audits import verdict
from fu_flower.audits.collector import GroupMetrics
from fu_flower.audits.comparison import Comparison, compare, equivalence_interval
from fu_flower.audits.metrics import MEASURES
from fu_flower.audits.model_set import ModelSet
from fu_flower.stats.estimate import Estimate

_DISTANCE = ("retained_acc", "forgotten_acc", "mia_auc", "asr")


def audit_rows(
    model_set: ModelSet,
    retained: GroupMetrics,
    gone: GroupMetrics,
    leavers: Collection[str],
    margin: float,
) -> list[dict[str, Any]]:
    """Judge each model against the references of its architecture. The original is the control."""
    estimates, rows = retained.estimates() | gone.estimates(), []
    for model, entry in enumerate(model_set.entries):
        references, found = model_set.references(model), entry.findings
        tests = comparisons(estimates, model, references, model_set.references(0), margin)
        if entry.role != "external" and entry.model.ancestry.isdisjoint(leavers):
            judged = verdict.by_construction(tests)
        elif references:
            classes = entry.model.architecture.classes
            judged = verdict.judge(tests, len(references), classes, all_leavers=not gone.absent)
        else:
            judged = verdict.without_references(_sure_loss(estimates, model), margin)
        rows.append(
            {
                "id": entry.id,
                "role": entry.role,
                "method": entry.method,
                "verdict": judged.verdict,
                "basis": judged.basis,
                "model_hash": model_set.hashes[model],
                "original": model_set.entries[0].id,
                "references": [model_set.entries[other].id for other in references],
                "metrics": found.metrics,
                "intervals": found.intervals,
                "reasons": found.reasons | {"verdict": judged.reason},
                "domain_changes": found.domain_changes,
                "client_changes": found.client_changes,
                "tests": [asdict(test) for test in tests],
            }
        )
    return rows


def failed_row(name: str, method: str, reason: str) -> dict[str, Any]:
    """Return the row of a method that gave no model."""
    return {
        "id": name,
        "role": "unlearned",
        "method": method,
        "verdict": None,
        "basis": "none",
        "model_hash": None,
        "original": None,
        "references": [],
        "metrics": dict.fromkeys(MEASURES),
        "intervals": {},
        "reasons": dict.fromkeys((*MEASURES, "verdict"), reason),
        "domain_changes": {},
        "client_changes": {},
        "tests": [],
    }


def with_distances(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add `distance`: a row's mean absolute gap to its references in four of the rates."""
    for row in rows:
        gaps = [abs(test["difference"]) for test in row["tests"] if test["metric"] in _DISTANCE]
        row["distance"] = fmean(gaps) if gaps else None
    return rows


def comparisons(
    estimates: Mapping[str, Estimate],
    model: int,
    references: list[int],
    controls: list[int],
    margin: float,
) -> list[Comparison]:
    """Make every test for which there are figures."""
    made = (
        compare(metric, estimates[metric], model, references, controls, margin)
        for metric in (verdict.RETAINED_TEST, *verdict.LEAVER_TESTS)
        if metric in estimates
    )
    return [test for test in made if test]


def _sure_loss(estimates: Mapping[str, Estimate], model: int) -> float | None:
    if (accuracy := estimates.get(verdict.RETAINED_TEST)) is None:
        return None
    return equivalence_interval(*accuracy.difference(0, [model]), accuracy.samples)[0]
