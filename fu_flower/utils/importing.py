"""Objects that a user names as `module:attribute`."""

import itertools
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from fu_flower.utils.errors import BadInput, describe

ANY_MODULE = "*"
"""The value of `modules` with which a site runs whatever the server names or sends."""
_REFERENCE = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")
_GIVEN = "object:"
_given: dict[str, Any] = {}
"""The objects that `name_of` was given, and that no module has."""
_allowed: ContextVar[Collection[str] | None] = ContextVar("allowed", default=None)


@contextmanager
def loading_only(modules: Collection[str] | None) -> Iterator[None]:
    """Within the block, `load` refuses what is not defined in or below `modules`, unless None."""
    token = _allowed.set(modules)
    try:
        yield
    finally:
        _allowed.reset(token)


def is_reference(text: str) -> bool:
    """Return whether `text` is a `module:attribute`, and not a name or a path."""
    return _REFERENCE.fullmatch(text) is not None


def load(reference: str) -> Any:
    """Import `module:attribute` from the installed packages or the working directory."""
    if reference in _given:
        return _given[reference]
    if reference.startswith(_GIVEN):
        raise BadInput(
            f"{reference.removeprefix(_GIVEN)} was given as an object, in another process. Give it "
            "again in the settings."
        )
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    _check_allowed(reference, reference.partition(":")[0])
    try:
        target = pkgutil.resolve_name(reference)
    except Exception as error:
        raise BadInput(
            f"Cannot import {reference!r} ({describe(error)}). "
            "Install its module, or run from the folder that holds it."
        ) from error
    _check_allowed(reference, str(getattr(target, "__module__", "")))
    return target


def _check_allowed(reference: str, module: str) -> None:
    allowed = _allowed.get()
    if allowed is not None and not any(f"{module}.".startswith(f"{root}.") for root in allowed):
        raise BadInput(
            f"its policy does not allow {reference!r}. Ask it to add {module} to `modules` in its "
            "node config"
        )


def name_of(given: Any) -> str:
    """Return a name as it is, or a `module:attribute` under which `load` finds an object."""
    if isinstance(given, str):
        return given
    name = getattr(given, "__qualname__", None)
    module = sys.modules.get(getattr(given, "__module__", ""))
    if name and getattr(module, name, None) is given:
        return reference_to(given)
    word = re.sub(r"\W", "", (name or type(given).__name__).rpartition(".")[2])
    names = (f"{_GIVEN}{word}{f'_{number}' * bool(number)}" for number in itertools.count())
    return next(reference for reference in names if _given.setdefault(reference, given) is given)


def is_local(reference: str) -> bool:
    """Return whether only this process can load `reference`."""
    return reference.startswith((_GIVEN, "__main__:"))


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raise BadInput with the command that installs an extra, if it lacks one of `modules`."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise BadInput(f"{purpose} needs {missing[0]}. Run `pip install 'fu-flower[{extra}]'`.")


def lazy_exports(
    package: str, names: Collection[str], modules: Sequence[str]
) -> Callable[[str], Any]:
    """Return a `__getattr__` for `package` that takes each of `names` from its `modules`.

    The modules are imported in order, and only until one has the name.
    """

    def find(name: str) -> Any:
        for module in modules if name in names else ():
            if hasattr(source := import_module(f"{package}.{module}"), name):
                return getattr(source, name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find


def reference_to(named: Any) -> str:
    """Return the `module:attribute` by which another process finds a class or a function."""
    return f"{named.__module__}:{named.__qualname__}"


def is_ours(named: Any) -> bool:
    """Return whether a class or a function comes with fu-flower."""
    return str(named.__module__).startswith("fu_flower.")
