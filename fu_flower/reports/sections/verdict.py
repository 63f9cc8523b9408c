"""Builds the sections on each verdict, its reason and its tests, as the audit stored them."""

from typing import Literal

from fu_flower.reports.blocks import (
    Block,
    Cell,
    Gauge,
    GaugeLine,
    ModelTests,
    Note,
    Number,
    Section,
    Table,
    VerdictReason,
    absent,
    metric_cell,
)
from fu_flower.reports.evidence import Evidence
from fu_flower.reports.marks import ORIGINAL_MARK, Mark
from fu_flower.reports.text import (
    CANARY_P,
    MISSING,
    TRACE,
    Description,
    amount,
    band_text,
    between,
    change,
    counted,
    describe_metric,
    describe_statistic,
)
from fu_flower.store.audit_metrics import RETAINED_TEST
from fu_flower.store.audit_schema import ERASED, EquivalenceTest, Row

TestKind = Literal["statistics", "tests"]
"""The field of a row that holds them. The `tests` are of single metrics."""
_DESCRIBE = {"statistics": describe_statistic, "tests": describe_metric}
_BASES = {"measured": ", by measurement", "by-construction": ", by construction", "none": ""}
_MAIN_METRICS = (TRACE, CANARY_P, "forgotten_acc", RETAINED_TEST, "mia_auc", "asr")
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


def reasons(evidence: Evidence) -> Section:
    """Return the section with each judged model's stored reason, and every model's verdict."""
    audit, run, marks = evidence.audit, evidence.run, evidence.marks
    retrainings = counted(sum(row.role == "reference" for row in audit.rows), "retraining")
    terms = "is the client whose data is removed, and the retained clients are the others"
    if audit.subject:
        terms = "stands for the data that is removed, and the retained clients for all that stays"
    lead = Note(
        f"From here on the report is technical. The leaver {terms}. "
        "A reference, or retraining, is a model trained "
        f"without the leaver. This audit has {retrainings}, and the network is a "
        f"{run.network} for {len(run.classes):,} classes. Every verdict and "
        f"outcome is shown as the audit stored it, under rule {audit.rule}."
    )
    blocks: list[Block] = [lead, *(_reason(evidence, r, marks[r.id]) for r in evidence.judged)]
    for control in (row for row in audit.rows if row.role == "control"):
        text = "The control is the original with the classes masked, which erases nothing"
        blocks.append(Note(f"{text}. It must not pass, and is {control.verdict}."))
    rule = Number(audit.rule, str(audit.rule))
    rows: list[list[Cell]] = [
        [r.id, r.role, r.verdict or MISSING, r.basis, r.reason, r.model_hash or "", rule]
        for r in audit.rows
    ]
    columns = ("Model", "Role", "Verdict", "Basis", "Reason", "Hash", "Rule")
    blocks.append(
        Table("verdicts", "Every model's verdict, with the original as a control", columns, rows)
    )
    return Section("reasons", "Reasons for the verdict", blocks)


def deciding_tests(evidence: Evidence) -> Section:
    """Return the section on the tests that the verdicts rest on under the audit's rule."""
    name, title = "tests", "Tests behind the verdict"
    kind: TestKind = "tests" if evidence.has_first_rule else "statistics"
    lead = _METRIC_TESTS_LEAD if evidence.has_first_rule else _STATISTICS_LEAD
    has_canaries = any(row.metrics.get(CANARY_P) is not None for row in evidence.judged)
    canaries = " The canaries' p-value is in the section “Measures”." * has_canaries
    if not (blocks := _test_blocks(evidence, kind)):
        reason = ERASED if evidence.is_purged else "No model was tested against retraining."
        return absent(name, title, reason + canaries)
    lead = f"These tests decide under rule {evidence.audit.rule}. {lead}{canaries}"
    return Section(name, title, [Note(lead), *blocks])


def _reason(evidence: Evidence, row: Row, mark: Mark) -> VerdictReason:
    figures = []
    for name in _MAIN_METRICS if len(evidence.judged) == 1 else ():
        if (value := row.metrics.get(name)) is not None:
            metric, before = describe_metric(name), evidence.subjects[0].metrics.get(name)
            others = {
                "likely": band_text(row.intervals.get(name, ()), metric.unit),
                "retrained": band_text(evidence.retrained_values(row, name), metric.unit),
                "original": amount(before, metric.unit),
            }
            note = "\n".join(f"{who} {text}" for who, text in others.items() if text != MISSING)
            figures.append((metric.title, amount(value, metric.unit), note))
    verdict = (row.verdict or "no verdict") + _BASES[row.basis]
    return VerdictReason(row.id, mark, verdict, row.reason, figures)


def _test_blocks(evidence: Evidence, kind: TestKind) -> list[Block]:
    """Return each judged model's gauges and the table of all tests, if any model has a test."""
    tested = [row for row in evidence.judged if getattr(row, kind)]
    blocks = [_model_tests(row, kind, evidence.marks[row.id]) for row in tested]
    return [*blocks, _table(evidence, kind)] if blocks else []


def _model_tests(row: Row, kind: TestKind, mark: Mark) -> ModelTests:
    """Return a model's gauges. A test of a single metric that shows nothing is only named."""
    gauges, uninformative, is_statistic = [], [], kind == "statistics"
    against = ("beyond", "unsure") if row.verdict == "inconclusive" else ("beyond",)
    for test in sorted(getattr(row, kind), key=lambda test: test.metric == RETAINED_TEST):
        metric, telling = _DESCRIBE[kind](test.metric), test.telling or test.metric == RETAINED_TEST
        if telling or test.outcome in against or is_statistic:
            gauges.append(_gauge(row.id, mark, test, metric, metric.meaning * is_statistic))
        if not telling and (is_statistic or test.outcome not in against):
            uninformative.append(metric.title)
    remark = _BY_CONSTRUCTION if row.basis == "by-construction" else ""
    return ModelTests(row.id, mark, gauges, uninformative, remark)


def _gauge(
    model: str, mark: Mark, test: EquivalenceTest, metric: Description, meaning: str
) -> Gauge:
    unit, before, margin = metric.unit, test.original_difference, test.margin
    values = (-2 * margin, 2 * margin, test.difference, before or 0.0, *test.interval)
    low, high = min(values), max(values)
    zone = (-margin if metric.limited_below else low, margin if metric.limited_above else high)
    interval = between(change(end, unit) for end in test.interval)
    difference = change(test.difference, unit)
    lines = [GaugeLine(model, mark, difference, interval, test.difference, test.interval, zone)]
    if before is not None:
        text = change(before, unit)
        lines.insert(0, GaugeLine("original", ORIGINAL_MARK, text, value=before, band=zone))
    retrained = f"Retrained: {amount(test.retrained, unit)}." if unit != "trace" else ""
    side = ", above only" * (not metric.limited_below) + ", below only" * (not metric.limited_above)
    tolerated = f"Margin: {amount(margin, unit).replace('%', ' points')}{side}."
    about = " ".join(filter(None, (meaning, retrained, tolerated)))
    span, ends = (low, high if high > low else low + 1), (change(low, unit), change(high, unit))
    return Gauge(metric.title, about, lines, span, ends, outcome=test.outcome)


def _table(evidence: Evidence, kind: TestKind) -> Table:
    rows: list[list[Cell]] = []
    for row in evidence.subjects:
        for test in getattr(row, kind):
            metric, telling = _DESCRIBE[kind](test.metric), "yes" if test.telling else "no"
            gaps = (test.difference, *test.interval, test.margin, test.original_difference)
            numbers = [Number(gap, change(gap, metric.unit)) for gap in gaps]
            retrained = metric_cell(test.retrained, metric.unit)
            rows.append([row.id, metric.title, retrained, *numbers, telling, test.outcome])
    figures = ("Retrained", "Difference", "Low", "High", "Margin", "Original's difference")
    return Table(kind, f"All {kind}", ("Model", "Test", *figures, "Telling", "Outcome"), rows)
