"""Keeps programs that were written for release 0.1.0 working.

`names.py` lists every released name that differs from today's. The rest of the package uses none.
"""

import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from operator import attrgetter
from types import ModuleType
from typing import Any, TypeVar

from fu_flower.compat.behaviour import BEHAVIOUR
from fu_flower.compat.names import ATTRIBUTES, KEYWORDS, MODULE_NAMES, MODULES

ClassT = TypeVar("ClassT", bound=type)


def released_names(cls: ClassT) -> ClassT:
    """Give a class its released attributes, keyword arguments and behaviour."""
    for old, new in ATTRIBUTES.get(cls.__name__, {}).items():
        is_method = callable(getattr(cls, new, None))
        setattr(cls, old, getattr(cls, new) if is_method else _forwarded(new))
    for function, keywords in KEYWORDS.items():
        owner, _, name = function.rpartition(".")
        if owner == cls.__name__:
            setattr(cls, name, _accepting(getattr(cls, name), keywords))
    if adapt := BEHAVIOUR.get(cls.__name__):
        adapt(cls)
    return cls


def released_names_in(module: str) -> list[str]:
    """Return the released names of a module, for its `__all__`."""
    return list(MODULE_NAMES[module])


def released_name(module: str, name: str) -> Any:
    """Return what a released name of a module stands for. It serves as a module's `__getattr__`."""
    if name not in MODULE_NAMES[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return getattr(import_module(module), MODULE_NAMES[module][name])


def serve_released_modules() -> None:
    """Make the released module paths importable."""
    sys.meta_path.append(_ReleasedModules())


class _ReleasedModules(Loader):
    """Finds and loads each of `MODULES`, as a module that hands out the names of today's."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(self._find, module.__name__)

    def _find(self, module: str, name: str) -> Any:
        if name == "__path__":
            raise AttributeError(name)
        found = getattr(
            import_module(MODULES[module]), MODULE_NAMES.get(module, {}).get(name, name)
        )
        return _accepting(found, KEYWORDS[name]) if name in KEYWORDS else found


def _forwarded(path: str) -> property:
    """Return a property that reads and writes the attribute at a dotted path."""
    owner, _, name = path.rpartition(".")

    def assign(self: object, value: object) -> None:
        setattr(attrgetter(owner)(self) if owner else self, name, value)

    return property(attrgetter(path), assign)


def _accepting(function: Callable[..., Any], keywords: dict[str, str]) -> Callable[..., Any]:
    """Return `function`, taking its released keyword arguments too."""

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        released = {new: named.pop(old) for old, new in keywords.items() if old in named}
        return function(*arguments, **named | released)

    return call
