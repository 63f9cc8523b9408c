"""Builds the picture that places each judged model between retraining and the original."""

from math import isclose

from fu_flower.reports.blocks import Gauge, GaugeLine, Note, TracePicture
from fu_flower.reports.descriptions import TRACE
from fu_flower.reports.evidence import Evidence
from fu_flower.reports.gauges import band_text, retrained_values
from fu_flower.reports.marks import ORIGINAL_MARK, REFERENCE_MARK, Mark, model_marks
from fu_flower.reports.text import amount
from fu_flower.store.audit_metrics import RETAINED_TEST, STATISTICS
from fu_flower.store.audit_schema import EquivalenceTest, Row

SPAN = (-1.0, 1.5)
"""The scale is the same in every report, so that 0 and 1 stay apart however far out a value is."""
_TITLE = "How much of the data's influence is left (the trace)"
_ABSENT = "There is no figure for how much of the data's influence is left (the trace)."


def trace_picture(evidence: Evidence) -> TracePicture | Note:
    """Return the picture of the models that have a trace, or a note on why none has."""
    rows = [row for row in evidence.judged if row.metrics.get(TRACE) is not None]
    if not rows:
        return Note(f"{_ABSENT} {_why_absent(evidence)}", "no-picture")
    marks = model_marks(evidence)
    lines = [_line(evidence, row, marks[row.id]) for row in rows]
    caption = _caption(rows, lines)
    if len(rows) < len(evidence.judged):
        caption += " A model that is not drawn has no trace; the section “Measures” says why."
    gauge = Gauge(_TITLE, caption, lines, SPAN, ("", ""))
    return TracePicture(gauge, ORIGINAL_MARK, REFERENCE_MARK)


def _line(evidence: Evidence, row: Row, mark: Mark) -> GaugeLine:
    value, interval = row.metrics[TRACE] or 0.0, row.intervals.get(TRACE)
    notes = [f"likely {band_text(interval, 'trace')}"] if interval else []
    notes += ["off the scale"] * (not SPAN[0] <= value <= SPAN[1])
    statistic = _statistic_shown(row)
    zone = (-statistic.margin, statistic.margin) if statistic else None
    ticks = [x for x in retrained_values(evidence, row, TRACE) if SPAN[0] <= x <= SPAN[1]]
    label = "This model" if len(evidence.judged) == 1 else row.id
    return GaugeLine(
        label, mark, amount(value, "trace"), ", ".join(notes), value, interval, zone, ticks
    )


def _statistic_shown(row: Row) -> EquivalenceTest | None:
    """Return the statistic whose value is the row's trace."""
    tests = (test for test in row.statistics if test.metric != RETAINED_TEST)
    return next((t for t in tests if isclose(t.difference, row.metrics[TRACE] or 0.0)), None)


def _caption(rows: list[Row], lines: list[GaugeLine]) -> str:
    """Return a sentence for each thing that is drawn, and for what a reader could misread."""
    shown = _statistic_shown(rows[0]) if len(rows) == 1 else None
    other = STATISTICS.get(shown.metric) if shown else None
    sentences = {
        "The green zone is the difference that the audit tolerates.": any(x.band for x in lines),
        "The bar is the likely range (95%).": any(line.interval for line in lines),
        "The audit gives no range for this figure.": not any(line.interval for line in lines),
        "Grey ticks are models trained without the data.": any(line.ticks for line in lines),
        "Far below 0 is no better: doing unusually badly on the data reveals it too.": any(
            (line.value or 0) < (line.band[0] if line.band else 0) for line in lines
        ),
        f"The figure is from the test “{other and other.title}”.": other and not other.is_primary,
        "The picture does not show the damage.": any(row.verdict == "damaged" for row in rows),
        "The verdict does not rest on this picture.": all(
            row.basis == "by-construction" for row in rows
        ),
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def _why_absent(evidence: Evidence) -> str:
    if evidence.has_first_rule:
        why = "This audit was judged under the earlier rule (rule 1), which measured none."
        if evidence.is_purged:
            return f"{why} Its verdict is shown as given. After the purge it cannot be repeated."
        is_latest = evidence.run.record.requests[-1].id == evidence.audit.request
        remedy = " Repeating `fu audit` gives a trace, and a verdict under the present rule."
        return f"{why} Its verdict is shown as given.{remedy * is_latest}"
    if evidence.is_purged:
        return "The purge erased all figures that were measured on the data. The verdict was kept."
    if not any(row.references for row in evidence.judged):
        return "That needs models trained without the data to compare with, and there were none."
    reasons = dict.fromkeys(
        row.reasons.get(TRACE, "It was not measured.") for row in evidence.judged
    )
    return f"The audit's note says: {' '.join(reasons)}"
