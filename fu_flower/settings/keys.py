"""The settings as flat `section.key` pairs: the form of arguments and of Flower's run config."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from fu_flower.settings.options import Options
from fu_flower.settings.schema import Settings
from fu_flower.utils.errors import BadInput, unknown

Flat = dict[str, Any]
S = TypeVar("S", bound=Options)

_SHAPE_TRAINING = (
    "seed",
    "data.",
    "model.",
    "train.",
    "audit.backdoor",
    "zerofu.l2",
    "zerofu.embedding-loss",
)
_FREE = ("data.source", "train.rounds", "train.quorum", "train.deadline")


def _walk(section: type[Options], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for field in section.model_fields.values():
        if isinstance(field.default, Options):
            yield from _walk(type(field.default), f"{prefix}{field.alias}.")
        else:
            yield f"{prefix}{field.alias}", field


@cache
def fields() -> dict[str, FieldInfo]:
    """Return every key, with its declaration."""
    return dict(_walk(Settings))


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Flat:
    """Turn tables into dotted keys. Underscores in a key count as hyphens."""
    flat: Flat = {}
    for name, value in nested.items():
        key = prefix + name.strip().replace("_", "-")
        flat |= flatten(value, f"{key}.") if isinstance(value, Mapping) else {key: value}
    return flat


def as_flat(settings: Settings) -> Flat:
    """Return the value of every key, as JSON would hold it."""
    return flatten(settings.model_dump(mode="json"))


def training_values(settings: Settings) -> Flat:
    """Return the settings that shape each round. They are fixed for a run and its references."""
    return {
        key: value
        for key, value in as_flat(settings).items()
        if key.startswith(_SHAPE_TRAINING) and key not in _FREE
    }


def validate(values: Mapping[str, Any], base: Settings | None = None) -> Settings:
    """Lay `values` over `base`, or over the defaults, and check the result."""
    flat = (as_flat(base) if base else {}) | flatten(values)
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        if key not in fields():
            raise _unknown_key(key)
        if value == "" and fields()[key].default is None:
            value = None
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        settings = Settings.model_validate(nested)
    except ValidationError as error:
        raise BadInput(_explain(error, flat)) from None
    if settings.data.validation + settings.data.test >= 1:
        raise BadInput("data.validation and data.test leave nothing to train on. Lower one.")
    if settings.is_remote and (settings.audit.backdoor or settings.data.public):
        raise BadInput(
            "audit.backdoor and data.public work on simulated clients' data alone. Leave them out, "
            "or use runtime=simulation."
        )
    return settings


def extra_values(text: str | None) -> Flat:
    """Return the keys that the setting `extra` holds."""
    try:
        return flatten(json.loads(text or "{}"))
    except (ValueError, AttributeError):
        raise BadInput(
            f'extra={text!r} is not a JSON object. Write it as {{"method.key": value}}.'
        ) from None


def section_of(settings: Settings, name: str, kind: type[S]) -> S:
    """Return the keys that begin with `name` as a `kind`, whether they are ours or in `extra`."""
    flat, prefix = as_flat(settings) | extra_values(settings.extra), f"{name}."
    own = {key.removeprefix(prefix): value for key, value in flat.items() if key.startswith(prefix)}
    known = [key for key, _ in _walk(kind, prefix)]
    if wrong := [prefix + key for key in own if prefix + key not in known]:
        raise unknown("setting", wrong[0], known)
    try:
        return kind.model_validate(own)
    except ValidationError as error:
        raise BadInput(_explain(error, flat, name)) from None


def _unknown_key(key: str) -> BadInput:
    name = key.rpartition(".")[2]
    namesakes = [known for known in fields() if name in known.split(".")]
    return unknown("setting", key, namesakes or fields())


def _explain(error: ValidationError, flat: Flat, *section: str) -> str:
    problems: dict[str, list[str]] = {}
    for problem in error.errors():
        path = [str(part) for part in (*section, *problem["loc"])]
        key = path[0] if path[0] in flat else ".".join(path[:2])
        problems.setdefault(key, []).append(problem["msg"].replace("Input", "it", 1))
    return "\n".join(
        f"{key}={flat.get(key)!r} is not allowed: {', or '.join(reasons)}."
        for key, reasons in problems.items()
    )
