"""Finding the role of each column of a table, however the columns are spelt."""

import re
from collections.abc import Collection, Sequence

from fu_flower.data.account import some
from fu_flower.data.reading import Choices, Reading
from fu_flower.utils.errors import BadInput, unknown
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


def named(choices: Choices, role: str, header: Sequence[str] | None = None) -> list[str]:
    """Return the columns that `data.columns` names for a role, or those of them in `header`."""
    pairs = [[part.strip() for part in pair.split(":", 1)] for pair in choices.columns]
    for pair in pairs:
        if len(pair) < 2 or not pair[1]:
            text = ":".join(pair)
            raise BadInput(f"data.columns has {text!r}. Write ROLE:NAME, such as label:diagnosis.")
        if pair[0] not in (known := (*SPELLINGS, "text", *_WITHOUT_ROLE)) and pair[0] != "path":
            raise unknown("role of a column", pair[0], known)
    names = [name for own, name in pairs if own.replace("path", "image") == role]
    if header is None:
        return names
    plain = {plain_name(name): name for name in reversed(header)}
    return [plain[own] for own in map(plain_name, names) if own in plain]


def roles(header: Sequence[str], choices: Choices) -> dict[str, str]:
    """Return the column that plays each role. A column that is named and absent plays none."""
    taken = {name for role in _WITHOUT_ROLE for name in named(choices, role, header)}
    plain = {plain_name(name): name for name in reversed(header) if name not in taken}
    found: dict[str, str] = {}
    for role, spellings in (SPELLINGS | {"text": ()}).items():
        is_free = choices.is_lenient or not named(choices, role)
        candidates = named(choices, role, header)[::-1]
        candidates += [plain[own] for own in spellings if own in plain and is_free]
        found |= {role: candidates[0]} if candidates else {}
    if found.get("id") in [name for role, name in found.items() if role != "id"]:
        del found["id"]
    return found


def has_coordinates(header: Sequence[str], found: dict[str, str], choices: Choices) -> bool:
    """Return whether the label would be a `y` that stands beside an `x` which is no image."""
    others = {plain_name(name) for name in header if name != found.get("image")}
    return (
        plain_name(found.get("label", "")) == "y" and "x" in others and not named(choices, "label")
    )


def required_roles(
    header: Sequence[str], reading: Reading, where: object, found: dict[str, str] | None = None
) -> dict[str, str]:
    """Return the column that plays each role, and enter those in the account.

    Args:
        header: The names of the columns.
        reading: Its choices name columns.
        where: The table, for messages.
        found: The roles, if the samples are not images in a column with a known name.

    Raises:
        BadInput: The table lacks images, labels or a column that was named, or two could be meant.
    """
    choices, needed = reading.choices, ["image"] * (found is None) + ["label"]
    found = dict(roles(header, choices) if found is None else found)
    if has_coordinates(header, found, choices):
        del found["label"]
    lacking = [role for role in needed if role not in found]
    for role in () if choices.is_lenient else (*SPELLINGS, "text", "feature", "categorical"):
        lacking += [role] * (len(named(choices, role, header)) < len(named(choices, role)))
    if lacking:
        raise BadInput(
            f"{where} has the columns {some(header, 40)}, and none for `{lacking[0]}`. "
            f"Say which it is with data.columns={lacking[0]}:NAME."
        )
    for role, name in found.items():
        if sum(plain_name(other) == plain_name(name) for other in header) > 1:
            raise BadInput(f"{where} has two columns `{name}`. Rename the one that is no {role}.")
        reading.account.origins[role] = f"the column `{name}`"
    _warn_of_other_candidates(
        [name for name in header if name not in found.values()], found, reading
    )
    return found


def account_for_others(header: Sequence[str], used: Collection[str], reading: Reading) -> None:
    """Enter the columns that are not `used` in the account."""
    others = [name for name in header if name not in used]
    reading.account.leave_out("column", "with no role", others)


def _warn_of_other_candidates(free: list[str], found: dict[str, str], reading: Reading) -> None:
    choices = reading.choices
    chosen = {name for role in _WITHOUT_ROLE for name in named(choices, role, free)}
    for name in (name for name in free if name not in chosen):
        if plain_name(name) in SPELLINGS["label"][:-1] and not named(choices, "label"):
            reading.account.warn(
                f"The labels are read from `{found['label']}`, and `{name}` could hold them too. "
                "data.columns=label:NAME chooses."
            )
        for role in (role for role in OWNERS if role not in found):
            if OWNERS[role].fullmatch(plain_name(name)):
                reading.account.warn(
                    f"The column `{name}` is not used for {role}s. If it names them, set "
                    f"data.columns={role}:{name}. If not, set data.columns=ignore:{name}."
                )
