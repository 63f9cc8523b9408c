"""Reading a table's cells as text, from delimited text, a workbook or Parquet."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fu_flower.data import delimited
from fu_flower.data.account import some
from fu_flower.data.columns import roles
from fu_flower.data.delimited import Record
from fu_flower.data.ids import path_id
from fu_flower.data.parquet import values_of
from fu_flower.data.reading import Reading
from fu_flower.data.tree import Tree
from fu_flower.utils.errors import BadInput, describe
from fu_flower.utils.files import decode_text, encoding_of

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
SUFFIXES = (".csv", ".tsv", *WORKBOOKS, ".parquet")
MOST_BYTES, MOST_CELLS, MOST_COLUMNS = 10**9, 10**8, 10_000
_HEAD_ROWS, _LINES_TO_THE_HEADER = 200, 50


@dataclass(frozen=True)
class Sheet:
    """One table, with a cell of stripped text for each column of each row.

    Attributes:
        name: The file's path below the source, and a workbook's sheet if it has several.
        lines: The number of each row, as an editor or a spreadsheet shows it.
        separator: That of delimited text. Other files have typed cells.
    """

    file: Path
    name: str
    header: list[str]
    rows: list[list[str]]
    lines: Sequence[int]
    separator: str | None = None

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in reversed(list(enumerate(self.header)))}

    def column(self, name: str) -> list[str]:
        """Return the cells of the first column with this name."""
        place = self._places[name]
        return [row[place] for row in self.rows]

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
        if suffix in WORKBOOKS or raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return list(_workbook(raw, file, name, reading, is_peek))
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(f"Cannot read {file} ({describe(error)}). Save it again.") from error
    lines = text_of(raw, name, reading).split("\n")
    return [_delimited(lines[:_HEAD_ROWS] if is_peek else lines, file, name, reading, is_peek)]


def text_of(raw: bytes, name: str, reading: Reading) -> str:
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
    separator = delimited.likeliest_separator(lines)
    header = _header(list(delimited.plain_records(lines[:_HEAD_ROWS], separator)), reading)
    for other in delimited.SEPARATORS:  # A manifest's rows may be too ragged to show their form.
        head = delimited.plain_records(lines[:_LINES_TO_THE_HEADER], other)
        known = (
            row for row in head if {"image", "label"} <= roles(row.cells, reading.choices).keys()
        )
        if "label" not in roles(header.cells, reading.choices) and (found := next(known, None)):
            separator, header = other, found
    first = header.line + sum(cell.count("\n") for cell in header.cells)
    if is_peek:
        rows = [row for row in delimited.plain_records(lines, separator) if row.line > first]
    else:
        try:
            rows = delimited.records(lines, separator, first, len(header.cells))
        except ValueError as error:
            raise BadInput(f"{file}, {error}. Remove it, or write it twice.") from None
    return _sheet(file, name, header, rows, separator, reading, is_peek)


def _workbook(
    raw: bytes, file: Path, name: str, reading: Reading, is_peek: bool
) -> Iterator[Sheet]:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
    for title in book.sheet_names:
        sheet = book.get_sheet_by_name(title)
        _check_size(file, sheet.height, sheet.width)
        cells = sheet.to_python(skip_empty_area=False, nrows=_HEAD_ROWS if is_peek else None)
        rows = [Record(line, list(map(as_cell, row))) for line, row in enumerate(cells, start=1)]
        header, own = (
            _header(rows[:_HEAD_ROWS], reading),
            name + f"/{title}" * (len(book.sheet_names) > 1),
        )
        yield _sheet(file, own, header, rows[header.line :], None, reading, is_peek)


def _parquet(raw: bytes, file: Path, name: str, is_peek: bool) -> Sheet:
    import pyarrow.parquet as pq

    stored = pq.ParquetFile(io.BytesIO(raw))
    _check_size(file, stored.metadata.num_rows, len(header := stored.schema_arrow.names))
    table = stored.read().slice(0, _HEAD_ROWS if is_peek else None)
    columns = [map(as_cell, values_of(table, own)) for own in header]
    rows = [list(row) for row in zip(*columns, strict=True)]
    return Sheet(file, name, header, rows, range(1, len(rows) + 1))


def as_cell(value: object) -> str:
    """Return a typed cell as the text that a CSV file would hold."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return "" if value is None else str(value).strip()


def _header(head: list[Record], reading: Reading) -> Record:
    """Return the first row that is more than a title, or the first near the top to name labels."""
    filled = [sum(bool(cell.strip()) for cell in row.cells) for row in head]
    least = max(
        min(2, max(filled, default=0)), sorted([0, *filled])[(len(filled) + 1) // 2] / 2 + 0.1
    )
    wide = [row for row, count in zip(head, filled, strict=True) if count >= least]
    labelled = (
        row for row in wide[:3] if len(roles(row.cells, reading.choices).get("label", "")) > 1
    )
    return next(labelled, wide[0] if wide else Record(0, []))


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
    _check_size(file, len(records), width)
    rows, lines, short = [], [], []
    for line, cells in records:
        row = [cell.strip() for cell in cells]
        if any(row[width:]) and not is_peek:
            raise BadInput(
                f"{file}, line {line}, has more cells than the header ({some(names, 10)}). Put a "
                f"value that holds {separator!r} in double quotes."
            )
        if any(row) and row != names:
            rows.append(row[:width] + [""] * (width - len(row)))
            lines.append(line)
            short += [line] * (len(row) < width)
    if short:
        reading.account.warn(
            f"{len(short):,} rows of {name} have fewer cells than its header, such as line "
            f"{short[0]}. Their last cells count as empty."
        )
    if header.line > 1:
        reading.account.note(
            f"The header of {name} is line {header.line}. What is above it is left out."
        )
    kept = [n for n, own in enumerate(names) if own or any(row[n] for row in rows)]
    rows = rows if len(kept) == width else [[row[n] for n in kept] for row in rows]
    return Sheet(file, name, [names[n] or f"Unnamed: {n}" for n in kept], rows, lines, separator)


def _check_size(file: Path, rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise BadInput(
            f"{file} has {rows:,} rows and {columns:,} columns. The limits are {MOST_COLUMNS:,} "
            f"columns and {MOST_CELLS:,} cells. Keep only those that you need."
        )
