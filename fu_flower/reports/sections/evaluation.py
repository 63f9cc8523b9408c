"""Builds the sections on the current model: its evaluation, and how its training went."""

from collections.abc import Mapping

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
    count_cell,
    metric_cell,
)
from fu_flower.reports.drawing import MOST_NAMES, Points, Series, draw_dots, rounds_chart, size_for
from fu_flower.reports.marks import REFERENCE_MARK, nth_mark
from fu_flower.reports.text import MISSING, counted
from fu_flower.store.evaluations import ClassFigures, Evaluation, Figures
from fu_flower.store.metrics import Line, learning_curve

Breakdown = Mapping[str, Figures | ClassFigures]
_TITLES = {
    "accuracy": "Accuracy",
    "general_accuracy": "General accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "auroc": "AUROC",
    "majority_rate": "Majority rate",
}
_MARKS = {"accuracy": nth_mark(0), "general_accuracy": nth_mark(1), "majority_rate": REFERENCE_MARK}
_MEANINGS = (
    "Balanced accuracy gives each class the same weight. AUROC says how well the model's scores "
    "tell each class from the rest: 0.5 is a guess, and 1 is perfect. The majority rate is the "
    "accuracy of always answering the commonest class."
)
_LEADS = {
    "class": "The accuracy on a class is its recall. Precision is how often that answer is right.",
    "client": "A client's majority rate is what it would get by always answering its own commonest "
    "class. Its balanced accuracy and AUROC are over the classes that it holds.",
}


def sections(evaluation: Evaluation | None) -> list[Section]:
    """Return the main figures, those of each class if sites disclosed them, and each client's."""
    if evaluation is None:
        remedy = "Run `fu evaluate`, and then `fu report`."
        reason = f"The current model has not been evaluated. {remedy}"
        return [absent("evaluation", "Evaluation", reason)]
    kinds: dict[str, Breakdown] = {"class": evaluation.per_class}
    kinds["client"] = evaluation.per_client if evaluation.has_clients_figures else {}
    parts = (
        _breakdown(kind, rows, evaluation.personalised) for kind, rows in kinds.items() if rows
    )
    return [_overall(evaluation), *parts]


def curves(stages: Mapping[str, list[Line]], is_conditioned: bool) -> Section:
    """Return the section on loss and validation accuracy in the rounds behind the current model."""
    name, title = "curves", "Learning curves"
    if not stages:
        reason = "The run records no rounds: its model was imported, or a purge erased them."
        return absent(name, title, reason)
    losses = {
        label: {line["round"]: line["loss"] for line in lines} for label, lines in stages.items()
    }
    accuracies = {label: learning_curve(lines) for label, lines in stages.items()}
    lead = "A model whose validation accuracy is still rising at the end can gain from more rounds."
    if not any(accuracies.values()):
        lead = "The clients have no validation data, so there is only the loss."
    elif is_conditioned:
        lead += " Each client validates under its own condition."
    if kept := [*stages.values()][-1][-1].get("kept_round"):
        lead += f" Training kept the weights of round {kept}, which validated best."
    charts = [rounds_chart("loss", "Training loss", _lines(losses), is_rate=False)]
    if any(accuracies.values()):
        charts.append(rounds_chart(name, "Validation accuracy", _lines(accuracies), is_rate=True))
    rows: list[list[Cell]] = [
        [
            label,
            Number(at, str(at)),
            metric_cell(losses[label].get(at), "number"),
            metric_cell(accuracies[label].get(at), "rate"),
        ]
        for label in stages
        for at in sorted({*losses[label], *accuracies[label]})
    ]
    columns = ("Stage", "Round", "Training loss", "Validation accuracy")
    table = Table(name, "The points", columns, rows, "links")
    return Section(name, title, [Note(lead), Charts(charts), table])


def _overall(evaluation: Evaluation) -> Section:
    lead = (
        f"The model `{evaluation.model_hash[:12]}`, after {counted(evaluation.rounds, 'round')}, "
        f"on {counted(evaluation.examples, 'test sample')} of "
        f"{counted(len(evaluation.per_client), 'client')}. "
    )
    names = ("accuracy", "balanced_accuracy", "auroc")
    if evaluation.personalised:
        lead += (
            "Its condition tells it each client's mix of classes. The general figures are without "
            "any condition, as a new client would get them. "
        )
        columns = ["Figure", "Own condition", "General"]
        rows: list[list[Cell]] = [
            [_TITLES[name], _cell(evaluation, name), _cell(evaluation, f"general_{name}")]
            for name in (*names, "majority_rate")
        ]
    else:
        columns = ["Figure", "Value"]
        rows = [[_TITLES[name], _cell(evaluation, name)] for name in names]
        rows += [
            ["Majority rate, one class for each client", _cell(evaluation, "majority_rate")],
            ["Majority rate, one class for all", _cell(evaluation, "general_majority_rate")],
        ]
    blocks: list[Block] = [
        Note(lead + _MEANINGS),
        Table("evaluation", "On test data", columns, rows, "open"),
    ]
    if evaluation.limits:
        blocks.append(Note("What the figures leave out", points=evaluation.limits))
    return Section("evaluation", "Evaluation", blocks)


def _breakdown(kind: str, figures: Breakdown, personalised: bool) -> Section:
    lead, fields = _LEADS[kind], type(next(iter(figures.values()))).model_fields
    names = [n for n in _TITLES if n in fields and (personalised or n != "general_accuracy")]
    shown = [key for key, row in figures.items() if row.examples]
    if len(shown) > MOST_NAMES:
        shown = sorted(shown, key=lambda key: figures[key].accuracy or 0)[:MOST_NAMES]
        lead += f" The figure has the {MOST_NAMES} least accurate. The table has all."
    series = [
        Series(_TITLES[name], mark, False, {key: getattr(figures[key], name) for key in shown})
        for name, mark in _MARKS.items()
        if name in names
    ]
    rows: list[list[Cell]] = [
        [key, count_cell(row.examples), *(_cell(row, name) for name in names)]
        for key, row in figures.items()
    ]

    def draw(axes: Axes, format_name: NameFormatter) -> None:
        draw_dots(axes, format_name, shown, series)
        axes.set(xlabel="Test accuracy", ylabel=kind.capitalize(), xlim=(-0.03, 1.03))
        axes.xaxis.set_major_formatter(PercentFormatter(1))

    file = f"by-{kind}"
    chart = Chart(file, f"Test accuracy by {kind}", draw, size_for(series, len(shown)))
    columns = (kind.capitalize(), "Samples", *(_TITLES[name] for name in names))
    table = Table(file, "The figures", columns, rows, "open" if len(rows) <= 12 else "folded")
    return Section(file, f"By {kind}", [Note(lead), Charts([chart]), table])


def _cell(figures: Figures | ClassFigures, name: str) -> Number:
    value: float | None = getattr(figures, name)
    if name.endswith("auroc"):
        return Number(value, MISSING if value is None else f"{value:.3f}")
    return metric_cell(value, "rate")


def _lines(curves: Mapping[str, Mapping[int, float]]) -> list[Series[Points]]:
    return [
        Series(label, nth_mark(n), False, list(curve.items()))
        for n, (label, curve) in enumerate(curves.items())
        if curve
    ]
