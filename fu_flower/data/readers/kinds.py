"""Whether a table's column holds numbers or categories, or tells only which row it is."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.readers.cells import MAY_BE_MISSING
from fu_flower.data.readers.columns import as_role, declared_columns
from fu_flower.data.reading import ColumnKind, Reading
from fu_flower.data.source import Column

ZERO_PADDED = re.compile(r"0\d+([.,]\d+)?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d\d|\d{4})"
    rf"|(\d\d?\.?[ -]{_MONTH}|{_MONTH} \d\d?),?[ -](\d\d|\d{{4}}))([T ].*)?",
    re.IGNORECASE,
)
_TEXT_SHARE = 0.1
"""A column has categories if more than this share of its values are not numbers."""
_LEAST_DISTINCT = 10


def kind_of(
    name: str, cells: Sequence[str], stored: NDArray[np.float32], labels: Column, reading: Reading
) -> ColumnKind | None:
    """Return a column's kind, or None if it is empty. `stored` has each cell's number and code."""
    numbers = stored[~np.isnan(stored[:, 0]), 0]
    texts = [cells[row] for row in np.flatnonzero(stored[:, 1] > 0).tolist()]
    if len(numbers):  # Among numbers, `unknown` can only mean that there is none.
        markers = set(filter(MAY_BE_MISSING.fullmatch, set(texts)))
        texts = [text for text in texts if text not in markers]
    if missing := len(cells) - len(numbers) - len(texts):
        reading.account.note(f"`{name}` has no value in {missing:,} rows.")
    if declared_columns(reading.choices, "categorical", [name]):
        return "categories"
    if declared_columns(reading.choices, "number", [name]):
        return "numbers"
    if missing == len(cells):
        return None
    if not declared_columns(reading.choices, "feature", [name]):
        if _tells_rows_apart(numbers, texts):
            return "ids"
        _ask_about_leak(name, stored, labels, reading)
    answers = {
        as_role("number", name): "they are numbers; <5 counts as 5, and other text as missing",
        as_role("categorical", name): "they are categories",
    }
    is_few = len(texts) <= _TEXT_SHARE * (len(texts) + len(numbers))
    if texts and len(numbers) and (is_few or _are_distinct(texts)):
        reading.account.ask("texts", f"{len(texts):,} cells of `{name}` are no numbers.", answers)
    elif reading.choices.zeros == "keep" and any(map(ZERO_PADDED.fullmatch, set(cells))):
        reading.account.ask("zeros", f"Values of `{name}` begin with 0, as codes do.", answers)
    elif texts and len(numbers):
        reading.account.note(f"`{name}` has {len(numbers):,} numbers beside its categories.")
    return "numbers" if is_few else "categories"


def _tells_rows_apart(numbers: NDArray[np.float32], texts: Sequence[str]) -> bool:
    """Return whether a column holds dates, counts the rows, or gives most of them a name."""
    if 2 * sum(_DATE.fullmatch(text) is not None for text in texts) > len(texts) + len(numbers):
        return True
    steps = np.diff(np.sort(numbers))
    if len(numbers) >= 2 * _LEAST_DISTINCT and steps.all() and (steps == 1).mean() > 0.8:
        return True
    are_serial = not (numbers % 1).any() and 2 * len(np.unique(numbers)) >= len(numbers)
    is_mostly_text = len(texts) > _TEXT_SHARE * (len(texts) + len(numbers))
    return is_mostly_text and _are_distinct(texts) and are_serial


def _are_distinct(texts: Sequence[str]) -> bool:
    return len(set(texts)) > max(_LEAST_DISTINCT, len(texts) / 2)


def _ask_about_leak(
    name: str, stored: NDArray[np.float32], labels: Column, reading: Reading
) -> None:
    values = np.nan_to_num(stored[:, 0]) + stored[:, 1]
    pairs = len(np.unique(values + 1j * labels.codes))
    if 1 < pairs == len(np.unique(values)) == len(labels.present()) < len(values) / 10:
        reading.account.ask(
            "leak",
            f"The column `{name}` repeats the labels.",
            {as_role("ignore", name): "leave it out", as_role("feature", name): "it is a feature"},
        )
