"""Reading a table's cells as text, from delimited text, a workbook, Parquet or JSON Lines."""

import csv
import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from fu_flower.data.readers.cells import is_missing
from fu_flower.data.readers.columns import as_role, declared_columns, find_roles
from fu_flower.data.readers.parquet import values_of
from fu_flower.data.readers.totals import find_totals
from fu_flower.data.readers.tree import Tree
from fu_flower.data.readers.workbooks import read_worksheets
from fu_flower.data.reading import Choices, Reading, list_some
from fu_flower.data.source import path_id
from fu_flower.utils.errors import BadInput, describe
from fu_flower.utils.files import decode_text, encoding_of
from fu_flower.utils.names import standard_spelling

_SEPARATORS = ",;\t|"
_SAMPLE = 200

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_JSON_LINES = (".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", *WORKBOOKS, ".parquet", *_JSON_LINES)
MOST_BYTES, MOST_CELLS, MOST_COLUMNS = 10**9, 10**8, 10_000
_HEAD_ROWS, _LINES_TO_THE_HEADER = 200, 50


class Record(NamedTuple):
    """The cells of one row, and the line on which it begins."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    """One table, with a cell of stripped text for each column of each row.

    Attributes:
        name: The file's path below the source, and a workbook's sheet if it has several.
        lines: The number of each row, as an editor or a spreadsheet shows it.
        separator: That of delimited text. Other files have typed cells.
        guess: The encoding of delimited text, if that was guessed.
    """

    file: Path
    name: str
    header: list[str]
    rows: list[list[str]]
    lines: Sequence[int]
    separator: str | None = None
    guess: str | None = None

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in reversed(list(enumerate(self.header)))}

    def column(self, name: str) -> list[str]:
        """Return the cells of the first column with this name."""
        place = self._places[name]
        return [row[place] for row in self.rows]

    def take(self, rows: Sequence[int]) -> "Sheet":
        """Return the table with only these rows."""
        return replace(self, rows=[self.rows[n] for n in rows], lines=[self.lines[n] for n in rows])

    def bears_out_guess(self) -> bool:
        """Return whether these rows alone would be decoded as they are."""
        text = "\n".join(map(" ".join, [self.header, *self.rows])) if self.guess else ""
        raw = text.encode(self.guess or "ascii", "replace")
        return text.isascii() or encoding_of(raw) == self.guess

    def people(self, choices: Choices) -> list[list[int]]:
        """Return the rows of each group. A row without one stands alone."""
        name = find_roles(self.header, choices).get("group")
        by_group = defaultdict(list)
        for row, cell in enumerate(self.column(name) if name else [""] * len(self.rows)):
            by_group[row if is_missing(cell, choices) else standard_spelling(cell)].append(row)
        return list(by_group.values())

    def row_name(self, row: int) -> str:
        """Return where a row is, for a message."""
        return f"{self.name} line {self.lines[row]}"


def read_sheets(tree: Tree, file: Path, reading: Reading, is_peek: bool = False) -> list[Sheet]:
    """Return the tables in a file. A peek has only their first rows, and forgives their faults.

    Raises:
        BadInput: The file cannot be read, is too large, or has a row whose cells are unclear.
    """
    name, suffix = path_id(tree.root, file), file.suffix.lower()
    if tree.size(file) > MOST_BYTES:
        raise BadInput(
            f"{file} has over {MOST_BYTES:,} bytes. Keep only the rows and columns you need."
        )
    try:
        raw = tree.read(file)
        if suffix == ".parquet":
            return [_parquet(raw, file, name, is_peek)]
        if suffix in _JSON_LINES:
            return [_json_lines(raw, file, name, is_peek)]
        if suffix in WORKBOOKS or raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return list(_workbook(raw, file, name, reading, is_peek))
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(f"Cannot read {file} ({describe(error)}). Save it again.") from error
    lines = decode_file(raw, name, reading).split("\n")
    sheet = _delimited(lines[:_HEAD_ROWS] if is_peek else lines, file, name, reading, is_peek)
    encoding = "utf" if is_peek or reading.choices.encoding else encoding_of(raw)
    return [replace(sheet, guess=None if encoding.startswith("utf") else encoding)]


def longest(sheets: Sequence[Sheet]) -> Sheet:
    """Return the table with the most rows."""
    return max(sheets, key=lambda sheet: len(sheet.rows))


def decode_file(raw: bytes, name: str, reading: Reading) -> str:
    """Return a file's text. An encoding other than Unicode's is a guess, which gets a warning."""
    if given := reading.choices.encoding:
        try:
            return decode_text(raw.decode(given).encode(), "utf-8")
        except (LookupError, UnicodeError) as error:
            raise BadInput(
                f"{name} is not in data.encoding={given} ({error}). Give another."
            ) from None
    if not (encoding := encoding_of(raw)).startswith("utf"):
        reading.account.warn(
            f"{name} is not in Unicode, and is read as {encoding}. If its names look garbled, set "
            "data.encoding, or save it as UTF-8."
        )
    return decode_text(raw, encoding)


def _delimited(lines: list[str], file: Path, name: str, reading: Reading, is_peek: bool) -> Sheet:
    separator = _separator_of_header(lines, reading) or _guess_separator(lines)
    header = _header(list(_plain_records(lines[:_HEAD_ROWS], separator)), reading)
    for other in _SEPARATORS:  # A manifest's rows may be too ragged to show their form.
        head = _plain_records(lines[:_LINES_TO_THE_HEADER], other)
        known = (
            row
            for row in head
            if {"image", "label"} <= find_roles(row.cells, reading.choices).keys()
        )
        if "label" not in find_roles(header.cells, reading.choices) and (
            listing := next(known, None)
        ):
            separator, header = other, listing
    first = header.line + sum(cell.count("\n") for cell in header.cells)
    if is_peek:
        rows = [row for row in _plain_records(lines, separator) if row.line > first]
    else:
        whole = sum(
            line.count(separator) >= len(header.cells) - 1 for line in lines[first:] if line
        )
        _check_size(file, whole, len(header.cells))
        try:
            rows = _strict_records(lines, separator, first, len(header.cells))
        except ValueError as error:
            raise BadInput(f"{file}, {error}. Remove it, or write it twice.") from None
    return _sheet(file, name, header, rows, separator, reading, is_peek)


def _workbook(
    raw: bytes, file: Path, name: str, reading: Reading, is_peek: bool
) -> Iterator[Sheet]:
    most = _HEAD_ROWS if is_peek else None
    for worksheet in read_worksheets(raw, name, reading, most, partial(_check_size, file)):
        rows = [
            Record(n, list(map(_as_cell, row))) for n, row in enumerate(worksheet.rows, start=1)
        ]
        first = _header(rows[:_HEAD_ROWS], reading).line - 1
        for (
            top,
            bottom,
            left,
            right,
        ) in worksheet.merged:  # Each merged cell has the value of them all.
            for _, cells in rows[top : bottom + 1] if top >= first else ():
                for column in range(left, min(len(cells), (right if top > first else left) + 1)):
                    cells[column] = rows[top].cells[left]
        last = max([first, *(bottom for top, bottom, *_ in worksheet.merged if top == first)])
        header = rows[last] if 0 <= last < len(rows) else Record(0, [])
        full_name = f"{name}/{worksheet.title}".removesuffix("/")
        sheet = _sheet(file, full_name, header, rows[header.line :], None, reading, is_peek)
        for title in (" ".join(header.cells[n].split()) for n in sorted(worksheet.uncomputed)):
            is_ignored = declared_columns(reading.choices, "ignore", [title])
            if title in sheet.header and not (is_ignored or any(sheet.column(title))):
                reading.account.ask(
                    "formulas",
                    f"The formulas in the column `{title}` of {full_name} have no stored values. "
                    "A spreadsheet stores them when it saves the file.",
                    {as_role("ignore", title): "leave the column out"},
                )
        yield sheet


def _parquet(raw: bytes, file: Path, name: str, is_peek: bool) -> Sheet:
    import pyarrow.parquet as pq

    stored = pq.ParquetFile(io.BytesIO(raw))
    _check_size(file, stored.metadata.num_rows, len(header := stored.schema_arrow.names))
    table = stored.read().slice(0, _HEAD_ROWS if is_peek else None)
    columns = [map(_as_cell, values_of(table, column)) for column in header]
    rows = [list(row) for row in zip(*columns, strict=True)]
    return Sheet(file, name, header, rows, range(1, len(rows) + 1))


def _json_lines(raw: bytes, file: Path, name: str, is_peek: bool) -> Sheet:
    lines = list(enumerate(decode_text(raw).split("\n"), start=1))[
        : _HEAD_ROWS if is_peek else None
    ]
    objects = {}
    for line, text in (pair for pair in lines if pair[1].strip()):
        try:
            objects[line] = {key: _as_cell(value) for key, value in json.loads(text).items()}
        except (ValueError, AttributeError, RecursionError):
            raise BadInput(f"{file}, line {line}, is no JSON object. Mend that line.") from None
    header = list(dict.fromkeys(key for cells in objects.values() for key in cells))
    _check_size(file, len(objects), len(header))
    rows = [[cells.get(key, "") for key in header] for cells in objects.values()]
    return Sheet(file, name, header, rows, list(objects))


def _as_cell(value: object) -> str:
    """Return a typed cell as the text that a CSV file would hold."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return (
        f"0x{value.hex()}"
        if isinstance(value, bytes)
        else ""
        if value is None
        else str(value).strip()
    )


def _header(head: list[Record], reading: Reading) -> Record:
    """Return the first row that is more than a title, or the first near the top to name labels."""
    filled = [sum(bool(cell.strip()) for cell in row.cells) for row in head]
    median = sorted([0, *filled])[(len(filled) + 1) // 2]
    least = max(min(2, max(filled, default=0)), median / 2 + 0.1)
    wide = [row for row, count in zip(head, filled, strict=True) if count >= least]
    for row in wide[:3]:
        if len(find_roles(row.cells, reading.choices).get("label", "")) > 1:
            return row
    return wide[0] if wide else Record(0, [])


def _sheet(
    file: Path,
    name: str,
    header: Record,
    records: list[Record],
    separator: str | None,
    reading: Reading,
    is_peek: bool,
) -> Sheet:
    names, width = [" ".join(cell.split()) for cell in header.cells], len(header.cells)
    _check_size(file, sum(any(cells) for _, cells in records), width)
    rows, lines, short = [], [], []
    for line, cells in records:
        row = [cell.strip() for cell in cells]
        if any(row[width:]) and not is_peek:
            raise BadInput(
                f"{file}, line {line}, has more cells than the header ({list_some(names, 10)}). "
                f"Put a value that holds {separator!r} in double quotes."
            )
        if any(row) and row != names and row != ["```"]:
            rows.append(row[:width] + [""] * (width - len(row)))
            lines.append(line)
            short += [line] * (len(row) < width)
    totals = {lines[place] for place in find_totals(rows)}
    reading.account.leave_out("row", "as totals", [f"{name} line {n}" for n in sorted(totals)])
    rows = [row for row, line in zip(rows, lines, strict=True) if line not in totals]
    lines, short = ([line for line in some if line not in totals] for some in (lines, short))
    if short:
        reading.account.ask(
            "short-rows",
            f"{len(short):,} rows of {name} have fewer cells than its header, such as line "
            f"{short[0]}. Any of their cells could be the one that is missing.",
            {"accept=short-rows": "their last cells are empty"},
        )
    if header.line > 1:
        reading.account.note(
            f"The header of {name} is line {header.line}. What is above it is left out."
        )
    kept = [n for n, title in enumerate(names) if title or any(row[n] for row in rows)]
    rows = rows if len(kept) == width else [[row[n] for n in kept] for row in rows]
    return Sheet(file, name, [names[n] or f"Unnamed: {n}" for n in kept], rows, lines, separator)


def _check_size(file: Path, rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise BadInput(
            f"{file} has {rows:,} rows and {columns:,} columns. The limits are {MOST_COLUMNS:,} "
            f"columns and {MOST_CELLS:,} cells. Keep only those that you need."
        )


def _separator_of_header(lines: Sequence[str], reading: Reading) -> str | None:
    """Return the separator of the first line to name labels or images, which no row can sway."""
    found = []
    for separator in _SEPARATORS:
        records = list(_plain_records(lines[:_SAMPLE], separator))
        for place, (line, cells) in enumerate(records[:_LINES_TO_THE_HEADER]):
            if len(cells) > 1 and find_roles(cells, reading.choices).keys() & {"label", "image"}:
                if any(len(row.cells) == len(cells) for row in records[place + 1 :]):
                    found.append((line, -len(cells), separator))
                break
    return min(found)[2] if found else None


def _guess_separator(lines: Sequence[str]) -> str:
    """Return the separator under which most of the first rows have one number of cells."""

    def evenness(separator: str) -> tuple[float, int]:
        rows = [row for _, row in _plain_records(lines[:_SAMPLE], separator) if row]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(((count / len(rows), width) for width, count in widths.items()), default=(0, 0))

    return max(_SEPARATORS, key=evenness)


def _plain_records(lines: Sequence[str], separator: str) -> Iterator[Record]:
    """Yield the rows as `csv` reads them, up to any that it cannot read."""
    reader, line = _reader(lines, 0, separator, strict=False), 1
    try:
        for cells in reader:
            yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        return


def _strict_records(lines: Sequence[str], separator: str, first: int, width: int) -> list[Record]:
    """Return the rows from the line at `first` on, in a table of `width` columns.

    A stray quote never swallows the rows below it: a quoted cell may span lines, unless its
    quote is never closed, or its lines look like rows.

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

    rows, at = [], first
    while at < len(lines):
        if '"' not in lines[at]:
            cells, taken = lines[at].split(separator), 1
        else:
            cells, taken = _quoted(lines, at, separator)
            if not taken or hides_rows(cells, lines[at + 1 : at + taken]):
                cells, taken = _one_line(lines[at], separator, width), 1
                if len(cells) != width:
                    raise ValueError(f"line {at + 1}, has a quote that is not closed")
        rows.append(Record(at + 1, cells))
        at += taken
    return rows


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
    cells = next(_plain_records([line], separator), Record(0, [])).cells
    return cells if len(cells) == width else [cell.strip(' "') for cell in line.split(separator)]
