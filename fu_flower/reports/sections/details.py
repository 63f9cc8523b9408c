"""Builds the sections that plot an audit's details: labels, curves, changes and features."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator, PercentFormatter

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
    count_cell,
    metric_cell,
)
from fu_flower.reports.drawing import (
    MOST_NAMES,
    Data,
    Points,
    Series,
    draw_dots,
    draw_lines,
    legend,
    marker,
    rounds_chart,
    size_for,
)
from fu_flower.reports.evidence import Evidence
from fu_flower.reports.marks import COLOURS, INK, nth_mark
from fu_flower.reports.text import change, counted, shorten, width
from fu_flower.store.audit_schema import Embedding
from fu_flower.utils.names import sort_names

Changes = Mapping[str, float]
_LOWEST_RATE = 0.001
_NAMED_CLASSES = 12


def labels(evidence: Evidence) -> Section:
    """Return the section on each client's count of each class."""
    name, title = "labels", "Who holds which labels"
    if not (counts := evidence.details.labels):
        return absent(name, title, evidence.missing_reason("labels"))
    classes, leavers = evidence.run.classes, evidence.audit.leavers
    ranked = sorted(counts, key=lambda client: (client not in leavers, -sum(counts[client])))
    clients = sort_names(ranked[:MOST_NAMES])
    held = [sum(n[at] for n in counts.values()) for at in range(len(classes))]
    leaving = [sum(counts[c][at] for c in leavers if c in counts) for at in range(len(classes))]
    by_size = sorted(range(len(classes)), key=lambda at: (-leaving[at], -held[at]))
    chosen = sorted(by_size[:MOST_NAMES])
    grid = {client: [counts[client][at] for at in chosen] for client in clients}
    names = [classes[at] for at in chosen]
    lead = (
        "A mark's area is the number of training examples; the largest stands for "
        f"{max(max(row) for row in grid.values()):,}. "
    )
    lead += (
        "The erased data is left out, and the counts of a client that has lost people are noisy."
        if evidence.audit.subject
        else "The leaver's are squares. Where other clients hold the same classes, a retrained "
        "model still does well on the leaver's data."
    )
    if len(clients) < len(counts) or len(names) < len(classes):
        lead += (
            f" The figure has the largest {len(clients)} of {counted(len(counts), 'client')} and "
            f"{len(names)} of {len(classes):,} classes, the leaver's first. The table has all."
        )
    longest = max(width(shorten(label)) for label in names)
    size = (max(4.2, 1.5 + 0.22 * len(names)), 0.8 + 0.24 * len(clients) + 0.06 * longest)
    draw = partial(_draw_labels, grid, names, leavers)
    chart = Chart(name, "Examples by client and class", draw, size)
    rows: list[list[Cell]] = [
        [client, *map(count_cell, counts[client])] for client in sort_names(counts)
    ]
    table = Table(name, "The counts", ("Client", *classes), rows)
    return Section(name, title, [Note(lead), Charts([chart]), table])


def curves(evidence: Evidence) -> Section:
    """Return the section on validation accuracy by round."""
    name, title = "curves", "Learning curves"
    by_row: Mapping[str, Points] = evidence.details.curves
    if not (lines := _series(evidence, by_row)):
        return absent(name, title, evidence.missing_reason("curves"))
    lead = Note(
        "Each model's rounds are counted from its own start. A retraining that is still rising at "
        "its end is a weak reference."
    )
    chart = rounds_chart(name, "Validation accuracy", lines, is_rate=True)
    rows: list[list[Cell]] = [
        [row, Number(at, str(at)), metric_cell(accuracy, "rate")]
        for row, points in by_row.items()
        for at, accuracy in points
    ]
    table = Table(name, "The points", ("Model", "Round", "Validation accuracy"), rows, "links")
    return Section(name, title, [lead, Charts([chart]), table])


def changes(evidence: Evidence) -> Section:
    """Return the section on each retained client's and each domain's change in accuracy."""
    name, title = "changes", "Change by client and domain"
    rows = [row for row in evidence.audit.rows if row.role not in ("original", "control")]
    kinds = {
        "client": {row.id: row.client_changes for row in rows if row.client_changes},
        "domain": {row.id: row.domain_changes for row in rows if row.domain_changes},
    }
    plots = [_changes(evidence, kind, by_row) for kind, by_row in kinds.items() if by_row]
    if not plots:
        return absent(name, title, "The audit has no accuracy by client or by domain.")
    lead = Note(
        "Accuracy after, less accuracy with the original model. A mean can hide one client's loss. "
        "Retraining moves these figures too, so read each model beside the retrained ones."
    )
    charts, tables = zip(*plots, strict=True)
    return Section(name, title, [lead, Charts(charts), *tables])


def roc(evidence: Evidence) -> Section:
    """Return the section on the membership attack's ROC curves, on linear and on log scales."""
    name, title = "roc", "ROC curves"
    by_row: dict[str, Points] = {
        row: list(zip(curve.fpr, curve.tpr, strict=False))
        for row, curve in evidence.details.roc.items()
    }
    if any("mia_auc" in row.too_few for row in evidence.audit.rows):
        return absent(name, title, "There are too few samples to draw it from.")
    if not (lines := _series(evidence, by_row)):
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
    by_row = evidence.details.layers
    if not (series := _series(evidence, by_row)):
        return absent(name, title, evidence.missing_reason("layers"))
    names = sorted(set().union(*by_row.values()), key=_layer_order)
    lead = Note(
        "Each layer's relative distance to the model's references. Networks that start from "
        "different random weights lie far apart whatever they learn, so the retrainings' distance "
        "from each other is the yardstick."
    )

    def draw(axes: Axes, format_name: NameFormatter) -> None:
        if len(names) <= MOST_NAMES:
            draw_dots(axes, format_name, names, series)
            axes.set(xlabel="Relative distance")
            return
        lines = [one.with_points(enumerate(map(one.data.get, names), 1)) for one in series]
        draw_lines(axes, format_name, lines)
        axes.set(xlabel="Layer, in the table's order", ylabel="Relative distance")
        axes.set_ylim(bottom=0)

    chart = Chart(name, "Distance to retraining", draw, size_for(series, len(names)))
    rows: list[list[Cell]] = [
        [layer, *(metric_cell(distances.get(layer), "number") for distances in by_row.values())]
        for layer in names
    ]
    table = Table(name, "The distances", ("Layer", *by_row), rows)
    return Section(name, title, [lead, Charts([chart]), table])


def tsne(evidence: Evidence) -> Section:
    """Return the section on the features of each model, and of one reference from each family."""
    name, title = "tsne", "Features by t-SNE"
    embeddings = {row: e for row, e in evidence.details.tsne.items() if e.x}
    shown = [row for row in evidence.subjects if row.id in embeddings]
    for family in evidence.families.values():
        shown += [row for row in family if row.id in embeddings][:1]
    if not shown:
        return absent(name, title, evidence.missing_reason("tsne"))
    lead = (
        "Each point is one example's features, with a colour and a shape for its class. The "
        "leaver's examples are larger and outlined in black. Each map is made separately, and "
        "distances between clusters mean little: it illustrates, and has no part in the verdict."
    )
    first = embeddings[shown[0].id]
    leaving = {label for label, leaver in zip(first.label, first.leaver, strict=True) if leaver}
    ranked = sorted(set(first.label), key=lambda c: (c not in leaving, -first.label.count(c)))
    named = {label: evidence.run.classes[label] for label in ranked[:_NAMED_CLASSES]}
    if len(named) < len(ranked):
        lead += f" The legend names {len(named)} of {len(ranked)} classes, the leaver's first."
    draw = partial(_draw_embedding, named)
    charts = [
        Chart(f"tsne-{number}", row.id, partial(draw, embeddings[row.id]), (3.0, 3.3))
        for number, row in enumerate(shown, 1)
    ]
    return Section(name, title, [Note(lead), Charts(charts)])


def _changes(evidence: Evidence, kind: str, by_row: Mapping[str, Changes]) -> tuple[Chart, Table]:
    names = sort_names(set().union(*by_row.values()))
    points: dict[str, Changes] = {
        row: {name: 100 * value for name, value in changes.items()}
        for row, changes in by_row.items()
    }
    series = _series(evidence, points)

    def draw(axes: Axes, format_name: NameFormatter) -> None:
        label = "Change in accuracy (points)"
        if len(names) <= MOST_NAMES:
            draw_dots(axes, format_name, names, series)
            axes.set(xlabel=label, ylabel=kind.capitalize())
            return
        lines = [one.with_points(_by_quantile(one.data.values())) for one in series]
        draw_lines(axes, format_name, lines)
        axes.set(xlabel=f"{counted(len(names), kind)}, from the worst hit", ylabel=label)
        axes.xaxis.set_major_formatter(PercentFormatter(1))

    rows: list[list[Cell]] = [
        [name, *(Number(gap.get(name), change(gap.get(name), "rate")) for gap in by_row.values())]
        for name in names
    ]
    file, columns = f"{kind}-changes", (kind.capitalize(), *by_row)
    chart = Chart(file, f"By {kind}", draw, size_for(series, len(names)))
    return chart, Table(file, f"Change by {kind}", columns, rows)


def _by_quantile(values: Collection[float]) -> Points:
    return [((rank + 0.5) / len(values), value) for rank, value in enumerate(sorted(values))]


def _series(evidence: Evidence, by_row: Mapping[str, Data]) -> list[Series[Data]]:
    """Return the rows that have data: the references first, so that the others lie on top."""
    marks = evidence.marks
    labelled = [(name, row) for name, rows in evidence.families.items() for row in rows]
    labelled += [(row.id, row) for row in evidence.subjects]
    return [
        Series(label, marks[row.id], row.role == "reference", by_row[row.id])
        for label, row in labelled
        if by_row.get(row.id)
    ]


def _draw_labels(
    grid: Mapping[str, Sequence[int]],
    classes: Sequence[str],
    leavers: Sequence[str],
    axes: Axes,
    format_name: NameFormatter,
) -> None:
    most = max(1, *(max(counts) for counts in grid.values()))
    for y, (client, counts) in enumerate(grid.items()):
        is_leaver = client in leavers
        shape, colour, area = ("s", COLOURS[1], 150) if is_leaver else ("o", COLOURS[0], 190)
        held = [x for x, count in enumerate(counts) if count]
        areas = [max(3.0, area * counts[x] / most) for x in held]
        axes.scatter(held, [y] * len(held), areas, colour, marker=shape, linewidths=0)
    names = [format_name(name) for name in classes]
    upright = max(map(width, names)) * len(names) <= 30
    axes.set_xticks(range(len(names)), names, rotation=0 if upright else 90)
    axes.set_yticks(range(len(grid)), [format_name(c) + " (leaver)" * (c in leavers) for c in grid])
    axes.set(xlim=(-0.6, len(names) - 0.4), ylim=(len(grid) - 0.4, -0.6))
    axes.set(xlabel="Class", ylabel="Client")
    axes.grid()


def _layer_order(name: str) -> list[str]:
    return [part.zfill(6) if part.isdecimal() else part for part in name.split(".")]


def _draw_roc(
    lines: Sequence[Series[Points]], logarithmic: bool, axes: Axes, format_name: NameFormatter
) -> None:
    low = _LOWEST_RATE if logarithmic else 0.0
    if logarithmic:
        axes.set(xscale="log", yscale="log")
    axes.plot((low, 1), (low, 1), color="#e9ecf0", linewidth=5, zorder=1)
    floored = [s.with_points((max(x, low), max(y or 0.0, low)) for x, y in s.data) for s in lines]
    draw_lines(axes, format_name, floored)
    axes.set(xlim=(low, 1), ylim=(low, 1))
    axes.set(xlabel="False-positive rate", ylabel="True-positive rate")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda x, _: f"{'≤' if 0 < x < 2 * low else ''}{100 * x:g}%")
        axis.set_minor_locator(NullLocator())


def _draw_embedding(
    named: Mapping[int, str], embedding: Embedding, axes: Axes, format_name: NameFormatter
) -> None:
    points = np.column_stack([embedding.x, embedding.y])
    labels, leaver = np.array(embedding.label), np.array(embedding.leaver)
    keys = []
    for label in np.unique(labels).tolist():
        mark, is_label = nth_mark(label), labels == label
        axes.plot(*points[is_label & ~leaver].T, linestyle="", alpha=0.7, **marker(mark, 4.5))
        outlined = marker(mark, 7)
        outlined.update(markeredgecolor=INK, markeredgewidth=0.8)
        axes.plot(*points[is_label & leaver].T, linestyle="", zorder=2.5, **outlined)
        if label in named:
            keys.append((shorten(named[label], 12), Line2D([], [], ls="", **marker(mark, 6))))
    legend(axes, keys, format_name)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="#d3dae3")
