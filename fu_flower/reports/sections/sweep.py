"""Builds the sections of a sweep's report: each model's means and intervals over the seeds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean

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
)
from fu_flower.reports.descriptions import TRACE, describe_metric
from fu_flower.reports.drawing import marker
from fu_flower.reports.marks import GREY, ORIGINAL_MARK, REFERENCE_MARK, Mark, nth_mark
from fu_flower.reports.text import MISSING, amount
from fu_flower.stats.mean import Mean
from fu_flower.store.audit_metrics import METRICS
from fu_flower.store.sweep_results import Line, grouped

Models = Mapping[str, Sequence[Line]]

_GAPS = ("retained_acc_gap", "forgotten_acc_gap", "asr_gap", "mia_auc_gap")
MEASURES = (*METRICS, *_GAPS)
_SHOWN = {
    TRACE: "Trace",
    "retained_acc": "Retained",
    "forgotten_acc": "Leaver",
    "forgotten_acc_as_retained": "Leaver as retained",
    "forgotten_acc_general": "Leaver, general",
    "asr": "ASR",
    "mia_auc": "MIA AUC",
    "seconds": "Time",
}
_DRAWN = (TRACE, "retained_acc", "forgotten_acc", "asr")
_LEAD = (
    "Each figure is a mean over the seeds, with the half-width of its 95% t-interval. The leavers "
    "of one seed share an original, so they are averaged first. One seed gives no interval. In the "
    "plots, a grey tick is one seed. The trace is 0 for retraining and 1 for the original. The "
    "leaver's accuracy is under its own condition, the retained clients' and the general one."
)


def sections(lines: Sequence[Line]) -> list[Section]:
    """Return the section with all the figures, and one for each choice of settings."""
    groups = grouped(lines)
    blocks: list[Block] = [Note(_LEAD), _all_means(groups)]
    if len({line.get("rule") for line in lines}) > 1:
        mixed = "These verdicts were given under different rules. `results.csv` has each one's."
        blocks.insert(0, Note(mixed, "warning"))
    methods = dict.fromkeys(line["model"] for line in lines if line["role"] == "unlearned")
    marks = {model: nth_mark(n) for n, model in enumerate(methods)}
    return [
        Section("reading", "How to read this page", blocks),
        *(
            _section(f"means-{number}", setting, models, marks)
            for number, (setting, models) in enumerate(groups.items(), start=1)
        ),
    ]


def _by_seed(lines: Sequence[Line], measure: str) -> list[float]:
    """Return the mean of each seed that has the measure."""
    seeds: dict[str, list[float]] = {}
    for line in (line for line in lines if line[measure] is not None):
        seeds.setdefault(line["seed"], []).append(line[measure])
    return [fmean(values) for values in seeds.values()]


def _all_means(groups: Mapping[str, Models]) -> Table:
    rows: list[list[Cell]] = []
    for setting, models in groups.items():
        for model, lines in models.items():
            for measure in MEASURES:
                if values := _by_seed(lines, measure):
                    mean = Mean.of(values)
                    figures = (len(values), mean.value, mean.deviation, mean.half_width)
                    cells = (Number(v, MISSING if v is None else f"{v:.4g}") for v in figures)
                    rows.append([setting, model, measure, *cells])
    columns = ("settings", "model", "measure", "seeds", "mean", "deviation", "half_width")
    return Table("means", "Every measure's mean and interval", columns, rows, "links")


def _section(name: str, setting: str, models: Models, marks: Mapping[str, Mark]) -> Section:
    shown = [m for m in _SHOWN if any(_by_seed(lines, m) for lines in models.values())]
    rows = [
        [model, _verdicts(lines), *(_cell(lines, measure) for measure in shown)]
        for model, lines in models.items()
    ]
    columns = ("Model", "Verdicts", *(_SHOWN[measure] for measure in shown))
    table = Table(name, f"Means for {setting or 'all cells'}", columns, rows, "open")
    charts = [
        Chart(
            f"{name}-{measure}",
            describe_metric(measure).title,
            partial(_draw, models, measure, marks),
            (3.6, 0.7 + 0.24 * len(models)),
        )
        for measure in _DRAWN
        if measure in shown
    ]
    return Section(name, setting or "All cells", [table, Charts(charts)])


def _verdicts(lines: Sequence[Line]) -> str:
    counts = Counter(line["verdict"] or "failed" for line in lines)
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())


def _cell(lines: Sequence[Line], measure: str) -> Cell:
    if not (values := _by_seed(lines, measure)):
        return Number(None, MISSING)
    mean, unit = Mean.of(values), describe_metric(measure).unit
    text = amount(mean.value, unit)
    if mean.half_width is not None:
        text += f" ± {amount(mean.half_width, unit).removesuffix('%')}"
    return Number(mean.value, text)


def _draw(
    models: Models, measure: str, marks: Mapping[str, Mark], axes: Axes, format_name: NameFormatter
) -> None:
    for place, (model, lines) in enumerate(models.items()):
        if values := _by_seed(lines, measure):
            control = ORIGINAL_MARK if lines[0]["role"] == "original" else REFERENCE_MARK
            mean, mark = Mean.of(values), marks.get(model, control)
            axes.plot(values, [place] * len(values), "|", color=GREY, markersize=5, alpha=0.6)
            axes.errorbar(mean.value, place, xerr=mean.half_width, linewidth=1, **marker(mark))
    axes.set_yticks(range(len(models)), [format_name(model) for model in models])
    axes.set(ylim=(len(models) - 0.5, -0.5), xlabel=describe_metric(measure).title)
    if describe_metric(measure).unit == "rate":
        low, high = axes.get_xlim()
        axes.set_xlim(max(low, -0.02), min(high, 1.02))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.locator_params("x", nbins=4)
    axes.grid(axis="x")
