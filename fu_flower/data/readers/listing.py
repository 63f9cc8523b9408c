"""The labels, clients and other roles in one or more tables, which manifests and tables share."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.readers.cells import SPLITS
from fu_flower.data.readers.columns import OWNERS, ask_about_owner, declared_columns, require_roles
from fu_flower.data.readers.sheets import SUFFIXES, Sheet
from fu_flower.data.reading import Choices, Reading, list_some
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import plain_name, standard_spelling

_SHARD = re.compile(r"-\d+-of-\d+.*|^part[-_]\d+.*")

_BITS = {"0": 0, "1": 1, "false": 0, "true": 1, "": 0}
_FEW_PEOPLE, _MANY_SITES = 3, 20


@dataclass(frozen=True)
class Listing:
    """A table with the cells of each role, and the names of the columns that those come from."""

    sheet: Sheet
    cells: dict[str, list[str]]
    used: set[str]
    client: str | None = None

    @classmethod
    def of(
        cls, sheet: Sheet, by_role: dict[str, str], one_hot: list[str], reading: Reading
    ) -> "Listing":
        """Return the table with the roles in `by_role`, and any labels in `one_hot` columns."""
        by_role = by_role | {"label": one_hot[0]} if one_hot else by_role
        by_role = require_roles(sheet.header, reading, sheet.file, by_role)
        cells = {role: sheet.column(name) for role, name in by_role.items()}
        if one_hot:
            cells["label"] = _one_hot_labels(sheet, one_hot)
            reading.account.origins["label"] = f"the one-hot columns {list_some(one_hot, 10)}"
        listing = cls(sheet, cells, {*by_role.values(), *one_hot}, by_role.get("client"))
        if len(set(cells.get("client", ()))) > max(_MANY_SITES, len(sheet.rows) / 2):
            listing.ask_about_client("has another value in most rows", reading)
        return listing

    def ask_about_client(self, doubt: str, reading: Reading) -> None:
        """Ask about the column of clients, if that is only named as a site is, such as `site`."""
        name, is_declared = self.client or "", declared_columns(reading.choices, "client")
        if OWNERS["client"].fullmatch(plain_name(name)) and not is_declared:
            ask_about_owner("client", name, f"is named as sites are, but {doubt}", reading)


def roles_in_names(names: Sequence[str]) -> dict[str, list[str]]:
    """Return the client and the split that the name of each of several tables gives, if they do.

    `north/train.csv`, `north_train.csv` and a workbook's sheet `north` are such names.
    """
    places, splits = [], []
    for name in names:
        parts = [_stem(part) for part in PurePosixPath(name).parts]
        words = [word for part in parts for word in re.split(r"[\s_.-]", part)]
        splits.append(next((word for word in words[::-1] if word.lower() in SPLITS), ""))
        split = re.compile(rf"(^|[\s_.-]){splits[-1]}($|[\s_.-])")
        places.append([split.sub("", part) if splits[-1] else part for part in parts])
    shared = Counter(part for place in places for part in set(place))
    clients = ["/".join(p for p in place if p and shared[p] < len(names)) for place in places]
    by_role = {"client": clients, "split": splits}
    return {role: cells for role, cells in by_role.items() if all(cells) and len(set(cells)) > 1}


def one_hot_columns(sheet: Sheet, choices: Choices, may_find: bool) -> list[str]:
    """Return the columns that `data.columns` names as labels, if it names several.

    With `may_find`, and none named, return the longest run of columns with a single 1 in each row.
    One person's rows may fail that. They are refused later, and so cannot make another run win.
    """
    if given := declared_columns(choices, "label"):
        return declared_columns(choices, "label", sheet.header) if len(given) > 1 else []
    if not may_find:
        return []
    people = sheet.people(choices)
    person = np.empty(len(sheet.rows), dtype=np.int64)
    for number, rows in enumerate(people):
        person[rows] = number

    def is_common(is_wrong: NDArray[np.bool_]) -> bool:
        return len(np.unique(person[is_wrong])) > (len(people) > _FEW_PEOPLE)

    bits, best = [_bits(sheet.column(name)) for name in sheet.header], list[str]()
    for first in range(len(bits)):
        total = np.zeros(len(sheet.rows), dtype=np.int64)
        for last in range(first, len(bits)):
            if is_common((total := total + bits[last]) > 1):
                break
            if not is_common(total != 1) and last - first >= max(1, len(best)):
                best = sheet.header[first : last + 1]
    return best


def _one_hot_labels(sheet: Sheet, columns: list[str]) -> list[str]:
    """Return the name of the column that has the 1 in each row.

    Raises:
        BadInput: A row has none or several.
    """
    hot = np.array([_bits(sheet.column(name)) for name in columns])
    if len(wrong := np.flatnonzero(hot.sum(axis=0) != 1)):
        raise BadInput(
            f"{sheet.row_name(wrong[0])} does not have a single 1 among zeros in "
            f"{list_some(columns, 10)}. A sample has one class, so multi-label data cannot be "
            "read. Name one column with data.columns=label:NAME."
        )
    return [columns[place] for place in hot.argmax(axis=0)]


def _bits(cells: list[str]) -> NDArray[np.int64]:
    """Return each cell's 0 or 1, or 2 if it is neither."""
    values = {cell: _BITS.get(standard_spelling(cell).lower(), 2) for cell in set(cells)}
    return np.array([values[cell] for cell in cells], np.int64)


def _stem(part: str) -> str:
    path = PurePosixPath(part)
    return _SHARD.sub("", path.stem if path.suffix.lower() in SUFFIXES else part)
