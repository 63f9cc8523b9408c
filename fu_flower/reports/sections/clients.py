"""Builds the sections on the clients: who holds which labels, and what each gained or lost."""

from collections.abc import Mapping, Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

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
)
from fu_flower.reports.evidence import Evidence
from fu_flower.reports.marks import COLOURS
from fu_flower.reports.series import (
    MOST_NAMES,
    Points,
    Series,
    draw_dots,
    draw_lines,
    series_of,
    size_for,
)
from fu_flower.reports.text import change, counted, shorten, width
from fu_flower.utils.names import sort_names

Changes = Mapping[str, float]
_AXIS_LABEL = "Change in accuracy (points)"


def labels(evidence: Evidence) -> Section:
    """Return the section on each client's count of each class."""
    name, title = "labels", "Who holds which labels"
    counts = evidence.details.labels if evidence.details else {}
    if not counts:
        return absent(name, title, evidence.missing_reason("labels"))
    classes, leavers = evidence.run.record.classes, evidence.audit.leavers
    ranked = sorted(counts, key=lambda client: (client not in leavers, -sum(counts[client])))
    clients = sort_names(ranked[:MOST_NAMES])
    held = [sum(n[at] for n in counts.values()) for at in range(len(classes))]
    leaving = [sum(counts[c][at] for c in leavers if c in counts) for at in range(len(classes))]
    chosen = sorted(
        sorted(range(len(classes)), key=lambda at: (-leaving[at], -held[at]))[:MOST_NAMES]
    )
    grid = {client: [counts[client][at] for at in chosen] for client in clients}
    names = [classes[at] for at in chosen]
    lead = (
        "A mark's area is the number of training examples; the largest stands for "
        f"{max(max(row) for row in grid.values()):,}. "
    )
    lead += (
        "The erased data is left out."
        if evidence.audit.subject
        else "The leaver's are squares. Where other "
        "clients hold the same classes, a retrained model still does well on the leaver's data."
    )
    if len(clients) < len(counts) or len(names) < len(classes):
        lead += (
            f" The figure has the largest {len(clients)} of {counted(len(counts), 'client')} and "
            f"{len(names)} of {len(classes):,} classes, the leaver's first. The table has all."
        )
    longest = max(width(shorten(label)) for label in names)
    size = (max(4.2, 1.5 + 0.22 * len(names)), 0.8 + 0.24 * len(clients) + 0.06 * longest)
    chart = Chart(
        name, "Examples by client and class", partial(_draw_labels, grid, names, leavers), size
    )
    rows: list[list[Cell]] = [
        [client, *(Number(count, f"{count:,}") for count in counts[client])]
        for client in sort_names(counts)
    ]
    table = Table(name, "The counts", ("Client", *classes), rows)
    return Section(name, title, [Note(lead), Charts([chart]), table])


def changes(evidence: Evidence) -> Section:
    """Return the section on each retained client's and each domain's change in accuracy."""
    name, title = "changes", "Change by client and domain"
    rows = [row for row in evidence.audit.rows if row.role not in ("original", "control")]
    kinds = {
        "client": {row.id: row.client_changes for row in rows if row.client_changes},
        "domain": {row.id: row.domain_changes for row in rows if row.domain_changes},
    }
    made = [_changes(evidence, kind, by_row) for kind, by_row in kinds.items() if by_row]
    if not made:
        return absent(name, title, "The audit has no accuracy by client or by domain.")
    lead = Note(
        "Accuracy after, less accuracy with the original model. A mean can hide one client's loss. "
        "Retraining moves these figures too, so read each model beside the retrained ones."
    )
    charts, tables = zip(*made, strict=True)
    blocks: list[Block] = [lead, Charts(charts), *tables]
    return Section(name, title, blocks)


def _changes(evidence: Evidence, kind: str, by_row: Mapping[str, Changes]) -> tuple[Chart, Table]:
    names = sort_names({name for found in by_row.values() for name in found})
    points: dict[str, Changes] = {
        row: {name: 100 * value for name, value in found.items()} for row, found in by_row.items()
    }
    series = series_of(evidence, points)
    size = size_for(series, len(names) if len(names) <= MOST_NAMES else None)
    draw = partial(_draw_changes, kind, names, series)
    rows: list[list[Cell]] = [
        [name, *(Number(f.get(name), change(f.get(name), "rate")) for f in by_row.values())]
        for name in names
    ]
    file, columns = f"{kind}-changes", (kind.capitalize(), *by_row)
    return Chart(file, f"By {kind}", draw, size), Table(file, f"Change by {kind}", columns, rows)


def _draw_changes(
    kind: str,
    names: Sequence[str],
    series: Sequence[Series[Changes]],
    axes: Axes,
    format_name: NameFormatter,
) -> None:
    if len(names) <= MOST_NAMES:
        draw_dots(axes, format_name, names, series)
        axes.set(xlabel=_AXIS_LABEL, ylabel=kind.capitalize())
        return
    lines: list[Series[Points]] = []
    for one in series:
        ordered = sorted(one.data.values())
        points = [((rank + 0.5) / len(ordered), value) for rank, value in enumerate(ordered)]
        lines.append(Series(one.label, one.mark, one.faint, points))
    draw_lines(axes, format_name, lines)
    axes.set(xlabel=f"{counted(len(names), kind)}, from the worst hit", ylabel=_AXIS_LABEL)
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _draw_labels(
    grid: Mapping[str, Sequence[int]],
    classes: Sequence[str],
    leavers: Sequence[str],
    axes: Axes,
    format_name: NameFormatter,
) -> None:
    most = max(1, *(max(counts) for counts in grid.values()))
    for y, (client, counts) in enumerate(grid.items()):
        shape, colour, area = (
            ("s", COLOURS[1], 150) if client in leavers else ("o", COLOURS[0], 190)
        )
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
