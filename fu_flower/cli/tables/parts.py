"""What all tables are made of."""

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
    """Return a column of numbers."""
    return Column(header, justify="right", overflow="fold")


def percent(rate: float | None) -> str:
    """Write a rate."""
    return "-" if rate is None else f"{rate:.1%}"


def verdict(name: str) -> Text:
    """Write a verdict in its colour."""
    return Text(name, style=_COLOURS.get(name, ""))
