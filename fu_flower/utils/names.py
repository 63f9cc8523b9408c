"""The names of clients, classes and domains: their order, and when two are the same."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from fu_flower.utils.errors import BadInput

_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u2060\ufeff"))
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")
NO_PART_OF_A_CATEGORY = re.compile(
    r"(?<=[^\W\d])[ _-]+(?=\w)|(?<=\d)[ _-]+(?=[^\W\d])|(?<=[^.,;: ])[.,;: ]+$"
)
"""Separators beside a letter, and a final stop."""
_ACCENTS_AND_ZEROS = re.compile(r"[\u0300-\u036f]|(?<![\d.,])0+(?=\d)")


def sort_names(names: Iterable[str]) -> list[str]:
    """Return `names` sorted: whole numbers first and by value, then the others as text."""
    return sorted(names, key=lambda n: (0, int(n), n) if n.isdecimal() else (1, 0, n))


def in_class_order(names: Sequence[str], order: Sequence[str]) -> list[str]:
    """Return the classes `names` in the order that `data.class-order` asks for, if any.

    Raises:
        BadInput: The order leaves out one of them.
    """
    if not order or tuple(order) == ("alphabetical",):
        return sorted(names) if order else list(names)
    if strange := [name for name in names if name not in order]:
        raise BadInput(f"data.class-order lacks the class {strange[0]!r}. List every class.")
    return list(dict.fromkeys(order))


def standard_spelling(name: str) -> str:
    """Return a name with ordinary letters and single spaces, and `1` for the number `1.0`."""
    text = " ".join(unicodedata.normalize("NFKC", name).translate(_INVISIBLE).split())
    text = text.replace("\u2212", "-")
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def class_key(name: str) -> str:
    """Return what all spellings of a class share. A single letter keeps its case."""
    text = standard_spelling(name)
    return text.casefold() if len(text) > 1 else text


def category_key(name: str) -> str:
    """Return what all spellings of a category share: no case, no final stop, and no separators."""
    return NO_PART_OF_A_CATEGORY.sub("", standard_spelling(name).casefold())


def look_alike(name: str) -> str:
    """Return what names share that differ as categories may, or by accents or leading zeros."""
    if len(text := standard_spelling(name)) <= 1:
        return text
    text = unicodedata.normalize("NFD", category_key(text))
    return _ACCENTS_AND_ZEROS.sub("", text)


def sharing(names: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    """Return the names that share a key with another, by that key."""
    by_key = defaultdict(list)
    for name in sorted(names):
        by_key[key(name)].append(name)
    return {shared: spellings for shared, spellings in by_key.items() if len(spellings) > 1}


def loose_spelling(name: str) -> str:
    """Return what ids have in common that differ in case, separators or leading zeros."""
    pieces = re.findall(r"\d+|[^\W\d_]+", standard_spelling(name).casefold())
    return " ".join(piece.lstrip("0") or "0" for piece in pieces) or name


@lru_cache(maxsize=2**15)
def plain_name(name: str) -> str:
    """Return a column's name without case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", standard_spelling(name)).casefold()
