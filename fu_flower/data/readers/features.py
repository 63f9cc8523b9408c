"""Reading the columns of a table that play no role as its samples' numbers and categories."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.readers.columns import OWNERS, declared_columns, is_missing
from fu_flower.data.readers.listing import Listing
from fu_flower.data.readers.sheets import Sheet
from fu_flower.data.reading import Choices, Reading, list_some
from fu_flower.data.source import Column, Decoded, Index, Samples
from fu_flower.tasks.table import TableTask, category_code
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import plain_name, standard_spelling

_TRUTHS = {"true": 1.0, "false": 0.0}
_CURRENCY = re.compile(r"[$€£¥]| |'|\u2019")
_GROUPED = r"[-+]?[1-9]\d{0,2}(%s\d{3})+"
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_POINT, _COMMA = (
    re.compile(rf"({_GROUPED % group}|[-+]?\d*)({point}\d*)?([eE][-+]?\d+)?")
    for point, group in ((r"\.", ","), (",", r"\."))
)
_LARGEST = 3e38

_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?id|unnamed: \d+|index|row|no\.?|#|__index_level_\d+__)|.*[a-z]I[Dd]"
)
_TEXT_SHARE = 0.1
"""A column has categories if more than this share of its values are not numbers."""
_LEAST_DISTINCT = 10
Stored = NDArray[np.float32]


@dataclass(frozen=True)
class Rows(Samples):
    """Decodes the rows of tables. The `columns` come from the header, and never from the cells."""

    sheets: Sequence[Sheet]
    columns: tuple[str, ...]
    labels: Column
    reading: Reading

    def contents(self, rows: Index) -> list[bytes]:
        hashes = [b""] * len(rows)
        for places, sheet in self._parts(rows):
            columns = [
                _plain_cells(sheet, name, self.reading.choices)
                for name in _spelt_as_in(sheet, self.columns)
            ]
            for place, cells in zip(places.tolist(), zip(*columns, strict=True), strict=True):
                hashes[place] = hashlib.sha256(b"".join(cells)).digest()
        return hashes

    def _parts(self, rows: Index) -> Iterator[tuple[Index, Sheet]]:
        """Yield each table with only those of `rows` that it has, and their places in `rows`."""
        first = 0
        for sheet in self.sheets:
            places = np.flatnonzero((first <= rows) & (rows < first + len(sheet.rows)))
            if len(places):
                yield places, sheet.take((rows[places] - first).tolist())
            first += len(sheet.rows)

    def decode(self, rows: Index, size: int | None, frames: int) -> Decoded:
        reading = self.reading.anew()
        stored, labels = self._encode(rows, rows, reading), self.labels.take(rows)
        kinds = [_kind(name, stored[:, n], labels, reading) for n, name in enumerate(self.columns)]
        numbers, categories, distinct = (
            [name for name, kind in zip(self.columns, kinds, strict=True) if kind == wanted]
            for wanted in ("numbers", "categories", "distinct")
        )
        reason = "as most rows have a text of their own (data.columns=categorical:NAME uses one)"
        reading.account.leave_out("column", reason, distinct)
        if not (numbers or categories):
            raise _without_features(self.sheets[0])
        for kind, columns in (("Numbers", numbers), ("Categories", categories)):
            if columns:
                reading.account.note(f"{kind}: {list_some(columns, 40)}.")
        task = TableTask(self.columns, tuple(categories))
        return Decoded(task, stored, rows, [], reading.account)

    def decode_under(self, deciding: Index, rows: Index, size: int | None, frames: int) -> Decoded:
        stored = self._encode(deciding, rows, self.reading.anew())
        return Decoded(TableTask(self.columns), stored, rows, [])

    def _encode(self, deciding: Index, rows: Index, reading: Reading) -> Stored:
        """Return the stored form of `rows`, with the decimal signs of the rows `deciding`."""
        stored = np.empty((len(rows), len(self.columns), 2), dtype=np.float32)
        decisive = {sheet.name: sheet for _, sheet in self._parts(deciding)}
        for places, sheet in self._parts(rows):
            stored[places] = encode_features(sheet, self.columns, reading, decisive.get(sheet.name))
        return stored


def feature_columns(header: Sequence[str], used: Collection[str], choices: Choices) -> list[str]:
    """Return the columns that play no role, are not ignored, and are not named as ids are."""
    asked = {
        name
        for role in ("feature", "categorical")
        for name in declared_columns(choices, role, header)
    }
    barred = {*used, *declared_columns(choices, "ignore", header)}

    def is_identifier(name: str) -> bool:
        return bool(_IDENTIFIER.fullmatch(name) or OWNERS["group"].fullmatch(plain_name(name)))

    return [
        name for name in header if name not in barred and (name in asked or not is_identifier(name))
    ]


def read_features(listings: Sequence[Listing], labels: Column, reading: Reading) -> Rows:
    """Return the rows of all tables, whose columns may stand in any order."""
    first, choices, account = listings[0], reading.choices, reading.account
    names = sorted(feature_columns(first.sheet.header, first.used, choices), key=plain_name)
    for listing in listings:
        counts = Counter(
            map(plain_name, feature_columns(listing.sheet.header, listing.used, choices))
        )
        if twice := [name for name, count in counts.items() if count > 1]:
            raise BadInput(f"{listing.sheet.file} has two columns `{twice[0]}`. Rename one.")
        if differing := counts.keys() ^ set(map(plain_name, names)):
            raise BadInput(
                f"Only one of {first.sheet.name} and {listing.sheet.name} has the column "
                f"`{min(differing)}`. Name it alike in both, or set "
                f"data.columns=ignore:{min(differing)}."
            )
    ignored = declared_columns(choices, "ignore", first.sheet.header)
    account.leave_out("column", "by data.columns", ignored)
    others = [n for n in first.sheet.header if n not in {*names, *first.used, *ignored}]
    account.leave_out("column", "as ids (data.columns=feature:NAME uses one)", others)
    if not names:
        raise _without_features(first.sheet)
    return Rows([listing.sheet for listing in listings], tuple(names), labels, reading)


def _without_features(sheet: Sheet) -> BadInput:
    return BadInput(
        f"{sheet.file} has no column of numbers, categories, texts or images that are there. "
        "Check the files, or name one with data.columns=image:NAME or text:NAME."
    )


def encode_features(
    sheet: Sheet, names: Sequence[str], reading: Reading, deciding: Sheet | None = None
) -> Stored:
    """Return the stored form of a table's columns `names`. `deciding` gives the decimal signs.

    Raises:
        BadInput: The table lacks one of them.
    """
    columns = _spelt_as_in(sheet, names)
    coded = declared_columns(reading.choices, "categorical", columns)
    signs = _decimal_signs(deciding or sheet, columns, reading)
    stored = np.empty((len(sheet.rows), len(names), 2), dtype=np.float32)
    for place, name in enumerate(columns):
        cells = sheet.column(name)
        sign, is_coded = signs[name], name in coded
        pairs = {cell: _encode_cell(cell, sign, is_coded, reading.choices) for cell in set(cells)}
        stored[:, place] = np.reshape([pairs[cell] for cell in cells], (-1, 2))
    return stored


def _spelt_as_in(sheet: Sheet, names: Sequence[str]) -> list[str]:
    by_plain = {plain_name(name): name for name in sheet.header}
    if lacking := [name for name in names if plain_name(name) not in by_plain]:
        raise BadInput(
            f"{sheet.file} lacks the column `{lacking[0]}`, which the model takes. Add it."
        )
    return [by_plain[plain_name(name)] for name in names]


def _plain_cells(sheet: Sheet, name: str, choices: Choices) -> list[bytes]:
    """Return a column's cells with its name, in a form that saving them again does not change.

    A number is rounded to float32, as a spreadsheet drops digits. A missing cell gives no bytes.
    """
    column = plain_name(name)

    def plain(cell: str) -> bytes:
        number = as_number(cell, "," if sheet.separator == ";" and "," in cell else ".")
        if is_missing(cell, choices) or (number is not None and math.isnan(number)):
            return b""
        if number is None:
            return b"%a" % ((column, standard_spelling(cell).casefold()),)
        return b"%a" % ((column, float(np.float32(number)) + 0.0),)

    cells = sheet.column(name)
    forms = {cell: plain(cell) for cell in set(cells)}
    return [forms[cell] for cell in cells]


def _encode_cell(cell: str, decimal: str, is_coded: bool, choices: Choices) -> tuple[float, int]:
    if is_missing(cell, choices):
        return math.nan, 0
    if (number := as_number(cell, decimal)) is not None and not is_coded:
        return number, 0
    return math.nan, category_code(standard_spelling(cell) if number is None else f"{number:.15g}")


def _kind(name: str, column: Stored, labels: Column, reading: Reading) -> str:
    """Return whether a column holds `numbers`, `categories` or `distinct` texts, and warn of it."""
    numbers, codes = column[~np.isnan(column[:, 0]), 0], column[column[:, 1] > 0, 1]
    if missing := len(column) - len(numbers) - len(codes):
        reading.account.note(f"`{name}` has no value in {missing:,} rows.")
    values = np.nan_to_num(column[:, 0]) + column[:, 1]
    pairs = len(np.unique(values + 1j * labels.codes))
    is_leak = 1 < pairs == len(np.unique(values)) == len(labels.present()) < len(column) / 10
    is_count = len(numbers) >= 2 * _LEAST_DISTINCT and (np.diff(numbers) == 1).mean() > 0.9
    if (is_leak or is_count) and not declared_columns(reading.choices, "feature", [name]):
        reading.account.warn(
            f"The column `{name}` {'repeats the labels' if is_leak else 'counts the rows'}, and is "
            f"used as a feature. Set data.columns=ignore:{name}, or feature:{name} if it is one."
        )
    if len(codes) <= _TEXT_SHARE * (len(codes) + len(numbers)):
        if len(codes):
            reading.account.warn(
                f"{len(codes):,} cells of `{name}` are no numbers, and count as missing. If the "
                f"column holds categories, set data.columns=categorical:{name}."
            )
        return "numbers"
    if len(numbers):
        reading.account.warn(
            f"The column `{name}` mixes {len(numbers):,} numbers with {len(codes):,} texts, which "
            "are read as categories. If those mean no value, list them in data.missing."
        )
    is_distinct = len(np.unique(codes)) > max(_LEAST_DISTINCT, len(column) / 2)
    is_asked = declared_columns(reading.choices, "categorical", [name])
    return "distinct" if is_distinct and not is_asked else "categories"


def as_number(cell: str, decimal: str) -> float | None:
    """Return a cell's number, in any spreadsheet's language, or None. `decimal` settles a doubt."""
    text = _bare(cell)
    share = 0.01 if text.endswith("%") else 1
    forms = [(".", _POINT), (",", _COMMA)]
    for sign, form in reversed(forms) if decimal == "," else forms:
        if form.fullmatch(digits := text.removesuffix("%")) and re.search(r"^[^eE]*\d", digits):
            value = float(digits.replace("," if sign == "." else ".", "").replace(",", "."))
            return value * share if abs(value) < _LARGEST else math.nan
    is_infinite = text.lower().lstrip("+-") in ("inf", "infinity")
    return math.nan if is_infinite else _TRUTHS.get(text.lower())


def _decimal_signs(sheet: Sheet, names: Iterable[str], reading: Reading) -> dict[str, str]:
    """Return the decimal sign of each column: from its cells, or else from the other columns'."""
    if reading.choices.decimal != "auto":
        return dict.fromkeys(names, "." if reading.choices.decimal == "point" else ",")
    cells = {
        name: [_bare(c).removesuffix("%") for c in set(sheet.column(name)) if "," in c or "." in c]
        for name in names
    }
    usual = _evident_sign(chain(*cells.values())) if sheet.separator else None
    signs = {}
    for name, numbers in cells.items():
        evident = _evident_sign(numbers) or usual
        is_unclear = any("," in cell and _EITHER.fullmatch(cell) for cell in numbers)
        guess = "," if is_unclear and sheet.separator == ";" else "."
        signs[name] = evident or guess
        if is_unclear and not evident:
            reading.account.warn(
                f"A comma in the column `{name}` could mark decimals or thousands. It is read as "
                f"{'decimals' if guess == ',' else 'thousands'}. data.decimal chooses."
            )
    return signs


def _bare(cell: str) -> str:
    return _CURRENCY.sub("", cell if cell.isascii() else standard_spelling(cell))


def _evident_sign(cells: Iterable[str]) -> str | None:
    """Return the decimal sign that most of those cells have which can be read in one way only."""
    votes = sum(bool(_POINT.fullmatch(cell)) - bool(_COMMA.fullmatch(cell)) for cell in cells)
    return "." if votes > 0 else "," if votes < 0 else None
