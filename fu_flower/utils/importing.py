"""Objects that a user names as `module:attribute`."""

import hashlib
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Collection, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from fu_flower.utils.errors import BadInput, describe

_REFERENCE = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


def is_reference(text: str) -> bool:
    """Tell `module:attribute` from a name or a path."""
    return _REFERENCE.fullmatch(text) is not None


def load(reference: str) -> Any:
    """Import `module:attribute` from the installed packages or the working directory."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(reference)
    except Exception as error:
        raise BadInput(
            f"Cannot import {reference!r} ({describe(error)}). "
            "Install its module, or run from the folder that holds it."
        ) from error


def lazy_exports(
    package: str, names: Collection[str], modules: Sequence[str]
) -> Callable[[str], Any]:
    """Return a `__getattr__` for `package` that takes each of `names` from its `modules`.

    The modules are imported in order, and only until one has the name.
    """

    def find(name: str) -> Any:
        for module in modules if name in names else ():
            if hasattr(found := import_module(f"{package}.{module}"), name):
                return getattr(found, name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find


def reference_to(named: Any) -> str:
    """Return the `module:attribute` by which another process finds a class or a function."""
    return f"{named.__module__}:{named.__qualname__}"


def is_ours(named: type) -> bool:
    """Whether a class comes with fu-flower."""
    return named.__module__.startswith("fu_flower.")


def source_hash(named: type) -> str:
    """Hash the files that define a class and its bases: of another package, all of them."""
    files: list[Path] = []
    for base in named.__mro__:
        top = base.__module__.partition(".")[0]
        if top == "flwr" or top in sys.stdlib_module_names:
            continue
        if file := getattr(sys.modules.get(base.__module__), "__file__", None):
            files.append(Path(file))
        for folder in () if is_ours(base) else getattr(sys.modules.get(top), "__path__", ()):
            files += sorted(Path(folder).rglob("*.py"))
    content = b"".join(file.read_bytes() for file in files if file.is_file())
    return hashlib.sha256(content).hexdigest()[:16]
