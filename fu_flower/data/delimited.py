"""Splitting delimited text into rows, so that a stray quote never swallows the rows below it."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

SEPARATORS = ",;\t|"
_SAMPLE = 200


class Record(NamedTuple):
    """The cells of one row, and the line on which it begins."""

    line: int
    cells: list[str]


def likeliest_separator(lines: Sequence[str]) -> str:
    """Return the separator under which most of the first rows have one number of cells."""

    def evenness(separator: str) -> tuple[float, int]:
        rows = [row for _, row in plain_records(lines[:_SAMPLE], separator) if row]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(((count / len(rows), width) for width, count in widths.items()), default=(0, 0))

    return max(SEPARATORS, key=evenness)


def plain_records(lines: Sequence[str], separator: str) -> Iterator[Record]:
    """Yield the rows as `csv` reads them, up to any that it cannot read."""
    reader, line = _reader(lines, 0, separator, strict=False), 1
    try:
        for cells in reader:
            yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        return


def records(lines: Sequence[str], separator: str, first: int, width: int) -> list[Record]:
    """Return the rows from the line at `first` on, in a table of `width` columns.

    A quoted cell may span lines, unless its quote is never closed, or its lines look like rows.

    Raises:
        ValueError: A line's quotes leave its cells unclear. The message begins with its number.
    """
    unquoted = [
        line.split(separator)
        for line in lines[first : first + 10 * _SAMPLE]
        if line.count('"') % 2 == 0
    ]
    usual = Counter(pair for row in unquoted if len(row) == width for pair in enumerate(row))

    def hides_rows(cells: list[str], later: Sequence[str]) -> bool:
        """Return whether the `later` lines of a record are rows of their own."""
        inner = [_one_line(line, separator, width) for line in later if line.strip()]
        if not inner or any(len(row) != width for row in inner):
            return False
        is_ditto = any(cell.startswith("\n") for cell in cells)
        is_usual = (any(usual[pair] > 1 for pair in enumerate(row) if pair[1]) for row in inner)
        return separator == "\t" or is_ditto or all(is_usual)  # Prose has commas, but no tabs.

    found, at = [], first
    while at < len(lines):
        if '"' not in lines[at]:
            cells, taken = lines[at].split(separator), 1
        else:
            cells, taken = _quoted(lines, at, separator)
            if not taken or hides_rows(cells, lines[at + 1 : at + taken]):
                cells, taken = _one_line(lines[at], separator, width), 1
                if len(cells) != width:
                    raise ValueError(f"line {at + 1}, has a quote that is not closed")
        found.append(Record(at + 1, cells))
        at += taken
    return found


def _reader(lines: Sequence[str], first: int, separator: str, strict: bool) -> Any:
    text = (f"{lines[at]}\n" for at in range(first, len(lines)))
    return csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)


def _quoted(lines: Sequence[str], first: int, separator: str) -> tuple[list[str], int]:
    """Return a row and its number of lines, which is 0 if its quotes are not in order."""
    reader = _reader(lines, first, separator, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return [], 0


def _one_line(line: str, separator: str, width: int) -> list[str]:
    """Return a line's cells. If its quotes do not give `width` cells, they count as plain text."""
    cells = next(plain_records([line], separator), Record(0, [])).cells
    return cells if len(cells) == width else [cell.strip(' "') for cell in line.split(separator)]
