"""Reading a table's cells as numbers, however a spreadsheet's language writes them."""

import math
import re
from collections.abc import Iterable

from fu_flower.data.reading import Reading
from fu_flower.data.sheets import Sheet
from fu_flower.utils.names import standard_spelling

_TRUTHS = {"true": 1.0, "false": 0.0}
_CURRENCY = re.compile(r"[$€£¥]| |'|\u2019")
_GROUPED = r"[-+]?[1-9]\d{0,2}(%s\d{3})+"
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_FORMS = {
    point: re.compile(rf"({_GROUPED % group}|[-+]?\d*)({point}\d*)?([eE][-+]?\d+)?")
    for point, group in ((r"\.", ","), (",", r"\."))
}
_POINT, _COMMA = _FORMS.values()
_LARGEST = 3e38


def as_number(cell: str, decimal: str) -> float | None:
    """Return a cell's value under a decimal sign, or None if it is no number."""
    text = _bare(cell)
    share = 0.01 if text.endswith("%") else 1
    for sign, form in sorted({".": _POINT, ",": _COMMA}.items(), key=lambda own: own[0] != decimal):
        if form.fullmatch(digits := text.removesuffix("%")) and re.search(r"^[^eE]*\d", digits):
            value = float(digits.replace("," if sign == "." else ".", "").replace(",", "."))
            return value * share if abs(value) < _LARGEST else math.nan
    return (
        math.nan if text.lower().lstrip("+-") in ("inf", "infinity") else _TRUTHS.get(text.lower())
    )


def decimal_signs(sheet: Sheet, names: Iterable[str], reading: Reading) -> dict[str, str]:
    """Return the decimal sign of each column: from its cells, or else from the other columns'."""
    if reading.choices.decimal != "auto":
        return dict.fromkeys(names, "." if reading.choices.decimal == "point" else ",")
    cells = {
        name: [_bare(c).removesuffix("%") for c in set(sheet.column(name)) if "," in c or "." in c]
        for name in names
    }
    shown = {name: _shown_by(own) for name, own in cells.items()}
    usual = _shown_by(cell for own in cells.values() for cell in own) if sheet.separator else None
    signs = {}
    for name, own in cells.items():
        unclear = next(
            (cell for cell in sorted(own) if "," in cell and _EITHER.fullmatch(cell)), None
        )
        guess = "," if unclear and sheet.separator == ";" else "."
        signs[name] = shown[name] or usual or guess
        if unclear and not (shown[name] or usual):
            reading.account.warn(
                f"A comma in the column `{name}` could mark decimals or thousands. It is read as "
                f"{'decimals' if guess == ',' else 'thousands'}. data.decimal chooses."
            )
    return signs


def _bare(cell: str) -> str:
    return _CURRENCY.sub("", cell if cell.isascii() else standard_spelling(cell))


def _shown_by(cells: Iterable[str]) -> str | None:
    """Return the decimal sign that most of those cells have which can be read in one way only."""
    votes = sum(bool(_POINT.fullmatch(cell)) - bool(_COMMA.fullmatch(cell)) for cell in cells)
    return "." if votes > 0 else "," if votes < 0 else None
