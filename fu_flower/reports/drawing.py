"""Renders a chart as SVG for the page and as PDF, whatever the user's matplotlib settings."""

import io
import re
import warnings
from collections.abc import Collection
from functools import cache
from typing import Any

from matplotlib import font_manager, style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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
    return shorten(
        "".join(c if ord(c) in _glyphs() else f"[{ord(c):X}]" for c in shorten(name)), 30
    )


@cache
def _glyphs() -> frozenset[int]:
    fonts = (font_manager.get_font(font_manager.findfont(name)) for name in _PDF_FONTS)
    return frozenset(code for font in fonts for code in font.get_charmap())
