"""Builds the sections on the equivalence tests. Each outcome is shown as the audit stored it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from fu_flower.reports.blocks import (
    Block,
    Cell,
    Gauge,
    GaugeLine,
    ModelTests,
    Note,
    Number,
    OutcomeGauge,
    Section,
    Table,
    absent,
)
from fu_flower.reports.descriptions import (
    CANARY_P,
    Description,
    describe_metric,
    describe_statistic,
)
from fu_flower.reports.evidence import Evidence
from fu_flower.reports.marks import ORIGINAL_MARK, Mark, model_marks
from fu_flower.reports.text import amount, between, change
from fu_flower.store.audit_metrics import RETAINED_TEST
from fu_flower.store.audit_schema import ERASED, EquivalenceTest, Row


@dataclass(frozen=True)
class _TestKind:
    """One of a row's two lists of tests, with the name and title of its table."""

    name: str
    title: str
    of: Callable[[Row], Sequence[EquivalenceTest]]
    describe: Callable[[str], Description]


_STATISTICS = _TestKind(
    "statistics", "All statistics", attrgetter("statistics"), describe_statistic
)
_METRIC_TESTS = _TestKind("tests", "All tests", attrgetter("tests"), describe_metric)
_OUTCOMES = {"within": "Within the margin", "beyond": "Beyond the margin", "unsure": "Unsure"}
_STATISTICS_LEAD = (
    "Retained accuracy is a difference from retraining, in percentage points. The other tests are "
    "on the scale of the trace, where retraining is 0 and the original is 1, with a 95% interval. "
    "The shaded zone is the margin."
)
_METRIC_TESTS_LEAD = (
    "Each test takes a model's difference from the mean of its retrainings, in percentage points "
    "for a rate. The line is its 90% interval, and the shaded zone is the margin."
)
_BY_CONSTRUCTION = "That it has forgotten follows from its ancestry, and not from these tests."


def deciding_tests(evidence: Evidence) -> Section:
    """Return the section on the tests that the verdicts rest on under the audit's rule."""
    name, title = "tests", "Tests behind the verdict"
    kind, lead = _STATISTICS, _STATISTICS_LEAD
    if evidence.has_first_rule:
        kind, lead = _METRIC_TESTS, _METRIC_TESTS_LEAD
    has_canaries = any(row.metrics.get(CANARY_P) is not None for row in evidence.judged)
    canaries = " The canaries' p-value is in the section “Measures”." * has_canaries
    if not (blocks := _blocks(evidence, kind, decisive=True)):
        reason = ERASED if evidence.is_purged else "No model was tested against retraining."
        return absent(name, title, reason + canaries)
    lead = f"These tests decide under rule {evidence.audit.rule}. {lead}{canaries}"
    return Section(name, title, [Note(lead), *blocks])


def diagnostics(evidence: Evidence) -> Section | None:
    """Return the section on the tests of single metrics, unless they decided or there are none."""
    if evidence.has_first_rule or not (blocks := _blocks(evidence, _METRIC_TESTS, decisive=False)):
        return None
    lead = (
        f"These tests have no part in the verdict, and may disagree with it. {_METRIC_TESTS_LEAD}"
    )
    return Section("diagnostics", "Diagnostic tests", [Note(lead), *blocks])


def _blocks(evidence: Evidence, kind: _TestKind, decisive: bool) -> list[Block]:
    """Return each judged model's gauges and the table of all tests, if any model has a test."""
    marks = model_marks(evidence)
    tested = [row for row in evidence.judged if kind.of(row)]
    blocks = [_model_tests(row, kind, marks[row.id], decisive) for row in tested]
    return [*blocks, _table(evidence, kind)] if blocks else []


def _model_tests(row: Row, kind: _TestKind, mark: Mark, decisive: bool) -> ModelTests:
    """Return a model's gauges. A test of a single metric that shows nothing is only named."""
    gauges, uninformative = [], []
    against = ("beyond", "unsure") if row.verdict == "inconclusive" else ("beyond",)
    for test in sorted(kind.of(row), key=lambda test: test.metric == RETAINED_TEST):
        described, telling = (
            kind.describe(test.metric),
            test.telling or test.metric == RETAINED_TEST,
        )
        if telling or test.outcome in against or kind is _STATISTICS:
            meaning = described.meaning if kind is _STATISTICS else ""
            gauge = _gauge(row.id, mark, test, described, meaning)
            gauges.append(OutcomeGauge(gauge, test.outcome, _OUTCOMES[test.outcome]))
        if not telling and (kind is _STATISTICS or test.outcome not in against):
            uninformative.append(described.title)
    remark = _BY_CONSTRUCTION if decisive and row.basis == "by-construction" else ""
    return ModelTests(row.id, mark, gauges, uninformative, remark, decisive)


def _gauge(
    model: str, mark: Mark, test: EquivalenceTest, described: Description, meaning: str
) -> Gauge:
    unit, before = described.unit, test.original_difference
    values = (-2 * test.margin, 2 * test.margin, test.difference, before or 0.0, *test.interval)
    low, high = min(values), max(values)
    zone = (
        -test.margin if described.limited_below else low,
        test.margin if described.limited_above else high,
    )
    interval = between(change(end, unit) for end in test.interval)
    difference = change(test.difference, unit)
    lines = [GaugeLine(model, mark, difference, interval, test.difference, test.interval, zone)]
    if before is not None:
        lines.insert(
            0, GaugeLine("original", ORIGINAL_MARK, change(before, unit), "", before, None, zone)
        )
    retrained = f"Retrained: {amount(test.retrained, unit)}." if unit != "trace" else ""
    side = ", above only" * (not described.limited_below) + ", below only" * (
        not described.limited_above
    )
    margin = f"Margin: {amount(test.margin, unit).replace('%', ' points')}{side}."
    about = " ".join(filter(None, (meaning, retrained, margin)))
    ends = (change(low, unit), change(high, unit))
    return Gauge(described.title, about, lines, (low, high if high > low else low + 1), ends)


def _table(evidence: Evidence, kind: _TestKind) -> Table:
    rows: list[list[Cell]] = []
    for row in evidence.subjects:
        for test in kind.of(row):
            described = kind.describe(test.metric)
            gaps = (test.difference, *test.interval, test.margin, test.original_difference)
            rows.append(
                [
                    row.id,
                    described.title,
                    Number(test.retrained, amount(test.retrained, described.unit)),
                    *(Number(gap, change(gap, described.unit)) for gap in gaps),
                    "yes" if test.telling else "no",
                    test.outcome,
                ]
            )
    figures = ("Retrained", "Difference", "Low", "High", "Margin", "Original's difference")
    return Table(kind.name, kind.title, ("Model", "Test", *figures, "Telling", "Outcome"), rows)
