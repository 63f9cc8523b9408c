"""The settings as flat `section.key` pairs: the form of arguments and of Flower's run config."""

import json
import operator
from collections.abc import Collection, Mapping
from functools import cache
from types import NoneType
from typing import Any, TypeVar, get_args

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
    "audit.canaries",
    "zerofu.l2",
    "zerofu.embedding-loss",
)
_FEATURES = ("ridge.features", "ridge.width")
_FREE: tuple[str, ...] = ("data.source", "train.rounds", "train.quorum", "train.deadline")
_FREE += ("train.restarts", "train.restart-rates")


_METHOD_OPTIONS = "method-options"


def fields_of(options: type[Options], prefix: str = "") -> dict[str, FieldInfo]:
    """Return each key of a class of options after `prefix`, with its declaration."""
    fields: dict[str, FieldInfo] = {}
    for field in options.model_fields.values():
        if isinstance(field.default, Options):
            fields |= fields_of(type(field.default), f"{prefix}{field.alias}.")
        else:
            fields[f"{prefix}{field.alias}"] = field
    return fields


@cache
def fields() -> dict[str, FieldInfo]:
    """Return every key of the core, with its declaration."""
    return {key: field for key, field in fields_of(Settings).items() if key != _METHOD_OPTIONS}


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Flat:
    """Turn tables into dotted keys. Underscores in a key count as hyphens."""
    flat: Flat = {}
    for name, value in nested.items():
        key = prefix + name.strip().replace("_", "-")
        flat |= flatten(value, f"{key}.") if isinstance(value, Mapping) else {key: value}
    return flat


def as_flat(settings: Settings) -> Flat:
    """Return the value of every key, as JSON would hold it."""
    core = flatten(settings.model_dump(mode="json", exclude={"method_options"}))
    return core | dict(json.loads(settings.method_options))


def shapes_training(key: str) -> bool:
    """Return whether a key has a bearing on what each round computes."""
    return key.startswith(_SHAPE_TRAINING) and key not in _FREE


def training_values(settings: Settings) -> Flat:
    """Return the settings that shape each round. They are fixed for a run and its references."""
    features = _FEATURES if settings.is_closed_form else ()
    values = as_flat(settings).items()
    return {key: value for key, value in values if shapes_training(key) or key in features}


def validate(values: Mapping[str, Any], base: Settings | None = None) -> Settings:
    """Lay `values` over `base`, or over the defaults, and check the core's keys.

    The keys of methods are kept as they are. `strategies.registry.resolve` checks those too.
    """
    flat = (as_flat(base) if base else {}) | flatten(values)
    nested: dict[str, Any] = {}
    options: Flat = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        if key in fields():
            table = nested.setdefault(section, {}) if section else nested
            table[name] = _or_none(value, fields()[key])
        elif section and section not in Settings.model_fields:
            options[key] = value
        else:
            raise unknown_key(key, fields())
    nested[_METHOD_OPTIONS] = json.dumps(options, default=str)
    try:
        settings = Settings.model_validate(nested)
    except ValidationError as error:
        raise BadInput(_explain(error, flat)) from None
    if settings.data.validation + settings.data.test >= 1:
        raise BadInput("data.validation and data.test leave nothing to train on. Lower one.")
    for key, ends in (("pixel", settings.data.pixel_range), ("deep", settings.data.deep_range)):
        are_pairs = len(ends) % 2 == 0 and (key == "deep" or len(ends) <= 2)
        if not (are_pairs and all(map(operator.lt, ends[::2], ends[1::2]))):
            raise BadInput(f"data.{key}-range takes the values of black and white, such as 0,2047.")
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


def with_extra(settings: Settings, values: Flat) -> Settings:
    """Return `settings` with `values` added to the setting `extra`."""
    if not values:
        return settings
    extra = json.dumps(extra_values(settings.extra) | values, sort_keys=True, default=str)
    return settings.model_copy(update={"extra": extra})


def section_of(settings: Settings, name: str, kind: type[S]) -> S:
    """Return the keys that begin with a method's `name`, checked by its class of options."""
    flat, prefix = json.loads(settings.method_options) | extra_values(settings.extra), f"{name}."
    known, options = fields_of(kind, prefix), {}
    for key in (key for key in flat if key.startswith(prefix)):
        if key not in known:
            raise unknown("setting", key, known)
        options[key.removeprefix(prefix)] = _or_none(flat[key], known[key])
    try:
        return kind.model_validate(options)
    except ValidationError as error:
        raise BadInput(_explain(error, flat, name)) from None


def unknown_key(key: str, known: Collection[str]) -> BadInput:
    """Return the error for a key that is not `known`, with those that share its last word."""
    name = key.rpartition(".")[2]
    return unknown("setting", key, [other for other in known if name in other.split(".")] or known)


def _or_none(value: object, field: FieldInfo) -> object:
    """Return None for an empty value of an optional key."""
    return None if value == "" and NoneType in get_args(field.annotation) else value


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
