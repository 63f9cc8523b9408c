"""Draws the plots that set models side by side, and renders a chart as SVG and as PDF.

No setting of the user's matplotlib changes a figure.
"""

import io
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

from matplotlib import font_manager, style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fu_flower.reports.blocks import Chart, NameFormatter
from fu_flower.reports.marks import GREY, INK, Mark
from fu_flower.reports.text import shorten, width

_PDF_FONTS = ("STIXGeneral", "DejaVu Sans")
"""Both come with matplotlib. The first suits a paper, and is much quicker to embed."""
_FORMATS: dict[str, dict[str, Any]] = {
    "svg": {"font.family": "DejaVu Sans", "font.size": 8.5, "svg.fonttype": "none"},
    "pdf": {"font.family": list(_PDF_FONTS), "font.size": 9.5, "pdf.fonttype": 42},
}
_STYLE = {
    "text.color": INK,
    "text.parse_math": False,
    "axes.edgecolor": "#aab2bd",
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ee",
    "xtick.color": "#aab2bd",
    "ytick.color": "#aab2bd",
    "xtick.labelcolor": GREY,
    "ytick.labelcolor": GREY,
    "legend.frameon": False,
}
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

    def with_points(self, points: Iterable[tuple[float, float | None]]) -> "Series[Points]":
        """Return the same model's series with other data."""
        return Series(self.label, self.mark, self.faint, list(points))


def marker(mark: Mark, size: float = 7.0) -> dict[str, Any]:
    """Return the keywords with which `Axes.plot` draws `mark`."""
    return {
        "marker": [*mark.outline, mark.outline[0]],
        "markersize": size * max(abs(x) for corner in mark.outline for x in corner),
        "color": mark.colour,
        "markerfacecolor": mark.fill,
        "markeredgewidth": 1.1 if mark.hollow else 0.4,
    }


def legend(axes: Axes, entries: Collection[tuple[str, Artist]], format_name: NameFormatter) -> None:
    """Add a legend below the plot.

    The names are passed explicitly, since matplotlib would hide one that begins with an underscore.
    """
    names = [format_name(name) for name, _ in entries]
    column = 0.5 + 0.07 * max(map(width, names), default=0)
    columns = max(1, int(axes.figure.bbox.width / axes.figure.dpi / column))
    options = {"ncols": columns, "columnspacing": 1.0, "handletextpad": 0.4, "labelspacing": 0.3}
    axes.figure.legend([key for _, key in entries], names, loc="outside lower center", **options)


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
    """Return a chart's size, with room for its legend, and for `names` if they are few enough."""
    legend_rows = (len({one.label for one in series}) + 1) // 2
    height = 2.9 if names is None or names > MOST_NAMES else 0.9 + 0.22 * names
    return 4.2, height + 0.19 * legend_rows


def rounds_chart(name: str, title: str, lines: Sequence[Series[Points]], is_rate: bool) -> Chart:
    """Return the chart of a rate or a loss by round."""

    def draw(axes: Axes, format_name: NameFormatter) -> None:
        draw_lines(axes, format_name, lines)
        axes.set(xlabel="Round", ylabel=title)
        rounds = MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        axes.xaxis.set_major_locator(rounds)
        if is_rate:
            axes.set_ylim(0, 1)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        else:  # From zero, so that a loss that does not fall looks flat.
            losses = [loss or 0.0 for line in lines for _, loss in line.data]
            axes.set_ylim(min(0.0, *losses), 1.05 * max(0.0, *losses) or 1.0)

    return Chart(name, title, draw, size_for(lines))


def as_svg(chart: Chart) -> str:
    """Return a chart as an SVG element. Its text stays text, so a browser draws any script."""
    svg = _render(chart, shorten, "svg", dict.fromkeys(("Creator", "Date", "Format", "Type")))
    element = svg[svg.index(b"<svg") :].decode()
    element = re.sub(r"<defs>\s*<style.*?</defs>", "", element, count=1, flags=re.DOTALL)
    element = re.sub(r' xmlns(:xlink)?="[^"]*"', "", element, count=2)
    return re.sub(r'<g id="[^"]*"', "<g", element)


def as_pdf(chart: Chart) -> bytes:
    """Return a chart as a PDF. A character that its font lacks is written as its code point."""
    return _render(chart, _name_for_pdf, "pdf", {"CreationDate": None, "Title": chart.title})


def _render(chart: Chart, format_name: NameFormatter, kind: str, metadata: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    with style.context(["default", _STYLE, _FORMATS[kind], {"svg.hashsalt": chart.name}]):
        figure = Figure(chart.size, layout="constrained")
        chart.draw(figure.add_subplot(), format_name)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            figure.savefig(file, format=kind, metadata=metadata)
    return file.getvalue()


def _name_for_pdf(name: str) -> str:
    letters = (c if ord(c) in _glyphs() else f"[{ord(c):X}]" for c in shorten(name))
    return shorten("".join(letters), 30)


@cache
def _glyphs() -> frozenset[int]:
    fonts = (font_manager.get_font(font_manager.findfont(name)) for name in _PDF_FONTS)
    return frozenset(code for font in fonts for code in font.get_charmap())
