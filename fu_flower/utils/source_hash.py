"""Hashes of users' code and files, so that an edit makes cached results stale."""

import dis
import hashlib
import inspect
import json
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.importing import is_ours, is_reference

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = (bool, int, float, str, tuple, list, dict, set, frozenset)


def content_hash(path: Path) -> str:
    """Return a hash of a file, or of all the files below a folder."""
    return _hash_files(sorted(path.rglob("*")) if path.is_dir() else [path])


def files_hash(cls: type) -> str:
    """Return a hash of the files that define a class and its bases, with all of their package's."""
    files: list[Path] = []
    for base in cls.__mro__:
        top = base.__module__.partition(".")[0]
        if top == "flwr" or top in sys.stdlib_module_names:
            continue
        files += filter(None, [_file_of(base.__module__)])
        for folder in () if is_ours(base) else getattr(sys.modules.get(top), "__path__", ()):
            files += sorted(Path(folder).rglob("*.py"))
    return _hash_files(files)


def code_hash(root: Any) -> str:
    """Return a hash of a class or a function, and of all the user's code that it names.

    It reads the code that is loaded, so it sees an edit in a notebook's cell, which has no file.
    """
    parts: list[str] = []
    files: set[Path] = set()
    seen: dict[int, Any] = {}
    queue = [root]
    while queue:
        named = inspect.unwrap(queue.pop(0))
        module = named.__name__ if inspect.ismodule(named) else str(named.__module__)
        if id(named) in seen or not _is_users(module, str(root.__module__)):
            continue
        seen[id(named)], file = named, _file_of(module)
        files.update(filter(None, [file]))
        if isinstance(named, FunctionType):
            parts += map(_describe_code, _nested(named.__code__))
            files.update(_imported_files(named.__code__))
        for value in _named_by(named):
            if inspect.isclass(value) or inspect.isfunction(value) or inspect.ismodule(value):
                queue.append(value)
            elif file is None and isinstance(value, _PLAIN):
                parts.append(_describe_value(value))
    return fingerprint(parts, sorted(map(content_hash, files)))


def _named_by(named: Any) -> Iterator[Any]:
    """Yield the values that a function refers to, or the bases and attributes of a class."""
    if isinstance(named, FunctionType):
        names = dict.fromkeys(name for code in _nested(named.__code__) for name in code.co_names)
        yield from (named.__globals__[name] for name in names if name in named.__globals__)
        yield from inspect.getclosurevars(named).nonlocals.values()
        yield from (*(named.__defaults__ or ()), *(named.__kwdefaults__ or {}).values())
    elif inspect.isclass(named):
        yield from (*named.__bases__, *inspect.get_annotations(named).values())
        for name, value in vars(named).items():
            value = getattr(value, "__func__", getattr(value, "fget", value))
            if callable(value) or not name.startswith("__"):
                yield value


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _imported_files(code: CodeType) -> Iterator[Path]:
    """Yield the user's files that a function imports, or names as `module:attribute`."""
    for step in (step for inner in _nested(code) for step in dis.get_instructions(inner)):
        is_named = isinstance(step.argval, str) and is_reference(step.argval)
        is_import = step.opname == "IMPORT_NAME" and step.argval
        top = re.split("[.:]", step.argval)[0] if is_named or is_import else None
        spec = top and PathFinder.find_spec(top)
        if spec and spec.has_location and spec.name != "fu_flower":
            origin = Path(str(spec.origin))
            if not str(origin).startswith(_INSTALLED):
                is_package = spec.submodule_search_locations
                yield from origin.parent.rglob("*.py") if is_package else [origin]


def _describe_code(code: CodeType) -> str:
    constants = [_describe_value(c) for c in code.co_consts if not isinstance(c, CodeType)]
    return repr((code.co_code, code.co_names, constants))


def _describe_value(value: object) -> str:
    """Return a text for a plain value that is the same in every process."""
    if isinstance(value, set | frozenset):
        return repr(sorted(map(_describe_value, value)))
    try:
        return json.dumps(value, default=lambda other: type(other).__name__, skipkeys=True)
    except ValueError:  # It contains itself.
        return type(value).__name__


def _is_users(module: str, root: str) -> bool:
    """Return whether a module is in the package of `root`, or is neither installed nor ours."""
    top, file = module.partition(".")[0], _file_of(module)
    if top == "fu_flower" or top in sys.stdlib_module_names:
        return False
    return top == root.partition(".")[0] or file is None or not str(file).startswith(_INSTALLED)


def _file_of(module: str) -> Path | None:
    file = None if module == "__main__" else getattr(sys.modules.get(module), "__file__", None)
    return Path(file) if file else None


def _hash_files(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in filter(Path.is_file, files):
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()[:16]
