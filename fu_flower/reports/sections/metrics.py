"""Builds the sections on the metrics, the generated images and the cost."""

import io
from functools import partial

from matplotlib.axes import Axes
from PIL import Image

from fu_flower.reports.blocks import (
    Block,
    Cell,
    Chart,
    NameFormatter,
    Note,
    Picture,
    Section,
    Table,
    metric_cell,
)
from fu_flower.reports.evidence import Evidence, file_within
from fu_flower.reports.gauges import band_text, gauge_group, metrics_in, retrained_values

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
    groups = [g for group, title in _GROUPS.items() for g in gauge_group(evidence, group, title)]
    blocks: list[Block] = [Note(lead), *groups, _summary(evidence), _all_values(evidence)]
    return Section("measures", "Measures", blocks)


def images(evidence: Evidence) -> Section | None:
    """Return the section on the images that the method generated, or None if it made none."""
    picture, similarity = _contact_sheet(evidence), _similarity(evidence)
    if not (picture or similarity.rows):
        return None
    blocks: list[Block] = [Note(evidence.missing_reason("contact_sheet"), "absent")]
    if picture:
        blocks = [
            Note("The server generated these. No client's own image is in this report."),
            picture,
        ]
    if similarity.rows:
        blocks += [similarity, Note(_SIMILARITY)]
    return Section("images", "Generated images", blocks)


def cost(evidence: Evidence) -> Section:
    """Return the section on what each model took to make, and what the audit took."""
    blocks: list[Block] = [*gauge_group(evidence, "cost", "Making each model")]
    rows: list[list[Cell]] = [
        [_STAGES.get(stage, stage), metric_cell(seconds, "seconds")]
        for stage, seconds in evidence.audit.seconds.items()
    ]
    blocks.append(Table("cost", "Time by stage", ("Stage", "Time"), rows, "open"))
    return Section("cost", "Cost", blocks)


def _summary(evidence: Evidence) -> Table:
    """Return the table for a paper: a column for each model, and one for each retrained band."""
    users = {evidence.family_of(row): row for row in evidence.subjects}
    bands = {family: row for family, row in users.items() if family}
    rows: list[list[Cell]] = []
    for name, metric in metrics_in(evidence).items():
        values = [row.metrics.get(name) for row in evidence.subjects]
        if any(value is not None for value in values):
            ranges = (retrained_values(evidence, row, name) for row in bands.values())
            numbers = (metric_cell(value, metric.unit) for value in values)
            rows.append([metric.title, *numbers, *(band_text(r, metric.unit) for r in ranges)])
    columns = ("Measure", *(row.id for row in evidence.subjects), *bands)
    return Table("summary", "The measures in one table", columns, rows)


def _all_values(evidence: Evidence) -> Table:
    rows: list[list[Cell]] = []
    for name, metric in metrics_in(evidence).items():
        for row in (row for row in evidence.audit.rows if name in row.metrics):
            figures = (row.metrics[name], *(row.intervals.get(name) or (None, None)))
            numbers = (metric_cell(figure, metric.unit) for figure in figures)
            rows.append([name, row.id, *numbers, row.reasons.get(name, "")])
    columns = ("Measure", "Model", "Value", "Low", "High", "Note")
    return Table("measures", "Every model's values and intervals", columns, rows, "links")


def _similarity(evidence: Evidence) -> Table:
    """Return the table of the generated images' metrics, each beside its control on real images."""
    found = {
        name: metric for name, metric in metrics_in(evidence).items() if metric.group == "images"
    }
    rows: list[list[Cell]] = []
    for row in evidence.judged:
        for name in sorted(found, key=lambda name: name.rpartition("_")[2]):
            if (value := row.metrics.get(name)) is not None:
                metric, ends = found[name], row.intervals.get(name) or ()
                number = metric_cell(value, metric.unit)
                rows.append([metric.title, row.id, number, band_text(ends, metric.unit)])
    columns = ("Measure", "Model", "Value", "95% interval")
    return Table("likeness", "Likeness to real images", columns, rows, "open")


def _contact_sheet(evidence: Evidence) -> Picture | None:
    path = file_within(evidence.run, evidence.details.contact_sheet if evidence.details else None)
    if path is None:
        return None
    png = path.read_bytes()
    try:
        image = Image.open(io.BytesIO(png), formats=["PNG"]).convert("RGB")
    except OSError:
        return None
    size = (6.5, min(9.0, 0.1 + 6.4 * image.height / image.width))
    return Picture(png, Chart("generated-images", "A sample", partial(_draw, image), size))


def _draw(image: Image.Image, axes: Axes, format_name: NameFormatter) -> None:
    axes.imshow(image, interpolation="none")
    axes.set_axis_off()
