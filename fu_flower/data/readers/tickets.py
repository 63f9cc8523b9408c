"""Reading tickets from a table, as an office saves it. No message repeats a cell that is an id."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

from fu_flower.data.readers.cells import ids_in
from fu_flower.data.readers.sheets import Sheet, read_sheets
from fu_flower.data.readers.tree import Tree
from fu_flower.data.reading import Choices, Reading
from fu_flower.requests.targets import Targets
from fu_flower.requests.ticket import Wish
from fu_flower.utils.errors import BadInput

COLUMNS = ("ticket", "group", "sample", "class", "client", "everywhere", "received", "due")
_TRUTHS = dict.fromkeys(("true", "yes", "y", "x", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "n", "0", ""), False)
_PLAIN_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d.%m.%y", "%d %B %Y", "%d %b %Y", "%d-%b-%Y")
_DAY_FIRST, _MONTH_FIRST = ("%d/%m/%Y", "%d/%m/%y"), ("%m/%d/%Y", "%m/%d/%y")
_TIME = re.compile(r"[T ]+\d\d?:\d\d.*")
_REMEDY = f"Name the columns in its first row: ticket, and any of {', '.join(COLUMNS[1:])}."


def read_wishes(path: Path) -> tuple[list[dict[int, Wish]], dict[int, str]]:
    """Return each ticket's wishes by their lines' numbers, and why any other line has none.

    Raises:
        BadInput: The file cannot be read, or its columns are not those of tickets.
    """
    sheet, cells = _columns(path)
    days = [*cells["received"], *cells["due"]]
    orders = _orders_of([_TIME.sub("", cell) for cell in days if "/" in cell])
    groups, samples = (ids_in(cells[name], Choices()) for name in ("group", "sample"))
    wishes: dict[str, dict[int, Wish]] = defaultdict(dict)
    refused = {}
    for n, line in enumerate(sheet.lines):
        row = {name: column[n] for name, column in cells.items()}
        try:
            is_blank = not (groups[n] or samples[n] or row["class"])
            if is_blank and (row["group"] or row["sample"]):
                raise BadInput("Its id is a mark for a missing value. Fill it in.")
            if (everywhere := _TRUTHS.get(row["everywhere"].lower())) is None:
                raise BadInput("`everywhere` is neither yes nor no.")
            named = (row["client"], groups[n], samples[n], row["class"])
            clients, group, sample, classes = (tuple(filter(None, [cell])) for cell in named)
            targets = Targets(
                clients=clients,
                groups=group,
                samples=sample,
                classes=classes,
                everywhere=everywhere,
            )
            received, due = (_day(row[name], name, orders) for name in ("received", "due"))
            wishes[row["ticket"]][line] = Wish(row["ticket"], targets, received, due)
        except BadInput as error:
            refused[line] = str(error)
    return list(wishes.values()), refused


def _columns(path: Path) -> tuple[Sheet, dict[str, list[str]]]:
    """Return the table that has tickets, and the cells of each of `COLUMNS`."""
    if not path.is_file():
        raise BadInput(f"There is no file {path}. Check the path.")
    sheets = read_sheets(Tree(path), path, Reading())
    listing = [sheet for sheet in sheets if "ticket" in map(str.lower, sheet.header)]
    if len(listing) != 1:
        several = f"{path} has tickets on several sheets. Save each on its own."
        raise BadInput(several if listing else f"{path} has no column `ticket`. {_REMEDY}")
    (sheet,), names = listing, [name.lower() for name in listing[0].header]
    if repeated := [name for name in COLUMNS if names.count(name) > 1]:
        raise BadInput(f"{path} has the column `{repeated[0]}` twice. Keep one.")
    # Beside a column of ids under another name, `client` alone would remove whole sites.
    is_doubtful = "client" not in names or set(names) - set(COLUMNS)
    if is_doubtful and {"group", "sample", "class"}.isdisjoint(names):
        raise BadInput(
            f"{path} has no column `group`, `sample` or `class`. {_REMEDY} If whole clients are to "
            "leave, keep no other column."
        )
    given = dict(zip(names, sheet.header, strict=True))
    blank = [""] * len(sheet.rows)
    return sheet, {name: sheet.column(given[name]) if name in given else blank for name in COLUMNS}


def _orders_of(cells: list[str]) -> list[tuple[str, ...]]:
    """Return the orders of day and month in which a table's dates with slashes can be read."""
    both: list[tuple[str, ...]] = [_DAY_FIRST, _MONTH_FIRST]
    readable = [cell for cell in cells if _parsed(cell, (*_DAY_FIRST, *_MONTH_FIRST))]
    return [order for order in both if all(_parsed(cell, order) for cell in readable)] or both


def _day(cell: str, column: str, orders: list[tuple[str, ...]]) -> date | None:
    if not (text := _TIME.sub("", cell)):
        return None
    days = {_parsed(text, (*_PLAIN_DATES, *order)) for order in orders}
    if len(days) > 1 or None in days:
        cause = "could have the day or the month first" if len(days) > 1 else "is no date"
        raise BadInput(f"`{column}` {cause}. Write it as in 2026-03-31.")
    return days.pop()


def _parsed(text: str, forms: Iterable[str]) -> date | None:
    for form in forms:
        with suppress(ValueError):
            return datetime.strptime(text, form).date()
    return None
