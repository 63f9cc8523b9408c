"""Provides the columns and cells that all tables share."""

from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

Json = dict[str, Any]

_COLOURS = {
    "forgotten": "green",
    "not-forgotten": "red",
    "damaged": "red",
    "inconclusive": "yellow",
}


def table(*headers: str | Column, dense: bool = False) -> Table:
    """Return an empty table. A `dense` one saves a space between its columns."""
    columns = (Column(h, overflow="fold") if isinstance(h, str) else h for h in headers)
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=dense)


def right(header: str) -> Column:
    """Return a right-aligned column, for numbers."""
    return Column(header, justify="right", overflow="fold")


def percent(rate: float | None) -> str:
    """Return a rate in per cent, or a dash for None."""
    return "-" if rate is None else f"{rate:.1%}"


def warning(text: str) -> Text:
    """Return a warning in its colour."""
    return Text(f"Warning: {text}", style="yellow")


def verdict(name: str) -> Text:
    """Return a verdict in its colour."""
    return Text(name, style=_COLOURS.get(name, ""))
