"""The unlearning methods by name, and their settings. A method is imported on first use."""

import inspect
import re
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from pydantic.fields import FieldInfo

from fu_flower.requests.request import SCOPES
from fu_flower.settings import (
    AUTO,
    Flat,
    Settings,
    extra_values,
    fields,
    fields_of,
    unknown_key,
    validate,
    with_extra,
)
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, unknown

if TYPE_CHECKING:
    from fu_flower.strategies.method import Method

METHODS = {
    "zerofu": "fu_flower.strategies.zerofu:ZeroFU",
    "fedsycle": "fu_flower.strategies.fedsycle:FedSycle",
    "retrain": "fu_flower.strategies.retrain:Retrain",
    "ridge": "fu_flower.strategies.ridge:Ridge",
    "continue": "fu_flower.strategies.baselines.continuing:Continue",
    "fedmm": "fu_flower.strategies.baselines.fedmm:FedMM",
    "fedgkt": "fu_flower.strategies.baselines.fedgkt:FedGKT",
    "fedbadt": "fu_flower.strategies.baselines.fedbadt:FedBadT",
    "federaser": "fu_flower.strategies.baselines.federaser:FedEraser",
    "fedrecovery": "fu_flower.strategies.baselines.fedrecovery:FedRecovery",
    "knot": "fu_flower.strategies.baselines.knot:Knot",
    "fedkdu": "fu_flower.strategies.baselines.fedkdu:FedKDU",
    "ewc-sga": "fu_flower.strategies.baselines.ewc_sga:EWCSGA",
    "mode": "fu_flower.strategies.baselines.mode:MoDe",
    "fedosd": "fu_flower.strategies.baselines.fedosd:FedOSD",
    "not": "fu_flower.strategies.baselines.negation:NoT",
    "fedquit": "fu_flower.strategies.baselines.fedquit:FedQUIT",
    "pga": "fu_flower.strategies.baselines.pga:PGA",
    "ssd": "fu_flower.strategies.baselines.ssd:SSD",
    "salun": "fu_flower.strategies.baselines.salun:SalUn",
    "scrub": "fu_flower.strategies.baselines.scrub:SCRUB",
    "neggrad": "fu_flower.strategies.baselines.neggrad:NegGrad",
    "prune": "fu_flower.strategies.baselines.prune:Prune",
}
"""The built-in methods, in the form of entry points. Flower's app bundle cannot carry real ones."""

ENTRY_POINTS = "fu_flower.methods"
_NAME = re.compile(r"[a-z0-9][a-z0-9-]*")


def installed() -> dict[str, str]:
    """Return each method's `module:Class`: the built-in ones, and then those of other packages."""
    points = sorted(entry_points(group=ENTRY_POINTS), key=lambda point: point.name)
    return METHODS | {point.name: point.value for point in points if point.name not in METHODS}


def expand(names: Iterable[str]) -> list[str]:
    """Return `names` with every installed method in the place of `all`."""
    return list(dict.fromkeys(m for n in names for m in (installed() if n == "all" else [n])))


def find(name: str) -> "type[Method]":
    """Return the class of a method, given its name or its `module:Class`."""
    if name == AUTO:
        raise BadInput("`auto` chooses a method for a request. Here, name one from `fu methods`.")
    reference = METHODS.get(name) or installed().get(name, name)
    if not importing.is_reference(reference):
        raise unknown("method", name, installed(), most=30)
    from fu_flower.strategies.method import Method, Need  # Late, as it brings in torch.

    method: type[Method] = importing.load(reference)
    if not (inspect.isclass(method) and issubclass(method, Method)) or inspect.isabstract(method):
        raise BadInput(f"{reference} is no method. Subclass fu_flower.Method, and write `forget`.")
    if not _NAME.fullmatch(getattr(method, "name", "")):
        raise BadInput(f"Give {reference} a `name` of lower-case letters, digits and hyphens.")
    if not set(getattr(method, "needs", [None])) <= set(Need):
        raise BadInput(f"Give {reference} its `needs`, a set of: {', '.join(Need)}.")
    if not method.scopes or not set(method.scopes) <= SCOPES.keys():
        raise BadInput(f"Give {reference} its `scopes`, a set of: {', '.join(SCOPES)}.")
    return method


def find_for(settings: Settings) -> "type[Method]":
    """Return the class of `forget.method`. Whatever `auto` does is the run's own training."""
    if settings.forget.method == AUTO:
        return find("ridge" if settings.is_closed_form else "retrain")
    return find(settings.forget.method)


def all_fields(methods: Iterable[str] = METHODS) -> dict[str, FieldInfo]:
    """Return every key with its declaration: the core's, and then those of `methods`."""
    of_methods = (fields_of(find(name).options_class(), f"{name}.") for name in methods)
    return fields() | {key: field for declared in of_methods for key, field in declared.items()}


def with_defaults(settings: Settings) -> Settings:
    """Return `settings` with every option of every built-in method, as a run records them."""
    return _with_checked_options(settings, map(find, METHODS))


def resolve(given: Flat, base: Settings | None = None, named: Iterable[str] = ()) -> Settings:
    """Lay `given` over `base`, and have each method check the keys that begin with its name.

    Such a method is installed, or is one of `named`, or is named in the settings. The keys of
    other packages' methods are recorded in `extra`, since Flower's run config cannot declare them.
    """
    given = extra_values(given.get("extra")) | {k: v for k, v in given.items() if k != "extra"}
    options = {key: value for key, value in given.items() if key not in fields()}
    settings = validate({k: v for k, v in given.items() if k not in options}, base)
    if not options:
        return settings
    prefixes = {key.partition(".")[0] for key in options}
    references = (*named, settings.forget.method, *settings.train.prepare_for)
    names = [*filter(importing.is_reference, references), *sorted(prefixes & installed().keys())]
    owners = [find(name) for name in names]
    for key in options:
        if not key.startswith(tuple(f"{owner.name}." for owner in owners)):
            prefix, dot, _ = key.partition(".")
            meant = get_close_matches(prefix, METHODS, cutoff=0.7) if dot else METHODS
            is_core = dot and any(known.startswith(f"{prefix}.") for known in fields())
            raise unknown_key(key, all_fields(() if is_core else meant))  # A method loads torch.
    built_in = {key: value for key, value in options.items() if key.partition(".")[0] in METHODS}
    foreign = {key: value for key, value in options.items() if key not in built_in}
    return _with_checked_options(with_extra(validate(built_in, settings), foreign), owners)


def _with_checked_options(settings: Settings, methods: "Iterable[type[Method]]") -> Settings:
    """Check the options of `methods`, and record the built-in ones, typed and with defaults."""
    checked = {method.name: method.options_in(settings) for method in methods}
    built_in = {
        name: options.model_dump(mode="json")
        for name, options in checked.items()
        if name in METHODS
    }
    return validate(built_in, settings)
