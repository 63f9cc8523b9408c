"""Numbers as spreadsheets of any language write them."""

import math
import re
from collections.abc import Iterable, Mapping
from itertools import chain

from fu_flower.data.reading import Reading
from fu_flower.utils.names import standard_spelling

_TRUTHS = {"true": 1.0, "false": 0.0}
_CURRENCY = re.compile(r"[$€£¥]| |'|\u2019")
_GROUPED = r"[-+]?[1-9]\d{0,2}(%s\d{3})+"
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_POINT, _COMMA = (
    re.compile(rf"({_GROUPED % group}|[-+]?\d*)({point}\d*)?([eE][-+]?\d+)?")
    for point, group in ((r"\.", ","), (",", r"\."))
)
_LARGEST = 3e38


def as_number(cell: str, decimal: str) -> float | None:
    """Return a cell's number, or None. `decimal` settles a doubt."""
    text = _bare(cell)
    share = 0.01 if text.endswith("%") else 1
    forms = [(".", _POINT), (",", _COMMA)]
    for sign, form in reversed(forms) if decimal == "," else forms:
        if form.fullmatch(digits := text.removesuffix("%")) and re.search(r"^[^eE]*\d", digits):
            value = float(digits.replace("," if sign == "." else ".", "").replace(",", "."))
            return value * share if abs(value) < _LARGEST else math.nan
    is_infinite = text.lower().lstrip("+-") in ("inf", "infinity")
    return math.nan if is_infinite else _TRUTHS.get(text.lower())


def decimal_signs(
    columns: Mapping[str, Iterable[str]], separator: str | None, reading: Reading
) -> dict[str, str]:
    """Return the decimal sign of each column: from its cells, or else from the other columns'."""
    if reading.choices.decimal != "auto":
        return dict.fromkeys(columns, "." if reading.choices.decimal == "point" else ",")
    cells = {
        name: [_bare(c).removesuffix("%") for c in set(column) if "," in c or "." in c]
        for name, column in columns.items()
    }
    usual = _evident_sign(chain(*cells.values())) if separator else None
    signs = {}
    for name, numbers in cells.items():
        evident = _evident_sign(numbers) or usual
        is_unclear = any("," in cell and _EITHER.fullmatch(cell) for cell in numbers)
        signs[name] = evident or ("," if is_unclear and separator == ";" else ".")
        if is_unclear and not evident:
            reading.account.ask(
                "decimal",
                f"A comma in the column `{name}` could mark decimals or thousands.",
                {"decimal=comma": "1,500 is one and a half", "decimal=point": "it is 1500"},
            )
    return signs


def _bare(cell: str) -> str:
    return _CURRENCY.sub("", cell if cell.isascii() else standard_spelling(cell))


def _evident_sign(cells: Iterable[str]) -> str | None:
    """Return the decimal sign that most of those cells have which can be read in one way only."""
    votes = sum(bool(_POINT.fullmatch(cell)) - bool(_COMMA.fullmatch(cell)) for cell in cells)
    return "." if votes > 0 else "," if votes < 0 else None
