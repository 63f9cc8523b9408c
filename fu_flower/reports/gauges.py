"""Builds a metric's gauge: each model's value and interval against its references' range."""

from collections.abc import Iterable, Sequence
from functools import partial

from matplotlib.axes import Axes

from fu_flower.reports.blocks import Chart, Gauge, GaugeLine, Gauges, NameFormatter
from fu_flower.reports.descriptions import Description, describe_metric
from fu_flower.reports.drawing import marker
from fu_flower.reports.evidence import Evidence
from fu_flower.reports.marks import GREY, model_marks
from fu_flower.reports.text import MISSING, amount, between, counted
from fu_flower.store.audit_metrics import METRICS
from fu_flower.store.audit_schema import Interval, Row

_HEADING_LINES = 1.6
_LEAST_P_SHOWN = 1e-4


def metrics_in(evidence: Evidence) -> dict[str, Description]:
    """Return the audit's metrics in the order of `METRICS`, and then any that are not in it."""
    names = dict.fromkeys(name for row in evidence.audit.rows for name in row.metrics)
    return {name: describe_metric(name) for name in (*METRICS, *names) if name in names}


def retrained_values(evidence: Evidence, row: Row, name: str) -> list[float]:
    """Return the values of the references that `row` is judged against, in rising order."""
    values = (r.metrics.get(name) for r in evidence.audit.rows if r.id in row.references)
    return sorted(value for value in values if value is not None)


def band_text(values: Sequence[float], unit: str) -> str:
    """Return the range of sorted values as text."""
    return between(amount(end, unit) for end in (values[0], values[-1])) if values else MISSING


def gauge_group(evidence: Evidence, group: str, title: str) -> list[Gauges]:
    """Return the gauges of one group of metrics, unless the audit has none of them."""
    gauges = []
    missing: dict[str, list[str]] = {}
    for name, metric in metrics_in(evidence).items():
        if metric.group != group:
            continue
        lacking = [row for row in evidence.subjects if row.metrics.get(name) is None]
        wholly = len(lacking) == len(evidence.subjects)
        if not wholly:
            gauges.append(_gauge(evidence, name, metric))
        for row in lacking[-1:] if wholly else lacking:
            what = metric.title if wholly else f"{metric.title} ({row.id})"
            missing.setdefault(row.reasons.get(name, "It was not measured."), []).append(what)
    height = 0.1 + 0.18 * sum(_HEADING_LINES + len(gauge.lines) for gauge in gauges)
    chart = Chart(f"measures-{group}", title, partial(_draw, gauges), (6.5, height))
    return [Gauges(title, gauges, chart if gauges else None, missing)] if gauges or missing else []


def _gauge(evidence: Evidence, name: str, metric: Description) -> Gauge:
    marks, lines = model_marks(evidence), []
    families: dict[str | None, list[Row]] = {}
    for row in evidence.subjects:
        if row.metrics.get(name) is not None:
            families.setdefault(evidence.family_of(row), []).append(row)
    for rows in families.values():
        values = retrained_values(evidence, rows[0], name)
        band = (values[0], values[-1]) if values else None
        for row in rows:
            value, interval = row.metrics[name], row.intervals.get(name)
            text = amount(value, metric.unit)
            note = band_text(interval, metric.unit) if interval else ""
            lines.append(GaugeLine(row.id, marks[row.id], text, note, value, interval, band))
        if values:
            mean = amount(sum(values) / len(values), metric.unit)
            note = band_text(values, metric.unit)
            note = counted(len(values), "model") if note == mean else note
            mark = marks[rows[0].references[0]]
            lines.append(GaugeLine("retrained", mark, mean, note, band=band, ticks=values))
    span = _span(lines, metric.unit)
    ends = (amount(span[0], metric.unit), amount(span[1], metric.unit))
    if metric.unit == "p-value":
        meaning = f"{metric.meaning} The scale is logarithmic."
        return Gauge(metric.title, meaning, lines, span, ends, logarithmic=True)
    return Gauge(metric.title, metric.meaning, lines, span, ends)


def _span(lines: Iterable[GaugeLine], unit: str) -> Interval:
    """Return a scale that includes zero, and for a rate 100%, so that a small gap looks small.

    That of a p-value is logarithmic, and so stops short of zero.
    """
    values = [x for r in lines for x in (r.value or 0.0, *(r.interval or ()), *r.ticks)]
    if unit == "p-value":
        return min([_LEAST_P_SHOWN, *(value for value in values if value > 0)]), 1.0
    low, high = min(0.0, *values), max(float(unit == "rate"), *values)
    return low, high if high > low else 1.0


def _draw(gauges: Sequence[Gauge], axes: Axes, format_name: NameFormatter) -> None:
    """Draw all gauges on one plane, where each scale runs from 0 to 1."""
    y = 0.0
    for gauge in gauges:
        y += _HEADING_LINES
        axes.text(-1.25, y - 0.1, gauge.title, weight="bold", va="center")
        for x, end, side in zip((0, 1), gauge.ends, ("left", "right"), strict=True):
            axes.text(x, y, end, ha=side, va="center", color=GREY, size="small")
        for line in gauge.lines:
            y += 1
            axes.text(-1.25, y, format_name(line.label), va="center")
            axes.text(-0.52, y, line.text, ha="right", va="center")
            axes.text(-0.48, y, line.note, va="center", color=GREY, size="small")
            _draw_line(axes, gauge, line, y)
    axes.set(xlim=(-1.27, 1.03), ylim=(y + 0.7, _HEADING_LINES - 0.8))
    axes.set_axis_off()
    axes.set_position((0.01, 0.01, 0.98, 0.98))
    axes.figure.set_layout_engine("none")  # type: ignore[union-attr]


def _draw_line(axes: Axes, gauge: Gauge, line: GaugeLine, y: float) -> None:
    axes.plot((0, 1), (y, y), color="#e6e9ee", linewidth=0.8, zorder=0)
    if line.band:
        low, high = map(gauge.place, line.band)
        axes.fill_between((low - 0.004, high + 0.004), y - 0.5, y + 0.5, color="#d3dae3", lw=0)
    if line.interval:
        ends = [gauge.place(end) for end in line.interval]
        axes.plot(ends, (y, y), color=line.mark.colour, linewidth=1.2)
    places = [gauge.place(x) for x in (line.value, *line.ticks) if x is not None]
    axes.plot(places, [y] * len(places), linestyle="", **marker(line.mark))
