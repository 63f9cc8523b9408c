"""Builds the sections on the verdict, and on the tests that led to it."""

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
    VerdictCard,
    absent,
)
from fu_flower.reports.evidence import Evidence
from fu_flower.reports.gauges import band_text, describe_metric, retrained_values
from fu_flower.reports.marks import Mark, model_marks
from fu_flower.reports.text import MISSING, amount, between, change
from fu_flower.store.audit_metrics import RETAINED_TEST
from fu_flower.store.audit_schema import ERASED, EquivalenceTest, Row

_HEADLINES = {
    "forgotten": "Forgotten",
    "not-forgotten": "Not forgotten",
    "damaged": "Damaged",
    "inconclusive": "Inconclusive",
    None: "No verdict",
}
_MEANINGS = {
    "not-forgotten": "A test still sees the leaver. ",
    "damaged": "The retained clients lost more than the margin allows. ",
}
_BASES = {"measured": "by measurement", "by-construction": "by construction", "none": ""}
_MAIN_METRICS = ("forgotten_acc", RETAINED_TEST, "mia_auc", "asr")
_OUTCOMES = {"within": "Within the margin", "beyond": "Beyond the margin", "unsure": "Unsure"}
_NOT_A_PROOF = (
    "This is evidence, not a proof. The audit sets a model against others that were trained "
    "without the leaver, on the tests below. A test that it did not run could still find a trace."
)


def verdict(evidence: Evidence) -> Section:
    """Return the section with each model's verdict, and with what the audit could not do."""
    blocks: list[Block] = [Note(text, "warning") for text in _since_the_audit(evidence)]
    blocks += [_verdict(evidence, row) for row in evidence.judged]
    blocks.append(Note(_NOT_A_PROOF))
    if limits := evidence.audit.limits:
        blocks.append(Note("What the audit could not do", points=limits))
    rows = [
        [r.id, r.role, r.verdict or MISSING, r.basis, r.reason, r.model_hash or ""]
        for r in evidence.audit.rows
    ]
    columns = ("Model", "Role", "Verdict", "Basis", "Reason", "Hash")
    title = "Every model's verdict, with the original as a control"
    return Section("verdict", "Verdict", [*blocks, Table("verdicts", title, columns, rows)])


def tests(evidence: Evidence) -> Section:
    """Return the section that shows each test of each judged model against its margin."""
    name, title = "tests", "Tests behind the verdict"
    tested = [row for row in evidence.judged if row.tests]
    if not tested:
        purged = evidence.request["state"] == "purged"
        return absent(name, title, ERASED if purged else "No model was tested against retraining.")
    lead = Note(
        "Each test takes a model's difference from the mean of its retrainings, in percentage "
        "points for a rate. The line is its 90% interval, and the shaded zone is the margin. To "
        "pass, the whole line must lie in the zone: finding no difference is not enough. A test "
        "is also unsure when there are too few samples or retrainings to trust it."
    )
    marks = model_marks(evidence)
    blocks = [_model_tests(row, marks[row.id], marks[evidence.subjects[0].id]) for row in tested]
    return Section(name, title, [lead, *blocks, _test_table(evidence)])


def _since_the_audit(evidence: Evidence) -> list[str]:
    """Return a warning if the run's model is not the one that was audited."""
    request, latest = evidence.request, evidence.status["requests"][-1]
    if latest["id"] != request["id"]:
        return [f"This audit is of request {request['id']}. Request {latest['id']} came after it."]
    if request["hash_after"] not in (row.model_hash for row in evidence.audit.rows):
        return [
            f"This audit is not of the request's present result, made by {request['method']}. "
            "Repeat `fu audit`."
        ]
    if evidence.status["model_hash"] != request["hash_after"]:
        return ["Training has gone on since the request. The audit is of the model before that."]
    return []


def _verdict(evidence: Evidence, row: Row) -> VerdictCard:
    figures = []
    for name in _MAIN_METRICS if len(evidence.judged) == 1 else ():
        if (value := row.metrics.get(name)) is not None:
            metric, before = describe_metric(name), evidence.subjects[0].metrics.get(name)
            others = {
                "retrained": band_text(retrained_values(evidence, row, name), metric.unit),
                "original": amount(before, metric.unit),
            }
            note = "\n".join(f"{who} {text}" for who, text in others.items() if text != MISSING)
            figures.append((metric.title, amount(value, metric.unit), note))
    reason = _MEANINGS.get(row.verdict or "", "") + row.reason
    headline = _HEADLINES[row.verdict]
    return VerdictCard(row.id, row.verdict or "none", headline, reason, _BASES[row.basis], figures)


def _model_tests(row: Row, mark: Mark, original: Mark) -> ModelTests:
    """Return gauges for the tests that can bear on the verdict, and the names of the others."""
    gauges, uninformative = [], []
    against = ("beyond", "unsure") if row.verdict == "inconclusive" else ("beyond",)
    for test in sorted(row.tests, key=lambda test: test.metric == RETAINED_TEST):
        if test.telling or test.outcome in against or test.metric == RETAINED_TEST:
            gauges.append(OutcomeGauge(_test_gauge(row, test, mark, original), *_outcome(test)))
        else:
            uninformative.append(describe_metric(test.metric).title)
    remark = "Its verdict rests on its ancestry, and not on these tests."
    return ModelTests(
        row.id, mark, gauges, uninformative, remark if row.basis == "by-construction" else ""
    )


def _outcome(test: EquivalenceTest) -> tuple[str, str]:
    """Return a test's outcome and its label. Only a loss counts against retained accuracy."""
    low, high = test.interval
    if test.metric == RETAINED_TEST and low >= -test.margin and high > test.margin:
        return "within", "No loss beyond the margin"
    return test.outcome, _OUTCOMES[test.outcome]


def _test_gauge(row: Row, test: EquivalenceTest, mark: Mark, original: Mark) -> Gauge:
    metric, zone = describe_metric(test.metric), (-test.margin, test.margin)
    interval = between(change(end, metric.unit) for end in test.interval)
    difference = change(test.difference, metric.unit)
    lines = [GaugeLine(row.id, mark, difference, interval, test.difference, test.interval, zone)]
    if (before := test.original_difference) is not None:
        control = GaugeLine(
            "original", original, change(before, metric.unit), "", before, None, zone
        )
        lines.insert(0, control)
    values = (-2 * test.margin, 2 * test.margin, test.difference, before or 0.0)
    low, high = min(*values, *test.interval), max(*values, *test.interval)
    margin = amount(test.margin, metric.unit).replace("%", " points")
    meaning = f"Retrained: {amount(test.retrained, metric.unit)}. Margin: {margin}."
    ends = (change(low, metric.unit), change(high, metric.unit))
    return Gauge(metric.title, meaning, lines, (low, high if high > low else low + 1), ends)


def _test_table(evidence: Evidence) -> Table:
    rows: list[list[Cell]] = []
    for row in evidence.subjects:
        for test in row.tests:
            metric = describe_metric(test.metric)
            low, high = test.interval
            gaps = (test.difference, low, high, test.margin, test.original_difference)
            rows.append(
                [
                    row.id,
                    metric.title,
                    Number(test.retrained, amount(test.retrained, metric.unit)),
                    *(Number(gap, change(gap, metric.unit)) for gap in gaps),
                    "yes" if test.telling else "no",
                    test.outcome,
                ]
            )
    figures = ("Retrained", "Difference", "Low", "High", "Margin", "Original's difference")
    return Table("tests", "All tests", ("Model", "Test", *figures, "Telling", "Outcome"), rows)
