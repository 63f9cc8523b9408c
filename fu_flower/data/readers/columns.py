"""The role of each column of a table."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from fu_flower.data.reading import Choices, Reading, list_some
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.files import decode_text
from fu_flower.utils.names import plain_name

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
OWNERS = {
    "client": re.compile(
        r"(hospital|site|cent(er|re)|clinic|institution|facility|branch)(id|name|code|no|number)?"
    ),
    "group": re.compile(
        r"(patient|subject|person|user|customer|participant|mrn)(u?id|no|n[bu]?r|num(ber)?|code)?"
        r"|(pat|pt|u?subj)id|(nhs|medicalrecord)(no|number)"
    ),
}
"""The plain names of the columns that usually hold these roles."""
_FEATURES = ("feature", "categorical", "number")
_WITHOUT_ROLE = ("ignore", *_FEATURES)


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


def declared_features(choices: Choices, header: Sequence[str]) -> set[str]:
    """Return the columns that `data.columns` names as features of any kind."""
    return set(header).difference(_without(_FEATURES, header, choices))


def as_role(role: str, name: str) -> str:
    """Return the answer to a question that gives a column a role."""
    return f"columns={role}:{name.replace(',', '')}"


def find_roles(header: Sequence[str], choices: Choices) -> dict[str, str]:
    """Return the column that plays each role. A column that is named and absent plays none."""
    by_role: dict[str, str] = {}
    for role in (*SPELLINGS, "text"):
        candidates = declared_columns(choices, role, header)[::-1]
        if choices.is_lenient or not declared_columns(choices, role):
            candidates += _candidates(role, header, choices)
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
    for role in () if choices.is_lenient else (*SPELLINGS, "text", *_FEATURES):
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
    _ask_about_rivals(header, by_role, reading)
    return by_role


def account_for_others(header: Sequence[str], used: Collection[str], reading: Reading) -> None:
    """Enter the columns that are not `used` in the account."""
    others = [name for name in header if name not in used]
    reading.account.leave_out("column", "with no role", others)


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
    if not names:
        return []
    by_plain = {plain_name(name).replace(",", ""): name for name in reversed(header)}
    plain_names = (plain_name(name).replace(",", "") for name in names)
    return [by_plain[plain] for plain in plain_names if plain in by_plain]


def _without(roles: Sequence[str], header: Sequence[str], choices: Choices) -> list[str]:
    """Return the columns that `data.columns` names for none of the `roles`."""
    declared = {name for role in roles for name in declared_columns(choices, role, header)}
    return [name for name in header if name not in declared]


def _candidates(role: str, header: Sequence[str], choices: Choices) -> list[str]:
    """Return the columns whose names suggest a role, the likeliest first."""
    free = _without(_WITHOUT_ROLE, header, choices)
    found = _look_up(SPELLINGS.get(role, ()), free)
    if role in OWNERS and choices.ids == "find":
        owners = [name for name in free if OWNERS[role].fullmatch(plain_name(name))]
        found += _without((*SPELLINGS, "text"), owners, choices) if owners else []
    return found


def _ask_about_rivals(header: Sequence[str], by_role: dict[str, str], reading: Reading) -> None:
    """Ask about a role that several columns could play, and about a `subject`."""
    choices = reading.choices
    for role in (role for role in ("label", "client", "group") if role in by_role):
        if declared_columns(choices, role):
            continue
        taken, chosen = set(by_role.values()), by_role[role]
        rivals = [n for n in _candidates(role, header, choices) if n not in taken]
        if rivals := [name for name in rivals if plain_name(name) != "y"]:
            names = [chosen, *rivals]
            reading.account.ask(
                "columns",
                f"Each of the columns {list_some(names, 10)} could hold the {role}s.",
                {as_role(role, name): f"they are in `{name}`" for name in names},
            )
        elif plain_name(chosen) == "subject":
            ask_about_owner(role, chosen, "could name people, or topics", reading)


def ask_about_owner(role: str, name: str, doubt: str, reading: Reading) -> None:
    """Ask whether a column that was found by its name holds the clients or the groups."""
    answers = {
        role: f"it names the {role}s",
        "ignore": "leave it out",
        "feature": "it is a feature",
    }
    answers = {as_role(key, name): meaning for key, meaning in answers.items()}
    reading.account.ask("columns", f"The column `{name}` {doubt}.", answers)


def _unquoted(line: str) -> str:
    is_quoted = len(line) > 1 and line[0] == line[-1] == '"'
    return line[1:-1].replace('""', '"') if is_quoted else line
