"""The rows of `audit.json`: each model's figures, its tests and its verdict."""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

from fu_flower.audits import verdict
from fu_flower.audits.comparison import Comparison, compare, equivalence_interval
from fu_flower.audits.examiner import Testimony
from fu_flower.audits.lineup import Lineup
from fu_flower.measures.estimate import Estimate


def audit_rows(
    lineup: Lineup, retained: Testimony, gone: Testimony, leavers: Collection[str], margin: float
) -> list[dict[str, Any]]:
    """Judge each model against the references of its architecture. The original is the control."""
    estimates, rows = retained.estimates() | gone.estimates(), []
    for model, entry in enumerate(lineup.entries):
        references, found = lineup.references(model), entry.findings
        tests = comparisons(estimates, model, references, lineup.references(0), margin)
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
                "model_hash": lineup.hashes[model],
                "original": lineup.entries[0].id,
                "references": [lineup.entries[other].id for other in references],
                "metrics": found.metrics,
                "intervals": found.intervals,
                "reasons": found.reasons | {"verdict": judged.reason},
                "domain_changes": found.domain_changes,
                "client_changes": found.client_changes,
                "tests": [asdict(test) for test in tests],
            }
        )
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
