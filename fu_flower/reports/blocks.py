"""Defines the blocks of a report. Sections make them, and the page and the exports render them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fu_flower.reports.marks import Mark
from fu_flower.reports.text import amount
from fu_flower.store.audit_schema import Interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NameFormatter = Callable[[str], str]
"""A function that turns a user's name into text that the figure's format can show."""


@dataclass(frozen=True)
class Number:
    """A cell with a value for programs and a text for readers."""

    value: float | None
    text: str

    def __str__(self) -> str:
        return self.text


Cell = str | Number


def metric_cell(value: float | None, unit: str) -> Number:
    """Return the cell of a metric's value. It is exported as a float, even if it is a count."""
    return Number(None if value is None else float(value), amount(value, unit))


def count_cell(count: int) -> Number:
    """Return the cell of a whole number."""
    return Number(count, f"{count:,}")


@dataclass(frozen=True)
class Table:
    """A table, exported as `name`. `shown` is `open`, `facts`, `folded`, or `links` alone."""

    name: str
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    shown: str = "folded"

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds numbers."""
        places = range(len(self.columns))
        return [any(isinstance(row[at], Number) for row in self.rows) for at in places]


@dataclass(frozen=True)
class Chart:
    """A figure, exported as `name`. Its size is in inches."""

    name: str
    title: str
    draw: Callable[["Axes", NameFormatter], None]
    size: tuple[float, float] = (4.2, 3.2)


@dataclass(frozen=True)
class Charts:
    """A row of figures that stand side by side where there is room."""

    charts: Sequence[Chart]


@dataclass(frozen=True)
class Picture:
    """A PNG image, and the figure that exports it."""

    png: bytes
    chart: Chart


@dataclass(frozen=True)
class GaugeLine:
    """One line of a gauge: a model's value and interval, or in `ticks` its references' values."""

    label: str
    mark: Mark
    text: str
    note: str = ""
    value: float | None = None
    interval: Interval | None = None
    band: Interval | None = None
    ticks: Sequence[float] = ()


@dataclass(frozen=True)
class Gauge:
    """A plot of several models' values on one horizontal scale, whose ends are `span`.

    That of an equivalence test has the stored `outcome`, and its band is the margin.
    """

    title: str
    meaning: str
    lines: Sequence[GaugeLine]
    span: Interval
    ends: tuple[str, str]
    logarithmic: bool = False
    outcome: str | None = None

    def place(self, value: float) -> float:
        """Return where `value` lies on the scale, from 0 to 1."""
        low, high = self.span
        value = min(high, max(low, value))
        if self.logarithmic:
            return math.log(value / low) / math.log(high / low)
        return (value - low) / (high - low)


@dataclass(frozen=True)
class Gauges:
    """The gauges of a group of metrics, and the figure that exports them."""

    title: str
    gauges: Sequence[Gauge]
    chart: Chart


@dataclass(frozen=True)
class ModelTests:
    """The equivalence tests of one model.

    `uninformative` names those that cannot tell the original from retraining.
    """

    model: str
    mark: Mark
    gauges: Sequence[Gauge]
    uninformative: Sequence[str]
    remark: str


@dataclass(frozen=True)
class VerdictCard:
    """One model's verdict in plain words. `canaries` is what they showed, if there were any."""

    model: str
    verdict: str
    headline: str
    meaning: str
    canaries: str


@dataclass(frozen=True)
class VerdictReason:
    """One model's verdict as stored, with its main metrics as (title, value, values to compare)."""

    model: str
    mark: Mark
    verdict: str
    reason: str
    figures: Sequence[tuple[str, str, str]]


@dataclass(frozen=True)
class Facts:
    """A short list of (label, text) under a title. The text may hold users' names."""

    title: str
    items: Sequence[tuple[str, str]]


class TracePicture(Gauge):
    """Each judged model's trace, between retraining and the original. `meaning` is the caption.

    Each line has the tolerated zone as its band, and its references' values as its ticks.
    """


@dataclass(frozen=True)
class Caveats:
    """What the evidence cannot show: this audit's `warnings` and `limits`, and any audit's.

    `terms` explains the technical words in what the audit stored.
    """

    title: str
    warnings: Sequence[str]
    limits: Sequence[str]
    general: Sequence[str]
    terms: str


@dataclass(frozen=True)
class Note:
    """A paragraph whose `tone` is `plain`, `absent` or `warning`, or the heading of `points`."""

    text: str
    tone: str = "plain"
    points: Sequence[str] = ()


@dataclass(frozen=True)
class Command:
    """A block of lines to run in a shell."""

    text: str


Prose = Note | Command | Facts | Caveats | VerdictCard | VerdictReason
Block = Prose | Table | Charts | Picture | Gauges | ModelTests | TracePicture


@dataclass(frozen=True)
class Section:
    """A part of the page. `name` is its anchor."""

    name: str
    title: str
    blocks: Sequence[Block]

    @property
    def is_empty(self) -> bool:
        """Whether it only says why it has nothing to show."""
        return all(isinstance(block, Note) and block.tone == "absent" for block in self.blocks)


def absent(name: str, title: str, reason: str) -> Section:
    """Return a section that only says why it is empty."""
    return Section(name, title, [Note(reason, "absent")])


def charts_in(blocks: Iterable[Block]) -> list[Chart]:
    """Return every figure that `blocks` export."""
    charts: list[Chart] = []
    for block in blocks:
        if isinstance(block, Charts):
            charts += block.charts
        elif isinstance(block, Gauges | Picture) and block.chart:
            charts.append(block.chart)
    return charts
