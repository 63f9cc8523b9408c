"""Finding all that the user's cache may hold of erased data.

The cache outlives runs and serves many, and data can be moved, linked, copied or dealt out anew.
So a path tells nothing of whose data an entry holds. As in a store, what is not known to be clean
counts as derived, and only the published data sets, and the run's own sums, are known.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from fu_flower.data import named
from fu_flower.data.load import decoded_folder
from fu_flower.requests.versions import ErasedData
from fu_flower.store.artifacts import Origin, remove
from fu_flower.store.layout import KEPT_SUMS, ORIGIN_FILE
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import cache_folder

_COPIES = (
    "decoded/*",
    "clients/*/features",
    f"clients/*/{KEPT_SUMS}/*",
    "style/compact/*.safetensors",
)
_KEY = re.compile(r"[0-9a-f]{16}|compact")
"""The names of fu-flower's own entries, as `$FU_CACHE` may be a folder with other files."""


def cached_copies(source: str) -> list[Path]:
    """Return the entries that may derive from the data in `source`, under any name."""
    root = cache_folder()
    entries = sorted(path for pattern in _COPIES for path in root.glob(pattern))
    others = {*named.EMBEDDED, *named.PUBLISHED} - {source} if entries else set()
    spared = {decoded_folder(name) for name in others}
    return [p for p in entries if _KEY.fullmatch(p.relative_to(root).parts[1]) and p not in spared]


def clean_sums(key_id: str, erased: ErasedData) -> set[Path]:
    """Return those of a run's simulated clients' sums whose record shows no `erased` data."""
    clean = set()
    for path in cache_folder().glob(f"clients/*/{KEPT_SUMS}/{key_id}-*"):
        with suppress(BadInput):
            if not erased.among(Origin.read(path / ORIGIN_FILE).derives_from):
                clean.add(path)
    return clean


def erase_cached_copies(source: str, spared: Collection[Path] = ()) -> int:
    """Delete the `cached_copies`, with what their links lead to, and return how many there were."""
    for path in (copies := [path for path in cached_copies(source) if path not in spared]):
        remove(path.resolve())
        remove(path)
    return len(copies)
