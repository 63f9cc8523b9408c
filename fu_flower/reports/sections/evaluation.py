"""Builds the sections on the current model's evaluation: overall, by class and by client."""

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
    metric_cell,
)
from fu_flower.reports.marks import GUESS_MARK, nth_mark
from fu_flower.reports.series import MOST_NAMES, Series, draw_dots, size_for
from fu_flower.reports.text import MISSING, counted
from fu_flower.store.evaluations import ClassFigures, Evaluation, Figures

_TITLES = {
    "accuracy": "Accuracy",
    "general_accuracy": "General accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "auroc": "AUROC",
    "majority_rate": "Majority rate",
}
_MARKS = {"accuracy": nth_mark(0), "general_accuracy": nth_mark(1), "majority_rate": GUESS_MARK}
_MEANINGS = (
    "Balanced accuracy gives each class the same weight. AUROC says how well the model's scores "
    "tell each class from the rest: 0.5 is a guess, and 1 is perfect. The majority rate is the "
    "accuracy of always answering the commonest class."
)


def overall(found: Evaluation) -> Section:
    """Return the section with the evaluation's main figures."""
    lead = (
        f"The model `{found.model_hash[:12]}`, after {counted(found.rounds, 'round')}, on "
        f"{counted(found.examples, 'test sample')} of {counted(len(found.per_client), 'client')}. "
    )
    names = ("accuracy", "balanced_accuracy", "auroc")
    if found.personalised:
        lead += (
            "Its condition tells it each client's mix of classes. The general figures are without "
            "any condition, as a new client would get them. "
        )
        columns = ["Figure", "Own condition", "General"]
        rows: list[list[Cell]] = [
            [_TITLES[name], _cell(found, name), _cell(found, f"general_{name}")]
            for name in (*names, "majority_rate")
        ]
    else:
        columns = ["Figure", "Value"]
        rows = [[_TITLES[name], _cell(found, name)] for name in names]
        rows += [
            ["Majority rate, one class for each client", _cell(found, "majority_rate")],
            ["Majority rate, one class for all", _cell(found, "general_majority_rate")],
        ]
    blocks: list[Block] = [
        Note(lead + _MEANINGS),
        Table("evaluation", "On test data", columns, rows, "open"),
    ]
    if found.limits:
        blocks.append(Note("What the figures leave out", points=found.limits))
    return Section("evaluation", "Evaluation", blocks)


def breakdowns(found: Evaluation) -> list[Section]:
    """Return the section on each class, if sites disclosed their classes, and on each client."""
    by_class = "The accuracy on a class is its recall. Precision is how often that answer is right."
    by_client = (
        "A client's majority rate is what it would get by always answering its own commonest "
        "class. Its balanced accuracy and AUROC are over the classes that it holds."
    )
    kinds: list[tuple[str, Mapping[str, Figures | ClassFigures], str]] = [
        ("class", found.per_class, by_class),
        ("client", found.per_client, by_client),
    ]
    return [_breakdown(kind, rows, lead, found.personalised) for kind, rows, lead in kinds if rows]


def _breakdown(
    kind: str, figures: Mapping[str, Figures | ClassFigures], lead: str, personalised: bool
) -> Section:
    fields = type(next(iter(figures.values()))).model_fields
    names = [n for n in _TITLES if n in fields and (personalised or n != "general_accuracy")]
    shown = [key for key, own in figures.items() if own.examples]
    if len(shown) > MOST_NAMES:
        shown = sorted(shown, key=lambda key: figures[key].accuracy or 0)[:MOST_NAMES]
        lead += f" The figure has the {MOST_NAMES} least accurate. The table has all."
    series = [
        Series(_TITLES[name], mark, False, {key: getattr(figures[key], name) for key in shown})
        for name, mark in _MARKS.items()
        if name in names
    ]
    rows: list[list[Cell]] = [
        [key, Number(own.examples, f"{own.examples:,}"), *(_cell(own, name) for name in names)]
        for key, own in figures.items()
    ]
    file, draw = f"by-{kind}", partial(_draw_accuracies, kind, shown, series)
    chart = Chart(file, f"Test accuracy by {kind}", draw, size_for(series, len(shown)))
    columns = (kind.capitalize(), "Samples", *(_TITLES[name] for name in names))
    table = Table(file, "The figures", columns, rows, "open" if len(rows) <= 12 else "folded")
    return Section(file, f"By {kind}", [Note(lead), Charts([chart]), table])


def _cell(figures: Figures | ClassFigures, name: str) -> Number:
    value: float | None = getattr(figures, name)
    if name.endswith("auroc"):
        return Number(value, MISSING if value is None else f"{value:.3f}")
    return metric_cell(value, "rate")


def _draw_accuracies(
    kind: str,
    names: Sequence[str],
    series: Sequence[Series[Mapping[str, float | None]]],
    axes: Axes,
    format_name: NameFormatter,
) -> None:
    draw_dots(axes, format_name, names, series)
    axes.set(xlabel="Test accuracy", ylabel=kind.capitalize(), xlim=(-0.03, 1.03))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
