"""Builds the sections that set methods side by side: in a comparison, and over a sweep's seeds."""

from collections import Counter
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
from fu_flower.reports.drawing import legend, marker
from fu_flower.reports.marks import GREY, ORIGINAL_MARK, REFERENCE_MARK, Mark, nth_mark
from fu_flower.reports.text import MISSING, TRACE, amount, describe_metric, listing
from fu_flower.stats.mean import Mean
from fu_flower.store.audit_metrics import COMPARED, METRICS
from fu_flower.store.audit_schema import ComparedRow, MethodComparison
from fu_flower.store.sweep_results import Line, by_seed, grouped

_LEAST_SECONDS = 0.01
_OTHER_ORIGINAL = (
    "A method that needs another kind of training has its own original and references, which bear "
    "its name. Its figures are not on the same footing as the others'."
)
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
    "domain_inconsistency": "DI",
    "seconds": "Time",
}
_DRAWN = (TRACE, "retained_acc", "forgotten_acc", "asr")
_SWEEP_LEAD = (
    "Each figure is a mean over the seeds, with the half-width of its 95% t-interval. The leavers "
    "of one seed share an original, so they are averaged first. One seed gives no interval. In the "
    "plots, a grey tick is one seed. The trace is 0 for retraining and 1 for the original. The "
    "leaver's accuracy is under its own condition, the retained clients' and the general one."
)


def comparison(compared: MethodComparison) -> Section:
    """Return the table of `fu compare`, and the plot of cost against distance from retraining."""
    judged = [row for row in compared.rows if row.verdict]
    methods = [row for row in judged if row.role == "unlearned"]
    removed = compared.subject or f"client {listing(compared.leavers)}"
    lead = (
        f"Each method removed {removed} from a copy, and got the same audit. "
        "A model is judged against the references above it. Distance is the mean gap to them, in "
        "points, over retained accuracy, the leaver's accuracy, membership AUC and ASR. "
    )
    if any(row.metrics.get(TRACE) is not None for row in judged):
        lead += f"Trace: {describe_metric(TRACE).meaning} "
    lead += (
        f"The verdicts were given under rule {compared.rule}. A verdict is evidence, not a proof, "
        "and rests on more tests than these."
    )
    blocks: list[Block] = [Note(lead), _comparison_table(judged)]
    if any(row.id != "original" for row in judged if row.role == "original"):
        blocks.append(Note(_OTHER_ORIGINAL))
    if points := [(r, nth_mark(n)) for n, r in enumerate(methods) if r.distance is not None]:
        size = (6.5, 3.6 + 0.19 * (len(points) // 4))
        title = "Cost against distance from retraining. Lower left is better."
        draw = partial(_draw_costs, points, judged[0])
        blocks.append(Charts([Chart("comparison", title, draw, size)]))
    if failed := [f"{row.id}: {row.reason}" for row in compared.rows if not row.verdict]:
        blocks.append(Note("Methods without a result", points=failed))
    if compared.limits:
        blocks.append(Note("What the comparison could not do", points=compared.limits))
    reasons = [[row.id, row.basis, row.reason] for row in methods]
    table = Table("comparison-reasons", "The reasons", ("Method", "Basis", "Reason"), reasons)
    return Section("comparison", "Methods compared", [*blocks, table])


def sweep(lines: Sequence[Line]) -> list[Section]:
    """Return the section with all the figures, and one for each choice of settings."""
    groups = grouped(lines)
    blocks: list[Block] = [Note(_SWEEP_LEAD), _all_means(groups)]
    if len({line.get("rule") for line in lines}) > 1:
        mixed = "These verdicts were given under different rules. `results.csv` has each one's."
        blocks.insert(0, Note(mixed, "warning"))
    methods = dict.fromkeys(line["model"] for line in lines if line["role"] == "unlearned")
    marks = {model: nth_mark(n) for n, model in enumerate(methods)}
    return [
        Section("reading", "How to read this page", blocks),
        *(
            _means_section(f"means-{number}", setting, models, marks)
            for number, (setting, models) in enumerate(groups.items(), start=1)
        ),
    ]


def _comparison_table(rows: Sequence[ComparedRow]) -> Table:
    names = [name for name in COMPARED if any(r.metrics.get(name) is not None for r in rows)]
    cells: list[list[Cell]] = [
        [
            row.id,
            row.verdict or MISSING,
            Number(row.distance, amount(row.distance, "rate").removesuffix("%")),
            *(metric_cell(row.metrics.get(name), describe_metric(name).unit) for name in names),
        ]
        for row in rows
    ]
    columns = ("Model", "Verdict", "Distance", *(COMPARED[name] for name in names))
    return Table("comparison", "All models", columns, cells, "open")


def _draw_costs(
    points: Sequence[tuple[ComparedRow, Mark]],
    original: ComparedRow,
    axes: Axes,
    format_name: NameFormatter,
) -> None:
    entries = []
    for row, mark in points:
        seconds = max(row.metrics.get("seconds") or 0, _LEAST_SECONDS)
        options = marker(mark, 9)
        (dot,) = axes.plot(seconds, 100 * (row.distance or 0), ls="", clip_on=False, **options)
        entries.append((row.id, dot))
    if original.distance is not None:
        line = axes.axhline(100 * original.distance, color=GREY, linewidth=1, dashes=(1, 1.6))
        entries.append((original.id, line))
    axes.set(xscale="log", xlabel="Seconds", ylabel="Distance from retraining, in points")
    axes.xaxis.set_major_formatter(lambda seconds, _: f"{seconds:g}")
    axes.set_ylim(bottom=0)
    axes.grid()
    legend(axes, entries, format_name)


def _all_means(groups: Mapping[str, Models]) -> Table:
    rows: list[list[Cell]] = []
    for setting, models in groups.items():
        for model, lines in models.items():
            for measure in MEASURES:
                if values := by_seed(lines, measure):
                    mean = Mean.of(values)
                    figures = (len(values), mean.value, mean.deviation, mean.half_width)
                    cells = (Number(v, MISSING if v is None else f"{v:.4g}") for v in figures)
                    rows.append([setting, model, measure, *cells])
    columns = ("settings", "model", "measure", "seeds", "mean", "deviation", "half_width")
    return Table("means", "Every measure's mean and interval", columns, rows, "links")


def _means_section(name: str, setting: str, models: Models, marks: Mapping[str, Mark]) -> Section:
    shown = [m for m in _SHOWN if any(by_seed(lines, m) for lines in models.values())]
    rows = [
        [model, _verdicts(lines), *(_mean_cell(lines, measure) for measure in shown)]
        for model, lines in models.items()
    ]
    columns = ("Model", "Verdicts", *(_SHOWN[measure] for measure in shown))
    table = Table(name, f"Means for {setting or 'all cells'}", columns, rows, "open")
    charts = [
        Chart(
            f"{name}-{measure}",
            describe_metric(measure).title,
            partial(_draw_means, models, measure, marks),
            (3.6, 0.7 + 0.24 * len(models)),
        )
        for measure in _DRAWN
        if measure in shown
    ]
    return Section(name, setting or "All cells", [table, Charts(charts)])


def _verdicts(lines: Sequence[Line]) -> str:
    counts = Counter(line["verdict"] or "failed" for line in lines)
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())


def _mean_cell(lines: Sequence[Line], measure: str) -> Cell:
    if not (values := by_seed(lines, measure)):
        return Number(None, MISSING)
    mean, unit = Mean.of(values), describe_metric(measure).unit
    text = amount(mean.value, unit)
    if mean.half_width is not None:
        text += f" ± {amount(mean.half_width, unit).removesuffix('%')}"
    return Number(mean.value, text)


def _draw_means(
    models: Models, measure: str, marks: Mapping[str, Mark], axes: Axes, format_name: NameFormatter
) -> None:
    for place, (model, lines) in enumerate(models.items()):
        if values := by_seed(lines, measure):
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
