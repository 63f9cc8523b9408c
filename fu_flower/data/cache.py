"""Finding all that the user's cache may hold of erased data.

The cache outlives runs and serves many, and data can be moved, linked, copied or dealt out anew.
So a path tells nothing of whose data an entry holds. As in a store, what is not known to be clean
counts as derived, and only the published data sets are known.
"""

import re
from pathlib import Path

from fu_flower.data import named
from fu_flower.data.load import decoded_folder
from fu_flower.store.artifacts import remove
from fu_flower.utils.files import cache_folder

_COPIES = ("decoded/*", "clients/*/features", "style/compact/*.safetensors")
_KEY = re.compile(r"[0-9a-f]{16}|compact")
"""The names of fu-flower's own entries, as `$FU_CACHE` may be a folder with other files."""


def cached_copies(source: str) -> list[Path]:
    """Return the entries that may derive from the data in `source`, under any name."""
    root = cache_folder()
    entries = sorted(path for pattern in _COPIES for path in root.glob(pattern))
    others = {*named.EMBEDDED, *named.PUBLISHED} - {source} if entries else set()
    spared = {decoded_folder(name) for name in others}
    return [p for p in entries if _KEY.fullmatch(p.relative_to(root).parts[1]) and p not in spared]


def erase_cached_copies(source: str) -> int:
    """Delete the `cached_copies`, with what their links lead to, and return how many there were."""
    for path in (copies := cached_copies(source)):
        remove(path.resolve())
        remove(path)
    return len(copies)
