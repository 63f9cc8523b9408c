"""Builds the sections on the metrics, the generated images and the cost.

A metric's gauge sets each model's value and interval against its references' range.
"""

import io
from collections.abc import Iterable, Sequence
from functools import partial

from matplotlib.axes import Axes
from PIL import Image

from fu_flower.reports.blocks import (
    Block,
    Cell,
    Chart,
    Gauge,
    GaugeLine,
    Gauges,
    NameFormatter,
    Note,
    Picture,
    Section,
    Table,
    metric_cell,
)
from fu_flower.reports.drawing import marker
from fu_flower.reports.evidence import Evidence
from fu_flower.reports.marks import GREY
from fu_flower.reports.text import Description, amount, band_text, counted
from fu_flower.store.audit_schema import Interval, Row

_HEADING_LINES = 1.6
_LEAST_P_SHOWN = 1e-4
_GROUPS = {
    "trace": "What remains of the leaver",
    "leaver": "On the leaver's data",
    "membership": "Membership attacks",
    "retained": "On the retained clients' data",
    "weights": "Weights",
}
_MARKS = (
    "A mark is a model's value, and the line through it is its 95% interval (for weight distance, "
    "its range over the retrainings). "
)
_SIMILARITY = (
    "Each pair is of one class. A copy would have an MSE of 0, a high PSNR (in dB) and an SSIM of "
    "1. Pairs of real images are the control."
)
_STAGES = {
    "training": "Training the original",
    "retraining": "The audit's retrainings",
    "measuring": "The audit's measurements",
}


def metrics(evidence: Evidence) -> Section:
    """Return the section that sets each metric against its range over the references."""
    lead = _MARKS + (
        "The shaded band runs from the lowest to the highest of its retrainings. Read a "
        "model against that band, and not against zero or chance."
        if evidence.families
        else "There is no retrained band, since this audit has no retraining."
    )
    if len(evidence.families) > 1:
        lead += " Some models have retrainings of their own, which are listed below them."
    groups = [g for group, title in _GROUPS.items() for g in _gauge_group(evidence, group, title)]
    blocks: list[Block] = [Note(lead), *groups, _summary(evidence), _all_values(evidence)]
    return Section("measures", "Measures", blocks)


def images(evidence: Evidence) -> Section | None:
    """Return the section on the images that the method generated, or None if it made none."""
    picture, similarity = _contact_sheet(evidence.contact_sheet), _similarity(evidence)
    if not (picture or similarity.rows):
        return None
    blocks: list[Block] = [Note(evidence.missing_reason("contact_sheet"), "absent")]
    if picture:
        lead = Note("The server generated these. No client's own image is in this report.")
        blocks = [lead, picture]
    if similarity.rows:
        blocks += [similarity, Note(_SIMILARITY)]
    return Section("images", "Generated images", blocks)


def cost(evidence: Evidence) -> Section:
    """Return the section on what each model took to make, and what the audit took."""
    rows: list[list[Cell]] = [
        [_STAGES.get(stage, stage), metric_cell(seconds, "seconds")]
        for stage, seconds in evidence.audit.seconds.items()
    ]
    table = Table("cost", "Time by stage", ("Stage", "Time"), rows, "open")
    return Section("cost", "Cost", [*_gauge_group(evidence, "cost", "Making each model"), table])


def _gauge_group(evidence: Evidence, group: str, title: str) -> list[Gauges]:
    """Return the gauges of one group of metrics, unless the audit has none of them."""
    gauges = [
        _gauge(evidence, name, metric)
        for name, metric in evidence.metrics.items()
        if metric.group == group
        and any(row.metrics.get(name) is not None for row in evidence.subjects)
    ]
    height = 0.1 + 0.18 * sum(_HEADING_LINES + len(gauge.lines) for gauge in gauges)
    chart = Chart(f"measures-{group}", title, partial(_draw_gauges, gauges), (6.5, height))
    return [Gauges(title, gauges, chart)] if gauges else []


def _gauge(evidence: Evidence, name: str, metric: Description) -> Gauge:
    marks, lines = evidence.marks, []
    families: dict[str | None, list[Row]] = {}
    for row in evidence.subjects:
        if row.metrics.get(name) is not None:
            families.setdefault(evidence.family_of(row), []).append(row)
    for rows in families.values():
        values = evidence.retrained_values(rows[0], name)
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


def _draw_gauges(gauges: Sequence[Gauge], axes: Axes, format_name: NameFormatter) -> None:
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


def _summary(evidence: Evidence) -> Table:
    """Return the table for a paper: a column for each model, and one for each retrained band."""
    users = {evidence.family_of(row): row for row in evidence.subjects}
    bands = {family: row for family, row in users.items() if family}
    rows: list[list[Cell]] = []
    for name, metric in evidence.metrics.items():
        values = [row.metrics.get(name) for row in evidence.subjects]
        if any(value is not None for value in values):
            ranges = (evidence.retrained_values(row, name) for row in bands.values())
            numbers = (metric_cell(value, metric.unit) for value in values)
            rows.append([metric.title, *numbers, *(band_text(r, metric.unit) for r in ranges)])
    columns = ("Measure", *(row.id for row in evidence.subjects), *bands)
    return Table("summary", "The measures in one table", columns, rows)


def _all_values(evidence: Evidence) -> Table:
    rows: list[list[Cell]] = []
    for name, metric in evidence.metrics.items():
        for row in (row for row in evidence.audit.rows if name in row.metrics):
            figures = (row.metrics[name], *(row.intervals.get(name) or (None, None)))
            numbers = (metric_cell(figure, metric.unit) for figure in figures)
            rows.append([name, row.id, *numbers, row.reasons.get(name, "")])
    columns = ("Measure", "Model", "Value", "Low", "High", "Note")
    return Table("measures", "Every model's values and intervals", columns, rows, "links")


def _similarity(evidence: Evidence) -> Table:
    """Return the table of the generated images' metrics, each beside its control on real images."""
    metrics = {name: m for name, m in evidence.metrics.items() if m.group == "images"}
    rows: list[list[Cell]] = []
    for row in evidence.judged:
        for name in sorted(metrics, key=lambda name: name.rpartition("_")[2]):
            if (value := row.metrics.get(name)) is not None:
                metric, ends = metrics[name], row.intervals.get(name) or ()
                number = metric_cell(value, metric.unit)
                rows.append([metric.title, row.id, number, band_text(ends, metric.unit)])
    columns = ("Measure", "Model", "Value", "95% interval")
    return Table("likeness", "Likeness to real images", columns, rows, "open")


def _contact_sheet(png: bytes | None) -> Picture | None:
    if png is None:
        return None
    try:
        image = Image.open(io.BytesIO(png), formats=["PNG"]).convert("RGB")
    except OSError:
        return None

    def draw(axes: Axes, format_name: NameFormatter) -> None:
        axes.imshow(image, interpolation="none")
        axes.set_axis_off()

    size = (6.5, min(9.0, 0.1 + 6.4 * image.height / image.width))
    return Picture(png, Chart("generated-images", "A sample", draw, size))
