"""Draws the two plots that set models side by side: lines, and dots against a list of names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from matplotlib.axes import Axes

from fu_flower.reports.blocks import NameFormatter
from fu_flower.reports.drawing import legend, marker
from fu_flower.reports.evidence import Evidence
from fu_flower.reports.marks import Mark, model_marks

Data = TypeVar("Data", covariant=True)
Points = Sequence[tuple[float, float | None]]
MOST_NAMES = 30


@dataclass(frozen=True)
class Series(Generic[Data]):
    """One model's data in a plot. A reference is `faint`, and has the label of its family."""

    label: str
    mark: Mark
    faint: bool
    data: Data


def series_of(evidence: Evidence, by_row: Mapping[str, Data]) -> list[Series[Data]]:
    """Return the rows that have data: the references first, so that the others lie on top."""
    marks = model_marks(evidence)
    labelled = [(name, row) for name, rows in evidence.families.items() for row in rows]
    labelled += [(row.id, row) for row in evidence.subjects]
    return [
        Series(label, marks[row.id], row.role == "reference", by_row[row.id])
        for label, row in labelled
        if by_row.get(row.id)
    ]


def draw_lines(axes: Axes, format_name: NameFormatter, lines: Sequence[Series[Points]]) -> None:
    """Draw a line for each series, with a few marks along it."""
    entries = {}
    for place, line in enumerate(lines):
        options: dict[str, Any] = {"color": line.mark.colour, "linewidth": 1.0}
        if not line.faint or len(line.data) == 1:
            every = (0.04 * (place % 4), 0.16) if len(line.data) > 12 else 1
            options = marker(line.mark, 6) | {"linewidth": 1.5, "markevery": every}
        x, y = zip(*line.data, strict=True)
        (entries[line.label],) = axes.plot(x, y, dashes=line.mark.dashes, clip_on=False, **options)
    axes.grid()
    legend(axes, entries.items(), format_name)


def draw_dots(
    axes: Axes,
    format_name: NameFormatter,
    names: Sequence[str],
    dots: Sequence[Series[Mapping[str, float | None]]],
) -> None:
    """Draw each name's values on a line of its own, a little apart so that equal ones show."""
    labels = list(dict.fromkeys(series.label for series in dots))
    entries = {}
    for series in dots:
        shift = (labels.index(series.label) - (len(labels) - 1) / 2) * 0.45 / len(labels)
        values: list[Any] = [series.data.get(name) for name in names]
        heights = [place + shift for place in range(len(names))]
        options = marker(series.mark, 9 if series.faint else 7)
        (entries[series.label],) = axes.plot(values, heights, linestyle="", **options)
    axes.set_yticks(range(len(names)), [format_name(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.axvline(0, color="#aab2bd", linewidth=0.8, zorder=1)
    axes.locator_params("x", nbins=5)
    axes.grid()
    legend(axes, entries.items(), format_name)


def size_for(series: Sequence[Series[Any]], names: int | None = None) -> tuple[float, float]:
    """Return a chart's size, with room for its legend and for its list of names, if it has one."""
    legend_rows = (len({one.label for one in series}) + 1) // 2
    return 4.2, (2.9 if names is None else 0.9 + 0.22 * names) + 0.19 * legend_rows
