"""Finding the role of each column of a table, however the columns are spelt."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from fu_flower.data.source import Column
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.progress import log

ColumnChoices = tuple[str, ...]
"""The type of the setting `data.columns`, which holds pairs of the form `ROLE:NAME`."""

SPELLINGS = {
    "image": (
        *("image", "img", "path", "filepath", "imagepath", "file", "filename", "images", "x"),
        *("video", "videopath", "clip"),
    ),
    "label": ("label", "class", "target", "category", "labels", "targets", "y"),
    "client": ("client", "clientid", "clients"),
    "domain": ("domain", "domains"),
    "group": ("group", "groupid", "groups"),
    "split": ("split",),
    "id": ("id",),
}
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def roles(names: Sequence[str], named: ColumnChoices) -> dict[str, str]:
    """Return the column that plays each role. A column in `named` that is absent plays none."""
    plain = {_plain(name): name for name in reversed(names)}
    chosen = {role: (_plain(name),) for role, name in _pairs(named).items()}
    found = {
        role: next((plain[s] for s in spellings if s in plain), None)
        for role, spellings in (SPELLINGS | chosen).items()
    }
    return {role: name for role, name in found.items() if name is not None}


def required_roles(names: Sequence[str], named: ColumnChoices, where: object) -> dict[str, str]:
    """Return the column that plays each role except `id`, which `id_column` finds.

    Raises:
        BadInput: If the table lacks images, labels or a column that was named.
    """
    found = roles(names, named)
    if missing := [role for role in ("image", "label", *_pairs(named)) if role not in found]:
        raise BadInput(
            f"{where} has the columns {', '.join(names)}, and none for `{missing[0]}`. "
            f"Say which it is with data.columns={missing[0]}:NAME."
        )
    return {role: name for role, name in found.items() if role != "id"}


def id_column(names: Sequence[str], named: ColumnChoices) -> str | None:
    """Return the column of sample ids, if there is one that plays no other role."""
    found = roles(names, named)
    name = found.pop("id", None)
    return None if name in found.values() else name


def column(role: str, values: Iterable[object], where: object) -> Column:
    """Return the names that `values` give the samples in one role."""
    texts = [unicodedata.normalize("NFC", str(value)).strip() for value in values]
    if role != "split":
        return Column.of(texts if role == "group" else _one_spelling(texts))
    if strange := sorted({text for text in texts if text.lower() not in SPLITS}):
        raise BadInput(
            f"{where} has the split {strange[0]!r}. Write train, validation or test there."
        )
    return Column.of([SPLITS[text.lower()] for text in texts])


def _one_spelling(texts: list[str]) -> list[str]:
    """Give names that differ only in case their commoner spelling. Single letters stay apart."""
    usual: dict[str, str] = {}
    spelt = {}
    for text, _ in sorted(Counter(texts).items(), key=lambda pair: (-pair[1], pair[0])):
        spelt[text] = usual.setdefault(text.casefold() if len(text) > 1 else text, text)
        if spelt[text] != text:
            log.warning("%r is read as %r, as they differ only in case.", text, spelt[text])
    return [spelt[text] for text in texts]


def _pairs(named: ColumnChoices) -> dict[str, str]:
    pairs = {}
    for pair in named:
        role, _, name = (part.strip() for part in pair.partition(":"))
        if not name:
            raise BadInput(f"data.columns has {pair!r}. Write ROLE:NAME, such as label:diagnosis.")
        if (role := "image" if role == "path" else role) not in SPELLINGS:
            raise unknown("role of a column", role, SPELLINGS)
        pairs[role] = name
    return pairs


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name)).casefold()
