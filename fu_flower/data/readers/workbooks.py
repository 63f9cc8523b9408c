"""The cells of a workbook's sheets, as a spreadsheet shows them."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fu_flower.data.reading import Reading

_LOOKED_AT = 200
"""The rows in which a column's format and formulas are looked for."""
_PADDED = re.compile(r"00+")


class Worksheet(NamedTuple):
    """One sheet's values, by row and column.

    Attributes:
        title: The sheet's name, unless it is the only one.
        merged: The first and last row, and the first and last column, of each merged range.
        uncomputed: The columns whose formulas have no stored values.
    """

    title: str
    rows: list[list[Any]]
    merged: list[tuple[int, int, int, int]]
    uncomputed: set[int]


def read_worksheets(
    raw: bytes, name: str, reading: Reading, most: int | None, check: Callable[[int, int], None]
) -> Iterator[Worksheet]:
    """Yield the `most` first rows of each sheet. `check` gets its numbers of rows and columns."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    book, styled = CalamineWorkbook.from_filelike(io.BytesIO(raw)), _first_cells(raw)
    for about in book.sheets_metadata:
        if about.visible != SheetVisibleEnum.Visible and reading.choices.hidden == "skip":
            reading.account.note(
                f"The hidden sheet {about.name} of {name} is left out. data.hidden=use reads it."
            )
            continue
        sheet = book.get_sheet_by_name(about.name)
        last_row, last_column = sheet.end or (0, 0)
        check(last_row, last_column + 1)
        rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, nrows=most)
        head = [c for c in styled.get(about.name, ()) if c.row <= len(rows)]
        head = [cell for cell in head if cell.column <= len(rows[0])]
        if reading.choices.zeros == "keep":
            _pad(rows, head)
        merged = [(a[0], b[0], a[1], b[1]) for a, b in sheet.merged_cell_ranges or ()]
        formulas = [cell for cell in head if cell.data_type == "f"]
        computed = {c.column - 1 for c in formulas if rows[c.row - 1][c.column - 1] != ""}
        uncomputed = {cell.column - 1 for cell in formulas if cell.row > 1} - computed
        yield Worksheet(about.name * (len(book.sheet_names) > 1), rows, merged, uncomputed)


def _first_cells(raw: bytes) -> dict[str, list[Any]]:
    """Return the filled cells at the top of each sheet of an `.xlsx`, with formats and formulas."""
    import openpyxl

    if b"xl/workbook.xml" not in raw:
        return {}
    with warnings.catch_warnings(action="ignore"):
        sheets = openpyxl.load_workbook(io.BytesIO(raw), read_only=True).worksheets
        return {
            sheet.title: [
                cell
                for row in sheet.iter_rows(max_row=_LOOKED_AT)
                for cell in row
                if cell.value is not None
            ]
            for sheet in sheets
        }


def _pad(rows: list[list[Any]], head: list[Any]) -> None:
    """Give whole numbers the leading zeros that their column's format shows, such as `00000`."""
    formats = {cell.column - 1: cell.number_format for cell in head if cell.data_type == "n"}
    for column, shown in formats.items():
        for row in rows if _PADDED.fullmatch(shown) else ():
            if isinstance(value := row[column], int | float) and value == int(value):
                row[column] = f"{int(value):0{len(shown)}d}"
