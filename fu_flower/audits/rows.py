"""Builds the rows of an audit or a comparison: each model's metrics, tests and verdict."""

from collections.abc import Collection, Iterable, Mapping
from statistics import fmean

from fu_flower.audits import verdict
from fu_flower.audits.collector import GroupMetrics
from fu_flower.audits.equivalence import equivalence_interval, equivalence_test
from fu_flower.audits.model_set import ModelSet
from fu_flower.stats.estimate import Estimate
from fu_flower.store.audit_metrics import LEAVER_TESTS, METRICS, RETAINED_TEST
from fu_flower.store.audit_schema import ComparedRow, EquivalenceTest, Row

_DISTANCE = ("retained_acc", "forgotten_acc", "mia_auc", "asr")


def audit_rows(
    model_set: ModelSet,
    retained: GroupMetrics,
    leavers: GroupMetrics,
    leaver_ids: Collection[str],
    margin: float,
) -> list[Row]:
    """Return a row for each model, judged against the references of its architecture.

    The original is judged too, as a control.
    """
    estimates, rows = retained.estimates() | leavers.estimates(), []
    for model, audited in enumerate(model_set.models):
        references, measured = model_set.references(model), audited.measurements
        tests = equivalence_tests(estimates, model, references, model_set.references(0), margin)
        if audited.role != "external" and audited.model.ancestry.isdisjoint(leaver_ids):
            decision = verdict.by_construction(tests)
        elif references:
            classes = audited.model.architecture.classes
            decision = verdict.judge(
                tests, len(references), classes, all_leavers=not leavers.absent
            )
        else:
            decision = verdict.without_references(_least_loss(estimates, model), margin)
        rows.append(
            Row(
                id=audited.id,
                role=audited.role,
                method=audited.method,
                verdict=decision.verdict,
                basis=decision.basis,
                model_hash=model_set.hashes[model],
                original=model_set.models[0].id,
                references=[model_set.models[other].id for other in references],
                metrics=measured.metrics,
                intervals=measured.intervals,
                reasons=measured.reasons | {"verdict": decision.reason},
                domain_changes=measured.domain_changes,
                client_changes=measured.client_changes,
                tests=tests,
            )
        )
    return rows


def failed_row(name: str, method: str, reason: str) -> Row:
    """Return the row of a method that gave no model."""
    return Row(
        id=name,
        role="unlearned",
        method=method,
        verdict=None,
        basis="none",
        metrics=dict.fromkeys(METRICS),
        reasons=dict.fromkeys((*METRICS, "verdict"), reason),
    )


def with_distances(rows: Iterable[Row]) -> list[ComparedRow]:
    """Return the rows, each with its mean absolute gap to its references in four of the rates."""
    compared = []
    for row in rows:
        gaps = [abs(test.difference) for test in row.tests if test.metric in _DISTANCE]
        compared.append(ComparedRow(**dict(row), distance=fmean(gaps) if gaps else None))
    return compared


def equivalence_tests(
    estimates: Mapping[str, Estimate],
    model: int,
    references: list[int],
    controls: list[int],
    margin: float,
) -> list[EquivalenceTest]:
    """Return the test of each tested metric that the model and its references have."""
    made = (
        equivalence_test(metric, estimates[metric], model, references, controls, margin)
        for metric in (RETAINED_TEST, *LEAVER_TESTS)
        if metric in estimates
    )
    return [test for test in made if test]


def _least_loss(estimates: Mapping[str, Estimate], model: int) -> float | None:
    """Return the lower bound of the retained accuracy that the model lost since the original."""
    if (accuracy := estimates.get(RETAINED_TEST)) is None:
        return None
    return equivalence_interval(*accuracy.difference(0, [model]), accuracy.samples)[0]
