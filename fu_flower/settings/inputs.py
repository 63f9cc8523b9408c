"""Reading what users write: TOML presets and `KEY=VALUE` arguments."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fu_flower.errors import BadInput
from fu_flower.files import decode_text
from fu_flower.settings.keys import Flat, fields, flatten

PATH_KEYS = ("data.source", "server.data", *(key for key in fields() if key.endswith("weights")))
"""Keys whose value may be a path. It is made absolute, since Flower runs elsewhere."""

SOURCE_NAMES = (
    *("digits", "styled-digits", "styled-digits-public"),
    *("mnist", "fashion-mnist", "svhn", "cifar10", "pacs", "domainnet"),
)
"""These mean a data set even beside a folder of the same name, which is written `./mnist`."""

_SWEEP = "sweep."
_AXES = {"seeds": "seed", "leavers": "forget.client", "methods": "forget.method"}


def split_arguments(arguments: Iterable[str]) -> tuple[Path | None, Flat]:
    """Tell the preset from the `KEY=VALUE` pairs on a command line."""
    preset, values = None, {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if equals and not (argument.lower().endswith(".toml") and os.path.isfile(argument)):
            quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
            values[key] = value[1:-1] if quoted else value
        elif preset is None and (argument.lower().endswith(".toml") or os.path.isfile(argument)):
            preset = Path(argument)
        else:
            raise BadInput(
                f"Cannot use {argument!r}. Give at most one PRESET.toml, and settings as "
                "KEY=VALUE with no space round the sign."
            )
    return preset, values


def gather(preset: str | Path | None, values: Mapping[str, Any] | None) -> Flat:
    """Return the keys that a user gave: the preset's, with `values` laid over them."""
    given = _anchor(flatten(values or {}), Path.cwd())
    if preset is None:
        return given
    path = Path(preset).expanduser().absolute()
    own = {key: value for key, value in _read_preset(path).items() if not key.startswith(_SWEEP)}
    return _anchor(_anchor(own, path.parent), Path.cwd()) | given


def gather_sweep(
    preset: str | Path, values: Mapping[str, Any] | None
) -> tuple[Flat, dict[str, list[Any]]]:
    """Return the fixed keys, and the values of each key in `[sweep]`. `values` override both."""
    path, given = Path(preset).expanduser().absolute(), gather(None, values)
    axes: dict[str, list[Any]] = {}
    for name, listed in (_read_preset(path) | given).items():
        key = _AXES.get(name.removeprefix(_SWEEP), name.removeprefix(_SWEEP))
        if name.startswith(_SWEEP) and key not in given:
            if not isinstance(listed, list | tuple):
                listed = [part.strip() for part in str(listed).split(",")]
            anchored = (_anchor(_anchor({key: v}, path.parent), Path.cwd()) for v in listed)
            axes[key] = [pair[key] for pair in anchored]
    fixed = {k: v for k, v in gather(preset, values).items() if not k.startswith(_SWEEP)}
    if not axes:
        raise BadInput(
            f"{path} has no grid. Add a table [sweep] with lists, such as seeds = [0, 1], "
            'leavers = ["0", "1"] and methods = ["zerofu", "continue"].'
        )
    return fixed, axes


def _read_preset(path: Path) -> Flat:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise BadInput(
            f"Cannot read the preset {path}: {error.strerror}. Check the path."
        ) from None
    try:
        return flatten(tomllib.loads(decode_text(raw)))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"The preset {path} is not valid TOML: {error}. Mend that line.") from None


def _anchor(flat: Flat, folder: Path) -> Flat:
    """Make the paths absolute that exist below `folder`. Other values may be names."""
    anchored = dict(flat)
    for key in PATH_KEYS:
        value = flat.get(key)
        if isinstance(value, str | os.PathLike) and value not in ("", *SOURCE_NAMES):
            text = os.fspath(value)
            path = folder / os.path.expanduser(text)
            anchored[key] = os.path.abspath(path) if os.path.exists(path) else text
    return anchored
