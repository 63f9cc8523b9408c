"""Lays out the list of methods, a comparison and a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.filesize import decimal
from rich.table import Column, Table

from fu_flower.cli.tables.parts import Json, percent, right, table, verdict, warning
from fu_flower.requests.request import SCOPES
from fu_flower.store.audit_metrics import COMPARED, METRICS
from fu_flower.store.audit_schema import MethodComparison, Row

_UNBOUNDED = 10_000


@dataclass(frozen=True)
class _WholeOrParts:
    """A table that is printed as narrower `parts` where the terminal would fold its cells."""

    whole: Table
    parts: Sequence[Table]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        needed = console.measure(self.whole, options=options.update_width(_UNBOUNDED)).maximum
        yield from [self.whole] if needed <= options.max_width else self.parts


def methods(content: list[Json]) -> RenderableType:
    """Return the table of the methods' needs, and for a run whether each is possible."""
    for_run = "possible" in content[0]
    name = Column("Method", no_wrap=True)
    listing = table(name, "Forgets", "Needs", "Possible here" if for_run else "What it does")
    for row in content:
        last = ("yes" if row["possible"] else f"no: {row['reason']}") if for_run else row["summary"]
        scopes = ", ".join(SCOPES[scope] for scope in row["scopes"])
        scopes = "anything" if len(row["scopes"]) == len(SCOPES) else scopes
        listing.add_row(row["name"], scopes, ", ".join(row["needs"]), last)
    return listing


def comparison(content: Json) -> RenderableType:
    """Return a line for each model of a comparison. Methods stand below their references."""
    result = MethodComparison.model_validate(content)
    rows = result.rows
    names = [n for n in COMPARED if any(row.metrics.get(n) is not None for row in rows)]
    costs = [name for name in names if METRICS[name].group == "cost"]
    results = _compared(rows, [name for name in names if name not in costs])
    parts = [results, _compared(rows, costs, verdicts=False)] if costs else [results]
    listing = _WholeOrParts(_compared(rows, names), parts)
    judged = [row for row in rows if row.role == "unlearned"]
    notes = [
        f"{', '.join(row.id for row in users)}: from {original}, and judged against "
        f"{', '.join(references) or 'no retraining'}."
        for (original, references), users in groupby(
            judged, lambda row: (row.original, row.references)
        )
        if original and (original != "original" or references[:1] not in ([], ["reference-1"]))
    ]
    notes += [f"{row.id}: {row.reason}" for row in judged if not row.verdict]
    title = f"Without {result.removed}, on test data"
    return Group(title, listing, *notes, *result.limits, *map(warning, result.warnings or ()))


def sweep(content: list[Json]) -> RenderableType:
    """Return the tables of a sweep's means, and of its paired differences from retraining."""
    parts: list[RenderableType] = []
    for setting in dict.fromkeys(row["settings"] for row in content):
        rows = [row for row in content if row["settings"] == setting]
        parts += [f"{setting}\n"] * bool(setting)
        parts += [
            "Mean ± standard deviation over leavers and seeds, rates in per cent",
            _means(rows),
        ]
        parts += ["Paired differences from retraining in points, ± 95% interval", _gaps(rows)]
    return Group(*parts)


def _compared(rows: Sequence[Row], names: list[str], verdicts: bool = True) -> Table:
    headers = (right(COMPARED[name]) for name in names)
    listing = table("Model", *["Verdict"] * verdicts, *headers, dense=True)
    for previous, row in zip([rows[0], *rows], rows, strict=False):
        if previous.role == "unlearned" and (row.role != "unlearned" or not row.verdict):
            listing.rows[-1].end_section = bool(previous.verdict)
        figures = (_figure(name, row.metrics.get(name)) for name in names)
        listing.add_row(row.id, *[verdict(row.verdict or "no result")] * verdicts, *figures)
    return listing


def _means(rows: list[Json]) -> _WholeOrParts:
    names = [name for name in COMPARED if any(name in row["means"] for row in rows)]
    rates = [name for name in names if METRICS[name].unit == "rate"]
    others = _mean_table(rows, [name for name in names if name not in rates])
    parts = [others, _mean_table(rows, rates, verdicts=False)] if rates else [others]
    return _WholeOrParts(_mean_table(rows, names), parts)


def _mean_table(rows: list[Json], names: list[str], verdicts: bool = True) -> Table:
    headers = (right(COMPARED[name]) for name in names)
    listing = table("Model", right("n"), *headers, *["Verdicts"] * verdicts, dense=True)
    for row in rows:
        figures = (
            _figure(name, row["means"].get(name, {}).get("value"))
            if name == "seconds"
            else _spread(row["means"].get(name), "deviation", "", METRICS[name].unit == "rate")
            for name in names
        )
        counts = ", ".join(f"{count} {name}" for name, count in row["verdicts"].items())
        listing.add_row(row["model"], str(row["cases"]), *figures, *[counts] * verdicts)
    return listing


def _gaps(rows: list[Json]) -> Table:
    names = [name for name in COMPARED if any(f"{name}_gap" in row["means"] for row in rows)]
    listing = table("Model", *(right(COMPARED[name]) for name in names), right("Distance"))
    for row in (row for row in rows if row["role"] != "reference"):
        gaps = (_spread(row["means"].get(f"{name}_gap"), "half_width", "+") for name in names)
        listing.add_row(
            row["model"], *gaps, _spread(row["means"].get("distance"), "half_width", "")
        )
    return listing


def _spread(mean: Json | None, kind: str, sign: str, is_rate: bool = True) -> str:
    if mean is None:
        return "-"
    scale, digits = (100, 1) if is_rate else (1, 2)
    text = f"{scale * mean['value']:{sign}z.{digits}f}"
    return text if mean[kind] is None else f"{text} ± {scale * mean[kind]:.{digits}f}"


def _figure(name: str, value: float | None) -> str:
    unit = METRICS[name].unit
    if value is None or unit == "rate":
        return percent(value)
    if name == "trace":
        return f"{value:z.2f}"
    if unit == "bytes":
        return decimal(round(value), precision=0).replace("bytes", "B")
    return {"seconds": f"{value:.1f} s", "rounds": f"{value:.0f}"}.get(unit, f"{value:.3f}")
