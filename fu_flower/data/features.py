"""Reading the columns of a table that play no role as its samples' numbers and categories."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.account import some
from fu_flower.data.columns import OWNERS, named
from fu_flower.data.listing import Listing
from fu_flower.data.names import is_missing
from fu_flower.data.numbers import as_number, decimal_signs
from fu_flower.data.reading import Choices, Reading
from fu_flower.data.sheets import Sheet
from fu_flower.data.source import Column, Decoded, Index, Samples
from fu_flower.tasks.table import TableTask, category_code
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import plain_name, standard_spelling

_IDENTIFIER = re.compile(
    r"(?i:(.*[ _.-])?id|unnamed: \d+|index|row|no\.?|#|__index_level_\d+__)|.*[a-z]I[Dd]"
)
_TEXT_SHARE = 0.1
"""A column has categories if more than this share of its values are not numbers."""
_LEAST_DISTINCT = 10

Stored = NDArray[np.float32]


@dataclass(frozen=True)
class Rows(Samples):
    """The rows of tables, in the stored form of `task`."""

    task: TableTask
    stored: Stored

    def decode(self, rows: Index, size: int | None, frames: int) -> Decoded:
        return Decoded(self.task, self.stored[rows], rows, [])


def candidates(header: Sequence[str], used: Collection[str], choices: Choices) -> list[str]:
    """Return the columns that play no role, are not ignored, and are not named as ids are."""
    asked = {name for role in ("feature", "categorical") for name in named(choices, role, header)}
    barred = {*used, *named(choices, "ignore", header)}

    def is_identifier(name: str) -> bool:
        return bool(_IDENTIFIER.fullmatch(name) or OWNERS["group"].fullmatch(plain_name(name)))

    return [
        name for name in header if name not in barred and (name in asked or not is_identifier(name))
    ]


def read_features(listings: Sequence[Listing], labels: Column, reading: Reading) -> Rows:
    """Return the rows of all tables, whose columns may stand in any order."""
    first, choices, account = listings[0], reading.choices, reading.account
    names = sorted(candidates(first.sheet.header, first.used, choices), key=plain_name)
    for listing in listings:
        own = Counter(map(plain_name, candidates(listing.sheet.header, listing.used, choices)))
        if twice := [name for name, count in own.items() if count > 1]:
            raise BadInput(f"{listing.sheet.file} has two columns `{twice[0]}`. Rename one.")
        if differing := own.keys() ^ set(map(plain_name, names)):
            raise BadInput(
                f"Only one of {first.sheet.name} and {listing.sheet.name} has the column "
                f"`{min(differing)}`. Name it alike in both, or set "
                f"data.columns=ignore:{min(differing)}."
            )
    ignored = named(choices, "ignore", first.sheet.header)
    account.leave_out("column", "by data.columns", ignored)
    others = [n for n in first.sheet.header if n not in {*names, *first.used, *ignored}]
    account.leave_out("column", "as ids (data.columns=feature:NAME uses one)", others)
    stored = np.concatenate([encode(listing.sheet, names, reading) for listing in listings])
    kinds = {name: _kind(name, stored[:, n], labels, reading) for n, name in enumerate(names)}
    numbers, categories, distinct = (
        [name for name in names if kinds[name] == kind]
        for kind in ("numbers", "categories", "distinct")
    )
    reason = "as most rows have a text of their own (data.columns=categorical:NAME uses one)"
    account.leave_out("column", reason, distinct)
    if not (numbers or categories):
        raise BadInput(
            f"{first.sheet.file} has no column of numbers, categories, texts or images that are "
            "there. Check the files, or name one with data.columns=image:NAME or text:NAME."
        )
    for kind, own_names in (("Numbers", numbers), ("Categories", categories)):
        if own_names:
            account.note(f"{kind}: {some(own_names, 40)}.")
    return Rows(TableTask(tuple(names), tuple(categories)), stored)


def encode(sheet: Sheet, names: Sequence[str], reading: Reading) -> Stored:
    """Return the stored form of a table's columns `names`.

    Raises:
        BadInput: The table lacks one of them.
    """
    by_plain = {plain_name(name): name for name in sheet.header}
    if lacking := [name for name in names if plain_name(name) not in by_plain]:
        raise BadInput(
            f"{sheet.file} lacks the column `{lacking[0]}`, which the model takes. Add it."
        )
    own_names = [by_plain[plain_name(name)] for name in names]
    coded, signs = (
        named(reading.choices, "categorical", own_names),
        decimal_signs(sheet, own_names, reading),
    )
    stored = np.empty((len(sheet.rows), len(names), 2), dtype=np.float32)
    for place, name in enumerate(own_names):
        cells = sheet.column(name)
        pairs = {
            cell: _pair(cell, signs[name], name in coded, reading.choices) for cell in set(cells)
        }
        stored[:, place] = np.reshape([pairs[cell] for cell in cells], (-1, 2))
    return stored


def _pair(cell: str, decimal: str, is_coded: bool, choices: Choices) -> tuple[float, int]:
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
    is_leak = 1 < pairs == len(np.unique(values)) == len(labels.names) < len(column) / 10
    is_count = len(numbers) >= 2 * _LEAST_DISTINCT and (np.diff(numbers) == 1).mean() > 0.9
    if (is_leak or is_count) and not named(reading.choices, "feature", [name]):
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
    return (
        "distinct"
        if is_distinct and not named(reading.choices, "categorical", [name])
        else "categories"
    )
