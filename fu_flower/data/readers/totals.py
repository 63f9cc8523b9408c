"""Finding the rows of a table that sum up other rows."""

import math
import re
from itertools import pairwise

from fu_flower.data.readers.numbers import as_number

_TOTAL = re.compile(r"((grand |sub ?-?)?totals?|sum|summe|gesamt|totale|average|mean):?", re.I)
_MOST_FOOTERS = 3


def find_totals(rows: list[list[str]]) -> list[int]:
    """Return the places of the rows that begin with a word such as `Total`, if all are totals.

    A total has only numbers. One of them is a sum of the rows above, or it is a footer with gaps.
    """
    places = [n for n, row in enumerate(rows) if _TOTAL.fullmatch(next(filter(None, row)))]
    others = [rows[n] for n in sorted(set(range(len(rows))).difference(places))] if places else []
    for rank, (before, place) in enumerate(pairwise([-1, *places])):
        numbers = {n: as_number(cell, ".") for n, cell in enumerate(rows[place]) if cell}
        del numbers[min(numbers)]
        is_footer = len(places) - rank == len(rows) - place <= _MOST_FOOTERS and bool(others)
        summed = [rows[before + 1 : place], others][: 1 + is_footer]
        is_sum = any(_is_sum(x, [r[n] for r in s]) for s in summed for n, x in numbers.items())
        if None in numbers.values() or not (is_sum or (is_footer and not all(rows[place]))):
            return []
    return places


def _is_sum(total: float | None, cells: list[str]) -> bool:
    terms = [number for cell in cells if (number := as_number(cell, "."))]
    return len(terms) > 2 and math.isclose(total or 0, sum(terms), rel_tol=1e-4)
