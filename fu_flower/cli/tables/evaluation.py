"""Lays out an evaluation: the overall figures, and those of each class and each client."""

from collections.abc import Mapping

from rich.console import Group, RenderableType
from rich.table import Table

from fu_flower.cli.tables.parts import Json, percent, right, table, warning
from fu_flower.reports.text import counted, printable
from fu_flower.store.evaluations import ClassFigures, Evaluation, Figures

_MOST_ROWS = 30
_HEADERS = {
    "accuracy": "Accuracy",
    "general_accuracy": "General",
    "balanced_accuracy": "Balanced",
    "precision": "Precision",
    "auroc": "AUROC",
    "majority_rate": "Majority rate",
}


def evaluation(content: Json) -> RenderableType:
    """Return the tables of an evaluation, with its limits and warnings below them."""
    found = Evaluation.model_validate(content)
    clients = found.per_client
    who = f"client {next(iter(clients))}" if len(clients) == 1 else f"{len(clients)} clients"
    title = (
        f"Model {found.model_hash[:12]} after {counted(found.rounds, 'round')}, "
        f"on {counted(found.examples, 'test sample')} of {printable(who)}"
    )
    parts = [_overall(found)]
    if found.per_class:
        parts.append(_breakdown("Class", found.per_class, found.personalised))
    if len(clients) > 1:
        parts.append(_breakdown("Client", clients, found.personalised))
    return Group(title, *parts, *map(printable, found.limits), *map(warning, found.warnings))


def _overall(found: Evaluation) -> Table:
    rows = {
        "Accuracy": (percent(found.accuracy), percent(found.general_accuracy)),
        "Balanced accuracy": (
            percent(found.balanced_accuracy),
            percent(found.general_balanced_accuracy),
        ),
        "AUROC": (_cell("auroc", found.auroc), _cell("auroc", found.general_auroc)),
    }
    own, general = percent(found.majority_rate), percent(found.general_majority_rate)
    if found.personalised:
        listing = table("Overall", right("Own condition"), right("General"))
        for name, cells in (rows | {"Majority rate": (own, general)}).items():
            listing.add_row(name, *cells)
        return listing
    listing = table("Overall", right("Value"))
    for name, cells in rows.items():
        listing.add_row(name, cells[0])
    listing.add_row("Majority rate, one class for each client", own)
    listing.add_row("Majority rate, one class for all", general)
    return listing


def _breakdown(kind: str, rows: Mapping[str, Figures | ClassFigures], personalised: bool) -> Table:
    """Return a line for each class or client, or for the least accurate if there are many."""
    fields = type(next(iter(rows.values()))).model_fields
    names = [n for n in _HEADERS if n in fields and (personalised or n != "general_accuracy")]
    listing = table(kind, right("Samples"), *(right(_HEADERS[name]) for name in names))
    shown = list(rows)
    if len(rows) > _MOST_ROWS:
        shown.sort(key=lambda name: (not rows[name].examples, rows[name].accuracy or 0))
        listing.caption = f"The {_MOST_ROWS} least accurate of {len(rows):,}: see --json"
    for key in shown[:_MOST_ROWS]:
        cells = (_cell(name, getattr(rows[key], name)) for name in names)
        listing.add_row(printable(key), f"{rows[key].examples:,}", *cells)
    return listing


def _cell(name: str, value: float | None) -> str:
    return f"{value:.3f}" if name == "auroc" and value is not None else percent(value)
