"""The labels, clients and other roles in one or more tables, which manifests and tables share."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from fu_flower.data.account import some
from fu_flower.data.columns import SPLITS, required_roles
from fu_flower.data.one_hot import labels_of
from fu_flower.data.reading import Reading
from fu_flower.data.sheets import SUFFIXES, Sheet

_SHARD = re.compile(r"-\d+-of-\d+.*|^part[-_]\d+.*")


@dataclass(frozen=True)
class Listing:
    """A table with the cells of each role, and the names of the columns that those come from."""

    sheet: Sheet
    cells: dict[str, list[str]]
    used: set[str]

    @classmethod
    def of(
        cls, sheet: Sheet, found: dict[str, str], one_hot: list[str], reading: Reading
    ) -> "Listing":
        """Return the table with the roles in `found`, and any labels in `one_hot` columns."""
        found = found | {"label": one_hot[0]} if one_hot else found
        found = required_roles(sheet.header, reading, sheet.file, found)
        cells = {role: sheet.column(name) for role, name in found.items()}
        if one_hot:
            cells["label"] = labels_of(sheet, one_hot)
            reading.account.origins["label"] = f"the one-hot columns {some(one_hot, 10)}"
        return cls(sheet, cells, {*found.values(), *one_hot})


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
        places.append(
            [own for part in parts if (own := split.sub("", part) if splits[-1] else part)]
        )
    shared = Counter(part for own in places for part in set(own))
    clients = ["/".join(part for part in own if shared[part] < len(names)) for own in places]
    found = {"client": clients, "split": splits}
    return {role: own for role, own in found.items() if all(own) and len(set(own)) > 1}


def _stem(part: str) -> str:
    path = PurePosixPath(part)
    return _SHARD.sub("", path.stem if path.suffix.lower() in SUFFIXES else part)
