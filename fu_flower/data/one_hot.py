"""Reading labels that are spread over a column of zeros and ones for each class."""

import numpy as np

from fu_flower.data.account import some
from fu_flower.data.columns import named
from fu_flower.data.reading import Choices
from fu_flower.data.sheets import Sheet
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import standard_spelling

_BITS = {"0": 0, "1": 1, "false": 0, "true": 1, "": 0}


def one_hot_columns(sheet: Sheet, choices: Choices, may_find: bool) -> list[str]:
    """Return the columns that `data.columns` names as labels, if it names several.

    With `may_find`, and none named, return the longest run of columns with a single 1 in each row.
    """
    if given := named(choices, "label"):
        return named(choices, "label", sheet.header) if len(given) > 1 else []
    bits = [_bits(sheet.column(name)) if may_find else None for name in sheet.header]
    best: list[str] = []
    for first in range(len(bits)):
        total = np.zeros(len(sheet.rows), dtype=np.int64)
        for last in range(first, len(bits)):
            if (own := bits[last]) is None or (total := total + own).max(initial=0) > 1:
                break
            if total.all() and last - first >= max(1, len(best)):
                best = sheet.header[first : last + 1]
    return best


def labels_of(sheet: Sheet, columns: list[str]) -> list[str]:
    """Return the name of the column that has the 1 in each row.

    Raises:
        BadInput: A row has none or several.
    """
    bits = [_bits(sheet.column(name)) for name in columns]
    hot = np.array([np.full(len(sheet.rows), 2) if own is None else own for own in bits])
    if len(wrong := np.flatnonzero(hot.sum(axis=0) != 1)):
        raise BadInput(
            f"{sheet.row_name(wrong[0])} does not have a single 1 among zeros in "
            f"{some(columns, 10)}. A sample has one class, so multi-label data cannot be read. "
            "Name one column with data.columns=label:NAME."
        )
    return [columns[place] for place in hot.argmax(axis=0)]


def _bits(cells: list[str]) -> np.typing.NDArray[np.int64] | None:
    values = {cell: _BITS.get(standard_spelling(cell).lower(), -1) for cell in set(cells)}
    return None if -1 in values.values() else np.array([values[cell] for cell in cells], np.int64)
