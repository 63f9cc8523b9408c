"""Turning the cells of a role, such as the labels, into names that are spelt one way."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from fu_flower.data.account import some
from fu_flower.data.columns import SPLITS
from fu_flower.data.reading import Choices, Reading
from fu_flower.data.source import Column
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import standard_spelling

_MISSING = re.compile(r"|\?|n/?a|-?nan|nat|null|<na>|\\n|#n/a|#nv|#[\w/]+[!?]|err:\d+")
_DOUBTFUL = re.compile(
    r"none|unknown|unlabell?ed|missing|undefined|n\.a\.?|tbd|-+|[\u2013\u2014]|\.|-9+"
)


def is_missing(cell: str, choices: Choices) -> bool:
    """Return whether a cell means that there is no value."""
    text = standard_spelling(cell).casefold()
    if choices.missing:
        return not text or text in (standard_spelling(own).casefold() for own in choices.missing)
    return _MISSING.fullmatch(text) is not None


def columns_of(
    cells: Mapping[str, Iterable[object]],
    reading: Reading,
    where: object,
    row_name: Callable[[int], str] = "row {}".format,
) -> dict[str, Column]:
    """Return each role's column. A row that lacks a value gets the label -1, and so is left out.

    A row without a group is a group of its own. A column that is empty plays no role.
    """
    found: dict[str, Column] = {}
    for role, values in cells.items():
        texts = [_tidy(value) for value in values]
        markers = {text for text in set(texts) if is_missing(text, reading.choices)}
        told = some(sorted(map(repr, markers - {""})), 5)
        lacking = [row for row, text in enumerate(texts) if text in markers]
        if role != "label" and len(lacking) == len(texts):
            reading.account.origins.pop(role, None)
            continue
        if role == "group":
            for row in lacking:
                texts[row] = f"\0{row_name(row)}"
            if lacking:
                reading.account.note(
                    f"{len(lacking):,} rows have no group. Each is one of its own."
                )
            markers, lacking = set(), []
        reason = f"with no {role}" + f" ({told}; data.missing lists such markers)" * bool(told)
        reading.account.leave_out("row", reason, [row_name(row) for row in lacking], warns=True)
        is_there = np.array([text not in markers for text in texts], dtype=bool)
        there = column(role, (text for text in texts if text not in markers), reading, where)
        found[role] = Column(np.full(len(texts), -1), there.names)
        found[role].codes[is_there] = there.codes
        _warn_of_markers(role, there.names, reading)
    found["label"].codes[np.min([own.codes for own in found.values()], axis=0) < 0] = -1
    if not (found["label"].codes >= 0).any():
        raise BadInput(f"No row of {where} has a label and all else that it needs. Fill them in.")
    return found


def column(role: str, values: Iterable[object], reading: Reading, where: object) -> Column:
    """Return the names that `values` give the samples in one role."""
    texts = [_tidy(value) for value in values]
    if role != "split":
        spelt = _one_spelling(Counter(texts), role, reading)
        return Column.of([spelt[text] for text in texts])
    if strange := sorted({text for text in texts if text.lower() not in SPLITS}):
        raise BadInput(
            f"{where} has the split {strange[0]!r}. Write train, validation or test there, or "
            "leave that column out with data.columns=ignore:NAME."
        )
    return Column.of([SPLITS[text.lower()] for text in texts])


def _tidy(value: object) -> str:
    return unicodedata.normalize("NFC", "" if value is None else str(value)).strip()


def _one_spelling(counts: Counter[str], role: str, reading: Reading) -> dict[str, str]:
    """Return the name for each spelling. The owners of data are never merged by case."""
    spelt = {text: text for text in counts}
    for name, texts in _alike(counts, standard_spelling).items():
        told = "Spellings of one group" if role == "group" else " and ".join(map(repr, texts))
        spelt |= dict.fromkeys(texts, name)
        reading.account.note(f"{told} are read as one {role}.")
    merged: Counter[str] = Counter()
    for text, count in counts.items():
        merged[spelt[text]] += count
    usual: dict[str, str] = {}
    for texts in _alike(merged, lambda text: text.casefold() if len(text) > 1 else text).values():
        first, *others = sorted(texts, key=lambda text: (-merged[text], text))
        told = f"the {role}s {first!r} and {others[0]!r}"
        if role == "group":
            reading.account.warn("Some groups differ only in case. They are kept apart.")
        elif role != "label":
            reading.account.warn(
                f"The reader keeps apart {told}, which differ only in case. If they are one, spell "
                "them alike."
            )
        else:
            usual |= dict.fromkeys(others, first)
            for other in others:
                reading.account.warn(
                    f"{other!r} is read as {first!r}, as they differ only in case."
                )
    return {text: usual.get(name, name) for text, name in spelt.items()}


def _alike(texts: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    """Return the texts that share a key with another, by that key."""
    by_key = defaultdict(list)
    for text in sorted(texts):
        by_key[key(text)].append(text)
    return {name: own for name, own in by_key.items() if len(own) > 1}


def _warn_of_markers(role: str, names: Sequence[str], reading: Reading) -> None:
    if reading.choices.missing or role == "group":
        return
    standard = {standard_spelling(name).casefold(): name for name in names}
    doubtful = [name for own, name in standard.items() if _DOUBTFUL.fullmatch(own)]
    doubtful += [standard["-1"]] if {"-1", "0"} <= standard.keys() else []
    for name in doubtful:
        reading.account.warn(
            f"{name!r} is read as a {role}. If it means that there is none, set "
            f"data.missing={name}."
        )
    parts = ((name, re.split(r" ?[|;,] ?", name)) for name in names if role == "label")
    if several := next((name for name, own in parts if len(set(own) & set(names)) > 1), None):
        reading.account.warn(
            f"{several!r} is read as a class of its own, since a sample cannot have several labels."
        )
