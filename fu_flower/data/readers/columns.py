"""The role of each column of a table, and the names in its cells, however they are spelt."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from fu_flower.data.reading import Choices, Reading, list_some
from fu_flower.data.source import SPELLING, Column, Index, as_id
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.files import decode_text
from fu_flower.utils.names import plain_name, standard_spelling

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
OWNERS = {
    "client": re.compile(r"(hospital|site|cent(er|re)|clinic|institution|branch)(id|name|code)?"),
    "group": re.compile(r"(patient|subject|person|user|customer|participant|mrn)(id|no|number)?"),
}
"""The plain names of columns that often hold these roles, but are never taken for them unasked."""
_WITHOUT_ROLE = ("ignore", "feature", "categorical")

_MISSING = re.compile(r"|\?|n/?a|-?nan|nat|null|<na>|\\n|#n/a|#nv|#[\w/]+[!?]|err:\d+")
_DOUBTFUL = re.compile(
    r"none|unknown|unlabell?ed|missing|undefined|n\.a\.?|tbd|-+|[\u2013\u2014]|\.|-9+"
)


def declared_columns(choices: Choices, role: str, header: Sequence[str] | None = None) -> list[str]:
    """Return the columns that `data.columns` names for a role, or those of them in `header`."""
    pairs = [[part.strip() for part in pair.split(":", 1)] for pair in choices.columns]
    for pair in pairs:
        if len(pair) < 2 or not pair[1]:
            text = ":".join(pair)
            raise BadInput(f"data.columns has {text!r}. Write ROLE:NAME, such as label:diagnosis.")
        if pair[0] not in (known := (*SPELLINGS, "text", *_WITHOUT_ROLE)) and pair[0] != "path":
            raise unknown("role of a column", pair[0], known)
    names = [name for key, name in pairs if key.replace("path", "image") == role]
    return names if header is None else _look_up(names, header)


def find_roles(header: Sequence[str], choices: Choices) -> dict[str, str]:
    """Return the column that plays each role. A column that is named and absent plays none."""
    free = _without_declared(header, choices)
    by_role: dict[str, str] = {}
    for role, spellings in (SPELLINGS | {"text": ()}).items():
        candidates = declared_columns(choices, role, header)[::-1]
        if choices.is_lenient or not declared_columns(choices, role):
            candidates += _look_up(spellings, free)
        if candidates:
            by_role[role] = candidates[0]
    if by_role.get("id") in [name for role, name in by_role.items() if role != "id"]:
        del by_role["id"]
    return by_role


def has_coordinates(header: Sequence[str], by_role: dict[str, str], choices: Choices) -> bool:
    """Return whether the label would be a `y` that stands beside an `x` which is no image."""
    others = {plain_name(name) for name in header if name != by_role.get("image")}
    return (
        plain_name(by_role.get("label", "")) == "y"
        and "x" in others
        and not declared_columns(choices, "label")
    )


def require_roles(
    header: Sequence[str], reading: Reading, where: object, by_role: dict[str, str] | None = None
) -> dict[str, str]:
    """Return the column that plays each role, and enter those in the account.

    Args:
        header: The names of the columns.
        reading: Its choices name columns.
        where: The table, for messages.
        by_role: The roles, if the samples are not images in a column with a known name.

    Raises:
        BadInput: The table lacks images, labels or a column that was named, or two could be meant.
    """
    choices, needed = reading.choices, ["image"] * (by_role is None) + ["label"]
    by_role = dict(find_roles(header, choices) if by_role is None else by_role)
    if has_coordinates(header, by_role, choices):
        del by_role["label"]
    lacking = [role for role in needed if role not in by_role]
    for role in () if choices.is_lenient else (*SPELLINGS, "text", "feature", "categorical"):
        lacking += [role] * (
            len(declared_columns(choices, role, header)) < len(declared_columns(choices, role))
        )
    if lacking:
        raise BadInput(
            f"{where} has the columns {list_some(header, 40)}, and none for `{lacking[0]}`. "
            f"Say which it is with data.columns={lacking[0]}:NAME."
        )
    for role, name in by_role.items():
        if sum(plain_name(other) == plain_name(name) for other in header) > 1:
            raise BadInput(f"{where} has two columns `{name}`. Rename the one that is no {role}.")
        reading.account.origins[role] = f"the column `{name}`"
    _warn_of_other_candidates(header, by_role, reading)
    return by_role


def account_for_others(header: Sequence[str], used: Collection[str], reading: Reading) -> None:
    """Enter the columns that are not `used` in the account."""
    others = [name for name in header if name not in used]
    reading.account.leave_out("column", "with no role", others)


def is_missing(cell: str, choices: Choices) -> bool:
    """Return whether a cell means that there is no value."""
    text = standard_spelling(cell).casefold()
    if choices.missing:
        return not text or text in (
            standard_spelling(marker).casefold() for marker in choices.missing
        )
    return _MISSING.fullmatch(text) is not None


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
        _warn_of_markers(role, there.names, reading)
    columns["label"].codes[np.min([parsed.codes for parsed in columns.values()], axis=0) < 0] = -1
    columns[SPELLING] = spellings_of(written)
    if not (columns["label"].codes >= 0).any():
        raise BadInput(f"No row of {where} has a label and all else that it needs. Fill them in.")
    return columns


def parse_column(role: str, values: Iterable[object], reading: Reading, where: object) -> Column:
    """Return the names that `values` give the samples in one role."""
    texts = list(map(_tidy, values))
    if role != "split":
        spelt = _one_spelling(Counter(texts), role, reading)
        return Column.of([spelt[text] for text in texts])
    if strange := sorted({text for text in texts if text.lower() not in SPLITS}):
        raise BadInput(
            f"{where} has the split {strange[0]!r}. Write train, validation or test there, or "
            "leave that column out with data.columns=ignore:NAME."
        )
    return Column.of([SPLITS[text.lower()] for text in texts])


def spellings_of(labels: Iterable[object]) -> Column:
    """Return the labels as they are spelt."""
    return Column.of([_tidy(label) for label in labels])


def respelt(labels: Column, spellings: Column, deciding: Index) -> list[str]:
    """Return the names of the classes, each spelt as the rows `deciding` alone would have it."""
    names = list(labels.names)
    pairs = np.unique(labels.codes * len(spellings.names) + spellings.codes)
    codes = pairs[pairs >= 0] // len(spellings.names)
    for code in np.flatnonzero(np.bincount(codes) > 1):
        if counts := Counter(spellings.take(deciding[labels.codes[deciding] == code]).values()):
            names[code] = min(_one_spelling(counts, "label", Reading()).values())
    return names


def ids_in(cells: Iterable[object], choices: Choices) -> list[str]:
    """Return the id in each cell, or "" where it has none."""
    return ["" if not name or is_missing(name, choices) else name for name in map(as_id, cells)]


def read_ids(path: Path) -> list[str]:
    """Return the id on each line of a file, without quotes or a header such as `id`.

    Raises:
        BadInput: The file cannot be read, or lists nothing.
    """
    try:
        lines = [line.strip() for line in decode_text(path.expanduser().read_bytes()).split("\n")]
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    ids = [_unquoted(line) for line in lines if line]
    if ids and find_roles(ids[:1], Choices()).keys() & {"id", "image", "group"}:
        del ids[0]
    if not ids:
        raise BadInput(f"{path} lists no id. Put one on each line.")
    return ids


def _look_up(names: Sequence[str], header: Sequence[str]) -> list[str]:
    """Return the first column of `header` that has each of `names`, however it is spelt."""
    by_plain = {plain_name(name): name for name in reversed(header)}
    return [by_plain[plain] for plain in map(plain_name, names) if plain in by_plain]


def _without_declared(header: Sequence[str], choices: Choices) -> list[str]:
    """Return the columns that `data.columns` neither ignores nor names as features."""
    declared = {name for role in _WITHOUT_ROLE for name in declared_columns(choices, role, header)}
    return [name for name in header if name not in declared]


def _warn_of_other_candidates(
    header: Sequence[str], by_role: dict[str, str], reading: Reading
) -> None:
    choices, unused = reading.choices, [name for name in header if name not in by_role.values()]
    for name in _without_declared(unused, choices):
        if plain_name(name) in SPELLINGS["label"][:-1] and not declared_columns(choices, "label"):
            reading.account.warn(
                f"The labels are read from `{by_role['label']}`, and `{name}` could hold them too. "
                "data.columns=label:NAME chooses."
            )
        for role, pattern in OWNERS.items():
            if role not in by_role and pattern.fullmatch(plain_name(name)):
                reading.account.warn(
                    f"The column `{name}` is not used for {role}s. If it names them, set "
                    f"data.columns={role}:{name}. If not, set data.columns=ignore:{name}."
                )


def _tidy(value: object) -> str:
    return unicodedata.normalize("NFC", "" if value is None else str(value)).strip()


def _one_spelling(counts: Counter[str], role: str, reading: Reading) -> dict[str, str]:
    """Return the name for each spelling. The owners of data are never merged by case."""
    spelt = {text: text for text in counts}
    for name, texts in _alike(counts, standard_spelling).items():
        subject = "Spellings of one group" if role == "group" else " and ".join(map(repr, texts))
        spelt |= dict.fromkeys(texts, name)
        reading.account.note(f"{subject} are read as one {role}.")
    merged: Counter[str] = Counter()
    for text, count in counts.items():
        merged[spelt[text]] += count
    usual: dict[str, str] = {}
    for texts in _alike(merged, lambda text: text.casefold() if len(text) > 1 else text).values():
        first, *others = sorted(texts, key=lambda text: (-merged[text], text))
        if role == "group":
            reading.account.warn("Some groups differ only in case. They are kept apart.")
        elif role != "label":
            reading.account.warn(
                f"The reader keeps apart the {role}s {first!r} and {others[0]!r}, which differ "
                "only in case. If they are one, spell them alike."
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
    return {name: spellings for name, spellings in by_key.items() if len(spellings) > 1}


def _warn_of_markers(role: str, names: Sequence[str], reading: Reading) -> None:
    if reading.choices.missing or role == "group":
        return
    standard = {standard_spelling(name).casefold(): name for name in names}
    doubtful = [name for text, name in standard.items() if _DOUBTFUL.fullmatch(text)]
    doubtful += [standard["-1"]] if {"-1", "0"} <= standard.keys() else []
    for name in doubtful:
        reading.account.warn(
            f"{name!r} is read as a {role}. If it means that there is none, set "
            f"data.missing={name}."
        )
    parts = ((name, re.split(r" ?[|;,] ?", name)) for name in names if role == "label")
    if several := next((name for name, words in parts if len(set(words) & set(names)) > 1), None):
        reading.account.warn(
            f"{several!r} is read as a class of its own, since a sample cannot have several labels."
        )


def _unquoted(line: str) -> str:
    is_quoted = len(line) > 1 and line[0] == line[-1] == '"'
    return line[1:-1].replace('""', '"') if is_quoted else line
