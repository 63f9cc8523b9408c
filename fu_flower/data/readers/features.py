"""Reading the columns of a table that play no role as its samples' numbers and categories."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.readers.cells import is_missing
from fu_flower.data.readers.columns import OWNERS, declared_columns, declared_features
from fu_flower.data.readers.kinds import ZERO_PADDED, kind_of
from fu_flower.data.readers.listing import Listing
from fu_flower.data.readers.numbers import as_number, decimal_signs
from fu_flower.data.readers.sheets import Sheet
from fu_flower.data.reading import Choices, Reading, list_some
from fu_flower.data.source import Column, Decoded, Index, Samples
from fu_flower.tasks.table import TableTask, category_code
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import category_key, plain_name, standard_spelling

_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?id|unnamed: \d+|index|row|no\.?|#|__index_level_\d+__)|.*[a-z]I[Dd]"
)
_PERSON = re.compile(r"(patient|subject|person|user|customer|participant|mrn)(id|no|number)?")
_RECORD = re.compile(
    r".*(nbr|uuid|guid)|ssn|(encounter|admission|visit|accession|case|record)(id|no|nr|number)"
)
_BOUND = re.compile(r"^[<>≤≥~]=?")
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
        cells = np.empty(stored.shape[:2], dtype=object)
        for places, sheet in self._parts(rows):
            for n, name in enumerate(_spelt_as_in(sheet, self.columns)):
                cells[places, n] = sheet.column(name)
        kinds = {
            name: kind_of(name, cells[:, n].tolist(), stored[:, n], labels, reading)
            for n, name in enumerate(self.columns)
        }
        reading.account.kinds = {name: kind for name, kind in kinds.items() if kind}
        numbers, categories, ids = (
            [name for name, kind in kinds.items() if (kind or "numbers") == wanted]
            for wanted in ("numbers", "categories", "ids")
        )
        reason = "as dates, counts or names of rows (data.columns=feature:NAME uses one)"
        reading.account.leave_out("column", reason, ids)
        if not (numbers or categories):
            raise _without_features(self.sheets[0])
        for kind, columns in (("Numbers", numbers), ("Categories", categories)):
            if columns:
                reading.account.note(f"{kind}: {list_some(columns, 40)}.")
        task = TableTask(self.columns, tuple(categories), tuple(ids))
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


def is_identifier(name: str, choices: Choices) -> bool:
    """Return whether a column is named as ids are."""
    found = [_RECORD, *OWNERS.values()] if choices.ids == "find" else []
    is_usual = any(pattern.fullmatch(plain_name(name)) for pattern in (_PERSON, *found))
    return is_usual or _IDENTIFIER.fullmatch(name) is not None


def feature_columns(header: Sequence[str], used: Collection[str], choices: Choices) -> list[str]:
    """Return the columns that play no role, are not ignored, and are not named as ids are."""
    asked = declared_features(choices, header)
    barred = {*used, *declared_columns(choices, "ignore", header)}
    free = (name for name in header if name not in barred)
    return [name for name in free if name in asked or not is_identifier(name, choices)]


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
    taken = {*names, *first.used, *ignored}
    others = [name for name in first.sheet.header if name not in taken]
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
    choices, deciding = reading.choices, deciding or sheet
    roles = {
        name: role
        for role in ("number", "categorical")
        for name in declared_columns(choices, role, columns)
    }
    signs = decimal_signs({n: deciding.column(n) for n in columns}, deciding.separator, reading)
    stored = np.empty((len(sheet.rows), len(names), 2), dtype=np.float32)
    for place, name in enumerate(columns):
        cells = sheet.column(name)
        pairs = {c: _encode_cell(c, signs[name], roles.get(name), choices) for c in set(cells)}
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


def _encode_cell(cell: str, decimal: str, role: str | None, choices: Choices) -> tuple[float, int]:
    if is_missing(cell, choices):
        return math.nan, 0
    number = as_number(_BOUND.sub("", cell) if role == "number" else cell, decimal)
    if role == "number" or (number is not None and role is None):
        return math.nan if number is None else number, 0
    if number is not None and not (choices.zeros == "keep" and ZERO_PADDED.fullmatch(cell)):
        return math.nan, category_code(f"{number:.15g}")
    spelling = standard_spelling if choices.alike == "apart" else category_key
    return math.nan, category_code(spelling(cell))
