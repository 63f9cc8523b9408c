"""Builds the section on how training went, for a run that has no audit."""

from collections.abc import Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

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
    absent,
    metric_cell,
)
from fu_flower.reports.marks import nth_mark
from fu_flower.reports.series import Points, Series, draw_lines, size_for
from fu_flower.store.metrics import Line, Metrics, learning_curve
from fu_flower.store.run import Run

Curves = dict[str, dict[int, float]]
"""A value by round, for each stretch of training."""


def curves(run: Run) -> Section:
    """Return the section on loss and validation accuracy in the rounds behind the current model."""
    name, title = "curves", "Learning curves"
    if not (stretches := _stretches(run)):
        reason = "The run records no rounds: its model was imported, or a purge erased them."
        return absent(name, title, reason)
    losses = {
        label: {line["round"]: line["loss"] for line in lines} for label, lines in stretches.items()
    }
    accuracies = {label: learning_curve(lines) for label, lines in stretches.items()}
    lead = "A model whose validation accuracy is still rising at the end can gain from more rounds."
    if not any(accuracies.values()):
        lead = "The clients have no validation data, so there is only the loss."
    elif run.record.architecture.conditioned:
        lead += " Each client validates under its own condition."
    if kept := [*stretches.values()][-1][-1].get("kept_round"):
        lead += f" Training kept the weights of round {kept}, which validated best."
    charts = [
        *_chart("loss", "Training loss", losses, is_rate=False),
        *_chart(name, "Validation accuracy", accuracies, is_rate=True),
    ]
    rows: list[list[Cell]] = [
        [
            label,
            Number(at, str(at)),
            metric_cell(losses[label].get(at), "number"),
            metric_cell(accuracies[label].get(at), "rate"),
        ]
        for label in stretches
        for at in sorted({*losses[label], *accuracies[label]})
    ]
    columns = ("Stage", "Round", "Training loss", "Validation accuracy")
    blocks: list[Block] = [Note(lead), Charts(charts)]
    return Section(name, title, [*blocks, Table(name, "The points", columns, rows, "links")])


def _stretches(run: Run) -> dict[str, list[Line]]:
    """Return the rounds before the first request, and those after each applied one, by label."""
    applied = [request for request in run.record.requests if request.folder]
    labels = ["training", *(f"after request {request.id}" for request in applied)]
    folders = [run.training_folder(before) for before in (*applied, None)]
    found = (Metrics(run.path, folder).read() for folder in folders)
    return {label: lines for label, lines in zip(labels, found, strict=True) if lines}


def _chart(name: str, title: str, found: Curves, is_rate: bool) -> list[Chart]:
    """Return the chart of the curves, or nothing if they have no points."""
    lines: list[Series[Points]] = [
        Series(label, nth_mark(n), False, list(curve.items()))
        for n, (label, curve) in enumerate(found.items())
        if curve
    ]
    draw = partial(_draw, title, lines, is_rate)
    return [Chart(name, title, draw, size_for(lines))] if lines else []


def _draw(
    title: str,
    lines: Sequence[Series[Points]],
    is_rate: bool,
    axes: Axes,
    format_name: NameFormatter,
) -> None:
    draw_lines(axes, format_name, lines)
    axes.set(xlabel="Round", ylabel=title)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    if is_rate:
        axes.set_ylim(0, 1)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:  # From zero, so that a loss that does not fall looks flat.
        losses = [loss or 0.0 for line in lines for _, loss in line.data]
        axes.set_ylim(min(0.0, *losses), 1.05 * max(0.0, *losses) or 1.0)
