"""The names that cells give to classes, clients, groups and splits, however they are spelt."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from fu_flower.data.reading import Choices, Reading, list_some
from fu_flower.data.source import SPELLING, Column, Index, as_id
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import class_key, look_alike, sharing, standard_spelling

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
MAX_NAMES = 100_000
ALIKE = {"alike=merge": "they are one", "alike=apart": "they are different"}
MAY_BE_MISSING = re.compile(
    r"none|unknown|unlabell?ed|missing|undefined|n\.a\.?|tbd|-+|[\u2013\u2014]|\.|-9+", re.I
)
_MISSING = r"\?|n/?a|-?nan|nat|null|<na>|\\n|#n/a|#nv|#[\w/]+[!?]|err:\d+"
_USUAL = "usual"


def is_missing(cell: str, choices: Choices) -> bool:
    """Return whether a cell means that there is no value."""
    return _missing(choices.missing).fullmatch(standard_spelling(cell).casefold()) is not None


def missing_pattern(choices: Choices) -> str:
    """Return the pattern of the case-folded cells that mean that there is no value."""
    return _missing(choices.missing).pattern


@cache
def _missing(markers: tuple[str, ...]) -> re.Pattern[str]:
    spelt = (standard_spelling(marker).casefold() for marker in markers or [_USUAL])
    return re.compile("|".join(["", *(_MISSING if m == _USUAL else re.escape(m) for m in spelt)]))


def parse_columns(
    cells: Mapping[str, Iterable[object]],
    reading: Reading,
    where: object,
    row_name: Callable[[int], str] = "row {}".format,
) -> dict[str, Column]:
    """Return each role's column. A row that lacks a value gets the label -1, and so is left out.

    A row without a group gets the group "". A column that is empty plays no role.
    """
    columns: dict[str, Column] = {}
    written: list[str] = []
    for role, values in cells.items():
        texts = [_tidy(value) for value in values]
        written = texts if role == "label" else written
        markers = {text for text in set(texts) if is_missing(text, reading.choices)}
        quoted = list_some(sorted(map(repr, markers - {""})), 5)
        lacking = [row for row, text in enumerate(texts) if text in markers]
        if role != "label" and len(lacking) == len(texts):
            reading.account.origins.pop(role, None)
            continue
        if role == "group":
            for row in lacking:
                texts[row] = ""
            if lacking:
                note = f"{len(lacking):,} rows have no group. Each stands alone."
                reading.account.note(note)
            markers, lacking = set(), []
        reason = f"with no {role}" + f" ({quoted}; data.missing lists such markers)" * bool(quoted)
        reading.account.leave_out("row", reason, [row_name(row) for row in lacking], warns=True)
        is_there = np.array([text not in markers for text in texts], dtype=bool)
        there = parse_column(role, (text for text in texts if text not in markers), reading, where)
        columns[role] = Column(np.full(len(texts), -1), there.names)
        columns[role].codes[is_there] = there.codes
        _ask_about_markers(role, there.names, reading)
    columns["label"].codes[np.min([parsed.codes for parsed in columns.values()], axis=0) < 0] = -1
    columns[SPELLING] = spellings_of(written)
    ask_about_groups(columns, reading)
    if not (columns["label"].codes >= 0).any():
        raise BadInput(f"No row of {where} has a label and all else that it needs. Fill them in.")
    return columns


def parse_column(role: str, values: Iterable[object], reading: Reading, where: object) -> Column:
    """Return the names that `values` give the samples in one role."""
    texts = list(map(_tidy, values))
    if role != "split":
        spelt = _one_spelling(Counter(texts), role, reading)
        if role != "group" and (count := len(set(spelt.values()))) > MAX_NAMES:
            raise BadInput(
                f"{where} has {count:,} {'classes' if role == 'label' else f'{role}s'}, and the "
                f"limit is {MAX_NAMES:,}. Check that data.columns names the right column."
            )
        return Column.of([spelt[text] for text in texts])
    if strange := sorted({text for text in texts if text.lower() not in SPLITS}):
        raise BadInput(
            f"{where} has the split {strange[0]!r}. Write train, validation or test there, or "
            "leave that column out with data.columns=ignore:NAME."
        )
    return Column.of([SPLITS[text.lower()] for text in texts])


def ask_about_groups(columns: Mapping[str, Column], reading: Reading) -> None:
    """Ask about groups of one client that look alike. Between clients, a request asks."""
    if "group" not in columns or reading.choices.alike != "ask":
        return
    groups, clients = columns["group"], columns.get("client")
    pairs = set(zip(groups.codes, clients.codes if clients else 0 * groups.codes, strict=True))
    keys = list(map(look_alike, groups.names))
    if twice := len(pairs) - len({(keys[group], client) for group, client in pairs}):
        text = f"{twice:,} ids of groups differ from another only in case, separators or zeros."
        reading.account.ask("alike", text, ALIKE)


def spellings_of(labels: Iterable[object]) -> Column:
    """Return the labels as they are spelt."""
    return Column.of([_tidy(label) for label in labels])


def respelt(labels: Column, spellings: Column, deciding: Index, choices: Choices) -> list[str]:
    """Return the names of the classes, each spelt as the rows `deciding` alone would have it."""
    names = list(labels.names)
    pairs = np.unique(labels.codes * len(spellings.names) + spellings.codes)
    codes = pairs[pairs >= 0] // len(spellings.names)
    for code in np.flatnonzero(np.bincount(codes) > 1):
        if counts := Counter(spellings.take(deciding[labels.codes[deciding] == code]).values()):
            names[code] = min(_one_spelling(counts, "label", Reading(choices)).values())
    return names


def ids_in(cells: Iterable[object], choices: Choices) -> list[str]:
    """Return the id in each cell, or "" where it has none."""
    return ["" if not name or is_missing(name, choices) else name for name in map(as_id, cells)]


def _tidy(value: object) -> str:
    return unicodedata.normalize("NFC", "" if value is None else str(value)).strip()


def _one_spelling(counts: Counter[str], role: str, reading: Reading) -> dict[str, str]:
    """Return the name for each spelling. Classes merge by case, but the owners of data do not."""
    spelt, kind = {text: text for text in counts}, "class" if role == "label" else role

    def named(texts: Sequence[str]) -> str:
        return f"Some {kind}s' ids" if role == "group" else list_some(list(map(repr, texts)), 4)

    def merge(sets: Mapping[str, list[str]], choose: Callable[[str, list[str]], str]) -> None:
        names = {text: choose(key, texts) for key, texts in sets.items() for text in texts}
        spelt.update({text: names.get(name, name) for text, name in spelt.items()})
        if sets:
            first, more = named(next(iter(sets.values()))), len(sets) > 1 and role != "group"
            reading.account.note(f"{first} are read as one {kind}{', and others likewise' * more}.")

    merge(sharing(counts, standard_spelling), lambda standard, _: standard)
    merged: Counter[str] = Counter()
    for text, count in counts.items():
        merged[spelt[text]] += count

    def usual(_: str, texts: list[str]) -> str:
        return min(texts, key=lambda text: (-merged[text] if role == "label" else len(text), text))

    if role == "label" and reading.choices.alike != "merge":
        merge(sharing(merged, class_key), usual)
    alike = sharing(set(spelt.values()), look_alike)
    if reading.choices.alike == "merge":
        merge(alike, usual)
    elif alike and reading.choices.alike == "ask" and role != "group":
        examples = list_some([*dict.fromkeys(map(named, alike.values()))], 1)
        reading.account.ask("alike", f"{examples} look alike, and could be one {kind}.", ALIKE)
    return spelt


def _ask_about_markers(role: str, names: Sequence[str], reading: Reading) -> None:
    if role == "group":
        return
    doubtful = [name for name in names if MAY_BE_MISSING.fullmatch(standard_spelling(name))]
    known = set(names)
    doubtful += ["-1"] * ({"-1", "0"} <= set(map(standard_spelling, known)))
    if doubtful and _USUAL in (reading.choices.missing or [_USUAL]):
        reading.account.ask(
            "markers",
            f"{list_some(list(map(repr, doubtful)), 5)} could be a {role}, or mean no {role}.",
            {
                f"missing={','.join(doubtful)}": "it means no value, in every column",
                "accept=markers": f"it is a {role}",
            },
        )
    parts = ((name, re.split(r" ?[|;,] ?", name)) for name in names if role == "label")
    if several := next((name for name, words in parts if len(known.intersection(words)) > 1), None):
        reading.account.ask(
            "combined-labels",
            f"{several!r} looks like several labels, and a sample can have only one.",
            {"accept=combined-labels": "each combination is a class of its own"},
        )
