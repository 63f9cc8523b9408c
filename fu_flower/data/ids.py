"""Stable ids, by which a request can name single samples.

A sample's id is the value in its `id` column, if it has one. Otherwise it is its path, as the
manifest or the folder gives it. A sample without a file of its own has the name of its array, a
colon and its row, such as `train.parquet:17`. Only that last kind changes when other samples go.
"""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path


def path_id(root: Path, file: Path) -> str:
    """Return the path of `file` below `root` with forward slashes, or its name if it is `root`."""
    relative = file.name if file == root else file.relative_to(root).as_posix()
    return os.fsencode(relative).decode(errors="backslashreplace")


def row_ids(name: str, count: int) -> list[str]:
    """Return the ids of the `count` rows of the array or file `name`."""
    return [f"{name}:{row}" for row in range(count)]


def is_positional(sample_id: str) -> bool:
    """Return whether an id ends in a row's number, and so shifts if an earlier row is deleted."""
    return bool(re.search(r":\d+$", sample_id))


def as_id(value: object) -> str:
    """Return a cell of an `id` column as text, or "" if it is no single text or whole number."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str | int):
        return ""
    return str(value).strip().encode(errors="backslashreplace").decode()


def unique_ids(preferred: Sequence[str], fallbacks: Sequence[str]) -> list[str]:
    """Return each sample's preferred id, or its fallback if that id is empty or ambiguous.

    The fallbacks must be unique. A preferred id is ambiguous if it is also another sample's
    preferred id or fallback.
    """
    counts, taken = Counter(preferred), set(fallbacks)
    return [
        own if own and counts[own] == 1 and own not in taken else fallback
        for own, fallback in zip(preferred, fallbacks, strict=True)
    ]
