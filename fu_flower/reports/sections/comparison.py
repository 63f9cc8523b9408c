"""Builds the section that sets several methods side by side."""

from collections.abc import Sequence
from functools import partial

from matplotlib.axes import Axes

from fu_flower.reports.blocks import (
    Block,
    Cell,
    Chart,
    Charts,
    NameFormatter,
    Note,
    Number,
    Section,
    Table,
    metric_cell,
)
from fu_flower.reports.descriptions import TRACE, describe_metric
from fu_flower.reports.drawing import legend, marker
from fu_flower.reports.marks import GREY, Mark, nth_mark
from fu_flower.reports.text import MISSING, amount, listing
from fu_flower.store.audit_metrics import COMPARED
from fu_flower.store.audit_schema import ComparedRow, MethodComparison

_LEAST_SECONDS = 0.01


def comparison(found: MethodComparison) -> Section:
    """Return the table of `fu compare`, and the plot of cost against distance from retraining."""
    judged = [row for row in found.rows if row.verdict]
    methods = [row for row in judged if row.role == "unlearned"]
    removed = found.subject or f"client {listing(found.leavers)}"
    lead = (
        f"Each method removed {removed} from a copy, and got the same audit. "
        "A model is judged against the references above it. Distance is the mean gap to them, in "
        "points, over retained accuracy, the leaver's accuracy, membership AUC and ASR. "
    )
    if any(row.metrics.get(TRACE) is not None for row in judged):
        lead += f"Trace: {describe_metric(TRACE).meaning} "
    lead += (
        f"The verdicts were given under rule {found.rule}. A verdict is evidence, not a proof, and "
        "rests on more tests than these."
    )
    blocks: list[Block] = [Note(lead), _table(judged)]
    if any(row.id != "original" for row in judged if row.role == "original"):
        blocks.append(
            Note(
                "A method that needs another kind of training has its own original and references, "
                "which bear its name. Its figures are not on the same footing as the others'."
            )
        )
    if points := [(r, nth_mark(n)) for n, r in enumerate(methods) if r.distance is not None]:
        size = (6.5, 3.6 + 0.19 * (len(points) // 4))
        title = "Cost against distance from retraining. Lower left is better."
        blocks.append(Charts([Chart("comparison", title, partial(_draw, points, judged[0]), size)]))
    if failed := [f"{row.id}: {row.reason}" for row in found.rows if not row.verdict]:
        blocks.append(Note("Methods without a result", points=failed))
    if found.limits:
        blocks.append(Note("What the comparison could not do", points=found.limits))
    reasons = [[row.id, row.basis, row.reason] for row in methods]
    blocks.append(
        Table("comparison-reasons", "The reasons", ("Method", "Basis", "Reason"), reasons)
    )
    return Section("comparison", "Methods compared", blocks)


def _table(rows: Sequence[ComparedRow]) -> Table:
    names = [name for name in COMPARED if any(r.metrics.get(name) is not None for r in rows)]
    cells: list[list[Cell]] = [
        [
            row.id,
            row.verdict or MISSING,
            Number(row.distance, amount(row.distance, "rate").removesuffix("%")),
            *(metric_cell(row.metrics.get(name), describe_metric(name).unit) for name in names),
        ]
        for row in rows
    ]
    columns = ("Model", "Verdict", "Distance", *(COMPARED[name] for name in names))
    return Table("comparison", "All models", columns, cells, "open")


def _draw(
    points: Sequence[tuple[ComparedRow, Mark]],
    original: ComparedRow,
    axes: Axes,
    format_name: NameFormatter,
) -> None:
    entries = []
    for row, mark in points:
        seconds = max(row.metrics.get("seconds") or 0, _LEAST_SECONDS)
        options = marker(mark, 9)
        (dot,) = axes.plot(seconds, 100 * (row.distance or 0), ls="", clip_on=False, **options)
        entries.append((row.id, dot))
    if original.distance is not None:
        line = axes.axhline(100 * original.distance, color=GREY, linewidth=1, dashes=(1, 1.6))
        entries.append((original.id, line))
    axes.set(xscale="log", xlabel="Seconds", ylabel="Distance from retraining, in points")
    axes.xaxis.set_major_formatter(lambda seconds, _: f"{seconds:g}")
    axes.set_ylim(bottom=0)
    axes.grid()
    legend(axes, entries, format_name)
