"""Reading what users write: TOML presets and `KEY=VALUE` arguments."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fu_flower.settings.keys import Flat, flatten
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.files import decode_text

Preset = str | Path | Mapping[str, Any]
"""A TOML file of settings, or a dict with what it would hold."""

_PATH_KEYS = ("data.source", "server.data", "weights", "audit.canary-key")
"""The endings of keys whose value may be a path. It is made absolute, as Flower runs elsewhere."""

_ADDING_UP = ("data.columns", "data.missing", "data.accept")
"""A command line may repeat these lists, as the answers to a reader's questions do."""

SOURCE_NAMES = (
    *("digits", "styled-digits", "styled-digits-public"),
    *("mnist", "fashion-mnist", "svhn", "cifar10", "pacs", "domainnet", "ucf50"),
)
"""The names of data sets. A folder with one of these names is written as `./mnist`."""

CASE = "case"
"""The axis of a sweep whose values are tables of settings, each with its name under this key."""

_SWEEP, _CASES = "sweep.", "cases."
_AXES = {"seeds": "seed", "leavers": "forget.client", "methods": "forget.method", "cases": CASE}


def split_arguments(arguments: Iterable[str]) -> tuple[Path | None, Flat]:
    """Return the preset and the `KEY=VALUE` pairs of a command line."""
    preset, values = None, Flat()
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if equals and not (argument.lower().endswith(".toml") and os.path.isfile(argument)):
            quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
            value = value[1:-1] if quoted else value
            if key in _ADDING_UP and key in values:
                value = ",".join(dict.fromkeys(f"{values[key]},{value}".split(",")))
            values[key] = value
        elif preset is None and (argument.lower().endswith(".toml") or os.path.isfile(argument)):
            preset = Path(argument)
        else:
            raise BadInput(
                f"Cannot use {argument!r}. Give at most one PRESET.toml, and settings as "
                "KEY=VALUE with no space round the sign."
            )
    return preset, values


def gather(preset: Preset | None, values: Mapping[str, Any] | None) -> Flat:
    """Return the keys that a user gave: the preset's, with `values` laid over them."""
    given = _anchor(flatten(values or {}), Path.cwd())
    if preset is None:
        return given
    preset_keys = _keys_of(preset)
    return {k: v for k, v in preset_keys.items() if not k.startswith((_SWEEP, _CASES))} | given


def gather_sweep(
    preset: Preset, values: Mapping[str, Any] | None
) -> tuple[Flat, dict[str, list[Any]]]:
    """Return the fixed keys, and the values of each key in `[sweep]`. `values` override both."""
    given = gather(None, values)
    axes: dict[str, list[Any]] = {}
    written = _keys_of(preset) | given
    for name, listed in written.items():
        key = _AXES.get(name.removeprefix(_SWEEP), name.removeprefix(_SWEEP))
        if name.startswith(_SWEEP) and key not in given:
            if not isinstance(listed, list | tuple):
                listed = [part.strip() for part in str(listed).split(",")]
            axes[key] = _anchor({key: list(listed)}, Path.cwd())[key]
    if CASE in axes:
        axes[CASE] = [_case(str(name), written, given) for name in axes[CASE]]
    fixed = {k: v for k, v in written.items() if not k.startswith((_SWEEP, _CASES))}
    if not axes:
        raise BadInput(
            f"{'The preset' if isinstance(preset, Mapping) else preset} has no grid. Add a table "
            "[sweep] with lists, such as seeds = [0, 1], "
            'leavers = ["0", "1"] and methods = ["zerofu", "continue"].'
        )
    return fixed, axes


def _case(name: str, written: Flat, given: Flat) -> Flat:
    """Return the table `[cases.NAME]`, less the keys that arguments override."""
    prefix = f"{_CASES}{name.replace('_', '-')}."
    section = {k.removeprefix(prefix): v for k, v in written.items() if k.startswith(prefix)}
    if not section:
        known = dict.fromkeys(key.split(".")[1] for key in written if key.startswith(_CASES))
        raise unknown("case", name, known) if known else BadInput(f"Add a table [cases.{name}].")
    return {key: value for key, value in section.items() if key not in given} | {CASE: name}


def _keys_of(preset: Preset) -> Flat:
    if isinstance(preset, Mapping):
        return _anchor(flatten(preset), Path.cwd())
    return _read_preset(Path(preset).expanduser().absolute())


def _read_preset(path: Path, within: tuple[Path, ...] = ()) -> Flat:
    """Return a preset's keys, laid over those of the presets that its `base` names."""
    if path.resolve() in within:
        raise BadInput(f"The preset {path} is its own base. Remove it from `base`.")
    written, merged = _read_toml(path), Flat()
    bases = written.pop("base", [])
    for base in bases if isinstance(bases, list) else [bases]:
        merged |= _read_preset(path.parent / str(base), (*within, path.resolve()))
    return merged | _anchor(_anchor(written, path.parent), Path.cwd())


def _read_toml(path: Path) -> Flat:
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
    except RecursionError:
        raise BadInput(f"The preset {path} is nested too deeply. Write plain keys.") from None


def _anchor(flat: Flat, folder: Path) -> Flat:
    """Make the paths absolute that exist below `folder`. Other values may be names."""

    def anchored(value: Any) -> Any:
        if isinstance(value, list) and all(isinstance(item, str | os.PathLike) for item in value):
            return list(map(anchored, value))
        if not isinstance(value, str | os.PathLike) or value in ("", *SOURCE_NAMES):
            return value
        path = folder / os.path.expanduser(value)
        return os.path.abspath(path) if os.path.exists(path) else os.fspath(value)

    def holds_paths(key: str) -> bool:
        setting = key.split(".", 2)[-1] if key.startswith(_CASES) else key.removeprefix(_SWEEP)
        return setting.endswith(_PATH_KEYS)

    return {key: anchored(value) if holds_paths(key) else value for key, value in flat.items()}
