"""Lays out what a researcher reads: the data, an evaluation, the methods, and their figures."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

from fu_flower.cli.tables import Json, figure, right, table, verdict, warning
from fu_flower.reports.text import amount, counted, listing, printable
from fu_flower.requests.request import SCOPES
from fu_flower.store.audit_metrics import COMPARED, METRICS
from fu_flower.store.audit_schema import MethodComparison, Row
from fu_flower.store.evaluations import ClassFigures, Evaluation, Figures

_UNBOUNDED = 10_000
_MOST_ROWS = 30
_HEADERS = {
    "accuracy": "Accuracy",
    "general_accuracy": "General",
    "balanced_accuracy": "Balanced",
    "precision": "Precision",
    "auroc": "AUROC",
    "majority_rate": "Majority rate",
}
_SHADES = "·░▒▓█"
_KINDS = {"table": "rows", "text": "texts", "token": "texts"}
_MOST_CLIENTS = 50
_MOST_CLASSES = 40


def overview(content: Json) -> RenderableType:
    """Return the counts of a data set, with a histogram of each client's classes."""
    classes, clients, size = content["classes"], content["clients"], content["image_size"]
    colour = "grey" if content["channels"] == 1 else "colour"
    kind = f"clips of {content['frames']} frames" if content["frames"] else f"{colour} images"
    kind = f"{kind}, read at {size} by {size}" if size else _KINDS.get(content["task"], "samples")
    lines: list[RenderableType] = [
        Text(f"{content['source']}: {content['samples']:,} {kind}."),
        Text(f"{len(classes):,} classes: {listing(classes, _MOST_CLASSES)}."),
        *map(Text, content["account"]["lines"]),
    ]
    counts = table("Client", *map(right, ("Train", "Validation", "Test")), "Classes", "Domains")
    for client in clients[:_MOST_CLIENTS]:
        sizes = (f"{client[part]:,}" for part in ("train", "validation", "test"))
        histogram = Text(_histogram(client["labels"]))
        counts.add_row(Text(client["id"]), *sizes, histogram, Text(listing(client["domains"], 3)))
    lines.append(counts)
    if len(clients) > _MOST_CLIENTS:
        lines.append(
            Text(f"And {len(clients) - _MOST_CLIENTS:,} more clients, which --json lists.")
        )
    key = f"Classes from left to right: {_SHADES[0]} none, {_SHADES[-1]} a client's commonest."
    lines.append(Text(key))
    if skipped := content["skipped"]:
        lines.append(Text(f"Unreadable, and skipped: {len(skipped):,}.", style="yellow"))
    if not content["duplicates"]:
        return Group(*lines, Text("No two clients hold the same sample."))
    caution = "Some samples are held by several clients. Forgetting one does not remove them."
    lines.append(Text(caution, style="yellow"))
    for shared in content["duplicates"][:10]:
        lines.append(Text(f"  {listing(shared['clients'], 5)}: {shared['images']:,}"))
    return Group(*lines)


def evaluation(content: Json) -> RenderableType:
    """Return the tables of an evaluation, with its limits and warnings below them."""
    result = Evaluation.model_validate(content)
    clients = result.per_client
    who = f"client {next(iter(clients))}" if len(clients) == 1 else f"{len(clients)} clients"
    title = (
        f"Model {result.model_hash[:12]} after {counted(result.rounds, 'round')}, "
        f"on {counted(result.examples, 'test sample')} of {printable(who)}"
    )
    parts = [_overall(result)]
    if result.per_class:
        parts.append(_breakdown("Class", result.per_class, result.personalised))
    if len(clients) > 1 and result.has_clients_figures:
        parts.append(_breakdown("Client", clients, result.personalised))
    return Group(title, *parts, *map(printable, result.limits), *map(warning, result.warnings))


def methods(content: list[Json]) -> RenderableType:
    """Return the table of the methods' needs, and for a run whether each is possible."""
    for_run = "possible" in content[0]
    name = Column("Method", no_wrap=True)
    grid = table(name, "Forgets", "Needs", "Possible here" if for_run else "What it does")
    for row in content:
        last = ("yes" if row["possible"] else f"no: {row['reason']}") if for_run else row["summary"]
        scopes = ", ".join(SCOPES[scope] for scope in row["scopes"])
        scopes = "anything" if len(row["scopes"]) == len(SCOPES) else scopes
        grid.add_row(row["name"], scopes, ", ".join(row["needs"]), last)
    return grid


def comparison(content: Json) -> RenderableType:
    """Return a line for each model of a comparison. Methods stand below their references."""
    result = MethodComparison.model_validate(content).for_readers()
    rows = result.rows
    names = [n for n in COMPARED if any(row.metrics.get(n) is not None for row in rows)]
    costs = [name for name in names if METRICS[name].group == "cost"]
    results = _compared(rows, [name for name in names if name not in costs])
    parts = [results, _compared(rows, costs, verdicts=False)] if costs else [results]
    grid = _WholeOrParts(_compared(rows, names), parts)
    judged = [row for row in rows if row.role == "unlearned"]
    notes = [
        f"{', '.join(row.id for row in users)}: from {original}, and judged against "
        f"{', '.join(references) or 'no retraining'}."
        for (original, references), users in groupby(
            judged, lambda row: (row.original, row.references)
        )
        if original and (original != "original" or references[:1] not in ([], ["reference-1"]))
    ]
    if built := [row.id for row in judged if row.basis == "by-construction"]:
        notes.append(f"By construction, and not by measurement: {', '.join(built)}.")
    notes += [f"{row.id}: {row.reason}" for row in judged if not row.verdict]
    title = f"Without {result.removed}, on test data"
    return Group(title, grid, *notes, *result.limits, *map(warning, result.warnings or ()))


def sweep(content: list[Json]) -> RenderableType:
    """Return the tables of a sweep's means, and of its paired differences from retraining."""
    parts: list[RenderableType] = []
    for setting in dict.fromkeys(row["settings"] for row in content):
        rows = [row for row in content if row["settings"] == setting]
        parts += [f"{setting}\n"] * bool(setting)
        parts.append("Means over the seeds ± their 95% interval, rates in per cent")
        parts.append(_means(rows))
        parts += ["Paired differences from retraining in points, ± their 95% interval", _gaps(rows)]
    return Group(*parts)


def sweep_cost(content: Json) -> RenderableType:
    """Return what a sweep has left to do."""
    text = f"{content['cells_left']:,} of {counted(content['cells'], 'cell')} left"
    if content["cells_left"]:
        text += f", with {counted(content['rounds'], 'round')} of training or more"
    if seconds := content["estimated_seconds"]:
        text += (
            f". Those take about {amount(seconds, 'seconds')} here, and the methods' other work "
        )
        text += "and the audits come on top"
    return Text(f"{text}.")


@dataclass(frozen=True)
class _WholeOrParts:
    """A table that is printed as narrower `parts` where the terminal would fold its cells."""

    whole: Table
    parts: Sequence[Table]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        needed = console.measure(self.whole, options=options.update_width(_UNBOUNDED)).maximum
        yield from [self.whole] if needed <= options.max_width else self.parts


def _compared(rows: Sequence[Row], names: list[str], verdicts: bool = True) -> Table:
    headers = (right(COMPARED[name]) for name in names)
    grid = table("Model", *["Verdict"] * verdicts, *headers, dense=True)
    for previous, row in zip([rows[0], *rows], rows, strict=False):
        if previous.role == "unlearned" and (row.role != "unlearned" or not row.verdict):
            grid.rows[-1].end_section = bool(previous.verdict)
        figures = (_metric(name, row.metrics.get(name)) for name in names)
        grid.add_row(row.id, *[verdict(row.verdict or "no result")] * verdicts, *figures)
    return grid


def _means(rows: list[Json]) -> _WholeOrParts:
    names = [name for name in COMPARED if any(name in row["means"] for row in rows)]
    rates = [name for name in names if METRICS[name].unit == "rate"]
    others = _mean_table(rows, [name for name in names if name not in rates])
    parts = [others, _mean_table(rows, rates, verdicts=False)] if rates else [others]
    return _WholeOrParts(_mean_table(rows, names), parts)


def _mean_table(rows: list[Json], names: list[str], verdicts: bool = True) -> Table:
    headers = (right(COMPARED[name]) for name in names)
    grid = table("Model", right("n"), *headers, *["Verdicts"] * verdicts, dense=True)
    for row in rows:
        figures = (
            _metric(name, row["means"].get(name, {}).get("value"))
            if name == "seconds"
            else _spread(row["means"].get(name), "", METRICS[name].unit == "rate")
            for name in names
        )
        counts = ", ".join(f"{count} {name}" for name, count in row["verdicts"].items())
        grid.add_row(row["model"], str(row["cases"]), *figures, *[counts] * verdicts)
    return grid


def _gaps(rows: list[Json]) -> Table:
    names = [name for name in COMPARED if any(f"{name}_gap" in row["means"] for row in rows)]
    grid = table("Model", *(right(COMPARED[name]) for name in names), right("Distance"))
    for row in (row for row in rows if row["role"] != "reference"):
        gaps = (_spread(row["means"].get(f"{name}_gap"), "+") for name in names)
        distance = _spread(row["means"].get("distance"), "")
        grid.add_row(row["model"], *gaps, distance)
    return grid


def _spread(mean: Json | None, sign: str, is_rate: bool = True) -> str:
    if mean is None:
        return "-"
    scale, digits = (100, 1) if is_rate else (1, 2)
    text = f"{scale * mean['value']:{sign}z.{digits}f}"
    width = mean["half_width"]
    return text if width is None else f"{text} ± {scale * width:.{digits}f}"


def _metric(name: str, value: float | None) -> str:
    unit = METRICS[name].unit
    if value is None or unit == "rate":
        return figure(value)
    if name == "trace":
        return f"{value:z.2f}"
    if unit == "bytes":
        return decimal(round(value), precision=0).replace("bytes", "B")
    return {"seconds": f"{value:.1f} s", "rounds": f"{value:.0f}"}.get(unit, f"{value:.3f}")


def _overall(result: Evaluation) -> Table:
    names = {"Accuracy": "accuracy", "Balanced accuracy": "balanced_accuracy", "AUROC": "auroc"}
    if result.personalised:
        names["Majority rate"] = "majority_rate"
        rows = ((k, _cell(result, n), _cell(result, f"general_{n}")) for k, n in names.items())
        return table("Overall", right("Own condition"), right("General"), rows=rows)
    names["Majority rate, one class for each client"] = "majority_rate"
    names["Majority rate, one class for all"] = "general_majority_rate"
    values = ((title, _cell(result, name)) for title, name in names.items())
    return table("Overall", right("Value"), rows=values)


def _breakdown(kind: str, rows: Mapping[str, Figures | ClassFigures], personalised: bool) -> Table:
    """Return a line for each class or client, or for the least accurate if there are many."""
    fields = type(next(iter(rows.values()))).model_fields
    names = [n for n in _HEADERS if n in fields and (personalised or n != "general_accuracy")]
    grid = table(kind, right("Samples"), *(right(_HEADERS[name]) for name in names))
    shown = list(rows)
    if len(rows) > _MOST_ROWS:
        shown.sort(key=lambda name: (not rows[name].examples, rows[name].accuracy or 0))
        grid.caption = f"The {_MOST_ROWS} least accurate of {len(rows):,}: see --json"
    for key in shown[:_MOST_ROWS]:
        cells = (_cell(rows[key], name) for name in names)
        grid.add_row(printable(key), f"{rows[key].examples:,}", *cells)
    return grid


def _cell(figures: Figures | ClassFigures, name: str) -> str:
    return figure(getattr(figures, name), ".3f" if name.endswith("auroc") else ".1%")


def _histogram(counts: list[int]) -> str:
    """Return class counts as shaded cells. Neighbouring classes share a cell if there are many."""
    step = math.ceil(len(counts) / _MOST_CLASSES)
    cells = [sum(counts[first : first + step]) for first in range(0, len(counts), step)]
    width = 2 if len(cells) <= _MOST_CLASSES // 3 else 1
    return "".join(_SHADES[math.ceil(4 * cell / max(cells))] * width for cell in cells)
