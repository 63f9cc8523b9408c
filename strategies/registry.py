"""The unlearning methods by name. A method is imported only when it is asked for."""

import inspect
import json
import re
from collections.abc import Iterable
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from fu_flower.settings import Flat, Settings, extra_values, fields, validate
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, unknown

if TYPE_CHECKING:
    from fu_flower.strategies import Method

ENTRY_POINTS = "fu_flower.methods"
METHODS = {
    name: f"fu_flower.strategies.{where}"
    for name, where in {
        "zerofu": "zerofu:ZeroFU",
        "fedsycle": "fedsycle:FedSycle",
        "retrain": "retrain:Retrain",
        "continue": "baselines.continuing:Continue",
        "fedmm": "baselines.fedmm:FedMM",
        "fedgkt": "baselines.fedgkt:FedGKT",
        "fedbadt": "baselines.fedbadt:FedBadT",
        "federaser": "baselines.federaser:FedEraser",
        "fedrecovery": "baselines.fedrecovery:FedRecovery",
        "knot": "baselines.knot:Knot",
        "fedkdu": "baselines.fedkdu:FedKDU",
        "ewc-sga": "baselines.ewc_sga:EWCSGA",
        "mode": "baselines.mode:MoDe",
        "fedosd": "baselines.fedosd:FedOSD",
        "not": "baselines.negation:NoT",
        "fedquit": "baselines.fedquit:FedQUIT",
        "pga": "baselines.pga:PGA",
    }.items()
}
_NAME = re.compile(r"[a-z0-9][a-z0-9-]*")


def installed() -> dict[str, str]:
    """Return each method's `module:Class`: ours, and then those of other packages."""
    points = sorted(entry_points(group=ENTRY_POINTS), key=lambda point: point.name)
    return METHODS | {point.name: point.value for point in points if point.name not in METHODS}


def expand(names: Iterable[str]) -> list[str]:
    """Put every installed method in the place of `all`."""
    return list(dict.fromkeys(m for n in names for m in (installed() if n == "all" else [n])))


def find(name: str) -> "type[Method]":
    """Return the strategy class of a method, given its name or `module:Class`."""
    reference = METHODS.get(name) or installed().get(name, name)
    if not importing.is_reference(reference):
        raise unknown("method", name, installed(), most=30)
    from fu_flower.strategies import Method, Need

    method: type[Method] = importing.load(reference)
    if not (inspect.isclass(method) and issubclass(method, Method)) or inspect.isabstract(method):
        raise BadInput(f"{reference} is no method. Subclass fu_flower.Method, and write `forget`.")
    if not _NAME.fullmatch(getattr(method, "name", "")):
        raise BadInput(f"Give {reference} a `name` of lower-case letters, digits and hyphens.")
    if not set(getattr(method, "needs", [None])) <= set(Need):
        raise BadInput(f"Give {reference} its `needs`, a set of: {', '.join(Need)}.")
    return method


def settle(given: Flat, base: Settings | None = None, named: Iterable[str] = ()) -> Settings:
    """Lay `given` over `base`, and move the keys of other packages' methods into `extra`.

    Such a method is installed, or one of `named`, or is named in the settings.
    """
    given = extra_values(given.get("extra")) | {k: v for k, v in given.items() if k != "extra"}
    foreign = {key: value for key, value in given.items() if key not in fields()}
    settings = validate({k: v for k, v in given.items() if k not in foreign}, base)
    if not foreign:
        return settings
    sections = {key.partition(".")[0] for key in foreign}
    references = (*named, settings.forget.method, *settings.train.prepare_for)
    names = [*filter(importing.is_reference, references), *sections & installed().keys()]
    owners = [find(name) for name in names if name not in METHODS]
    prefixes = tuple(f"{owner.name}." for owner in owners)
    validate({key: value for key, value in foreign.items() if not key.startswith(prefixes)})
    extra = json.dumps(extra_values(settings.extra) | foreign, sort_keys=True, default=str)
    settings = validate({"extra": extra}, settings)
    for owner in owners:
        owner.options_in(settings)
    return settings
