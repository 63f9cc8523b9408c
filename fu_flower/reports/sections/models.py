"""Builds the sections on the models' learning curves, ROC curves, layers and features."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from fu_flower.reports.blocks import (
    Cell,
    Chart,
    Charts,
    NameFormatter,
    Note,
    Number,
    Section,
    Table,
    absent,
)
from fu_flower.reports.drawing import legend, marker
from fu_flower.reports.evidence import Evidence
from fu_flower.reports.marks import INK, nth_mark
from fu_flower.reports.series import (
    MOST_NAMES,
    Points,
    Series,
    draw_dots,
    draw_lines,
    series_of,
    size_for,
)
from fu_flower.reports.text import amount, shorten
from fu_flower.store.audit_schema import Details, Embedding

_LOWEST_RATE = 0.001
_NAMED_CLASSES = 12


def curves(evidence: Evidence) -> Section:
    """Return the section on validation accuracy by round."""
    name, title = "curves", "Learning curves"
    found: Mapping[str, Points] = (evidence.details or Details()).curves
    if not (lines := series_of(evidence, found)):
        return absent(name, title, evidence.missing_reason("curves"))
    lead = Note(
        "Each model's rounds are counted from its own start. A retraining that is still rising at "
        "its end is a weak reference."
    )
    chart = Chart(name, "Validation accuracy", partial(_draw_curves, lines), size_for(lines))
    rows: list[list[Cell]] = [
        [row, Number(at, str(at)), Number(accuracy, amount(accuracy, "rate"))]
        for row, points in found.items()
        for at, accuracy in points
    ]
    table = Table(name, "The points", ("Model", "Round", "Validation accuracy"), rows, "links")
    return Section(name, title, [lead, Charts([chart]), table])


def roc(evidence: Evidence) -> Section:
    """Return the section on the membership attack's ROC curves, on linear and on log scales."""
    name, title = "roc", "ROC curves"
    found: dict[str, Points] = {
        row: list(zip(curve.fpr, curve.tpr, strict=False))
        for row, curve in (evidence.details or Details()).roc.items()
    }
    if not (lines := series_of(evidence, found)):
        return absent(name, title, evidence.missing_reason("roc"))
    lead = Note(
        "The RMIA attack guesses which of the leaver's examples were trained on. On the pale "
        "diagonal it does no better than chance. A curve far below it gives the examples away too."
    )
    charts = [
        Chart(name, "All thresholds", partial(_draw_roc, lines, False), size_for(lines)),
        Chart("roc-log", "On log scales", partial(_draw_roc, lines, True), size_for(lines)),
    ]
    return Section(name, title, [lead, Charts(charts)])


def layers(evidence: Evidence) -> Section:
    """Return the section on each layer's distance to the references."""
    name, title = "layers", "Weight distance by layer"
    found = (evidence.details or Details()).layers
    if not (series := series_of(evidence, found)):
        return absent(name, title, evidence.missing_reason("layers"))
    names = sorted({layer for distances in found.values() for layer in distances}, key=_layer_order)
    lead = Note(
        "Each layer's relative distance to the model's references. Networks that start from "
        "different random weights lie far apart whatever they learn, so the retrainings' distance "
        "from each other is the yardstick."
    )
    size = size_for(series, len(names) if len(names) <= MOST_NAMES else None)
    chart = Chart(name, "Distance to retraining", partial(_draw_layers, names, series), size)
    rows: list[list[Cell]] = [
        [layer, *(Number(f.get(layer), amount(f.get(layer), "number")) for f in found.values())]
        for layer in names
    ]
    table = Table(name, "The distances", ("Layer", *found), rows)
    return Section(name, title, [lead, Charts([chart]), table])


def tsne(evidence: Evidence) -> Section:
    """Return the section on the features of each model, and of one reference from each family."""
    name, title = "tsne", "Features by t-SNE"
    found = {row: e for row, e in (evidence.details or Details()).tsne.items() if e.x}
    firsts = [[row for row in rows if row.id in found][:1] for rows in evidence.families.values()]
    shown = [row for rows in (evidence.subjects, *firsts) for row in rows if row.id in found]
    if not shown:
        return absent(name, title, evidence.missing_reason("tsne"))
    lead = (
        "Each point is one example's features, with a colour and a shape for its class. The "
        "leaver's examples are larger and outlined in black. Each map is made separately, and "
        "distances between clusters mean little: it illustrates, and has no part in the verdict."
    )
    first = found[shown[0].id]
    leaving = {label for label, leaver in zip(first.label, first.leaver, strict=True) if leaver}
    ranked = sorted(set(first.label), key=lambda c: (c not in leaving, -first.label.count(c)))
    named = {label: evidence.run.record.classes[label] for label in ranked[:_NAMED_CLASSES]}
    if len(named) < len(ranked):
        lead += f" The legend names {len(named)} of {len(ranked)} classes, the leaver's first."
    draw = partial(_draw_embedding, named)
    charts = [
        Chart(f"tsne-{number}", row.id, partial(draw, found[row.id]), (3.0, 3.3))
        for number, row in enumerate(shown, 1)
    ]
    return Section(name, title, [Note(lead), Charts(charts)])


def _layer_order(name: str) -> list[str]:
    return [part.zfill(6) if part.isdecimal() else part for part in name.split(".")]


def _draw_curves(lines: Sequence[Series[Points]], axes: Axes, format_name: NameFormatter) -> None:
    draw_lines(axes, format_name, lines)
    axes.set(xlabel="Round", ylabel="Validation accuracy", ylim=(0, 1))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_roc(
    lines: Sequence[Series[Points]], logarithmic: bool, axes: Axes, format_name: NameFormatter
) -> None:
    low = _LOWEST_RATE if logarithmic else 0.0
    if logarithmic:
        axes.set(xscale="log", yscale="log")
    axes.plot((low, 1), (low, 1), color="#e9ecf0", linewidth=5, zorder=1)
    floored: list[Series[Points]] = [
        Series(s.label, s.mark, s.faint, [(max(x, low), max(y or 0.0, low)) for x, y in s.data])
        for s in lines
    ]
    draw_lines(axes, format_name, floored)
    axes.set(xlim=(low, 1), ylim=(low, 1))
    axes.set(xlabel="False-positive rate", ylabel="True-positive rate")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda x, _: f"{'≤' if 0 < x < 2 * low else ''}{100 * x:g}%")
        axis.set_minor_locator(NullLocator())


def _draw_layers(
    names: Sequence[str],
    series: Sequence[Series[Mapping[str, float | None]]],
    axes: Axes,
    format_name: NameFormatter,
) -> None:
    if len(names) <= MOST_NAMES:
        draw_dots(axes, format_name, names, series)
        axes.set(xlabel="Relative distance")
        return
    lines: list[Series[Points]] = [
        Series(s.label, s.mark, s.faint, [(at, s.data.get(n)) for at, n in enumerate(names, 1)])
        for s in series
    ]
    draw_lines(axes, format_name, lines)
    axes.set(xlabel="Layer, in the table's order", ylabel="Relative distance")
    axes.set_ylim(bottom=0)


def _draw_embedding(
    named: Mapping[int, str], found: Embedding, axes: Axes, format_name: NameFormatter
) -> None:
    points = np.column_stack([found.x, found.y])
    labels, leaver = np.array(found.label), np.array(found.leaver)
    keys = []
    for label in np.unique(labels).tolist():
        mark, own = nth_mark(label), labels == label
        axes.plot(*points[own & ~leaver].T, linestyle="", alpha=0.7, **marker(mark, 4.5))
        outlined = marker(mark, 7)
        outlined.update(markeredgecolor=INK, markeredgewidth=0.8)
        axes.plot(*points[own & leaver].T, linestyle="", zorder=2.5, **outlined)
        if label in named:
            keys.append((shorten(named[label], 12), Line2D([], [], ls="", **marker(mark, 6))))
    legend(axes, keys, format_name)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="#d3dae3")
