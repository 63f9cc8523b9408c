"""Turning what a user gave into the settings of a job."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from fu_flower.ops.methods import check_training
from fu_flower.settings import AUTO, Flat, Settings, training_values, validate
from fu_flower.settings.inputs import SOURCE_NAMES
from fu_flower.store.keys import HASHED, IdKey, KeyMissing
from fu_flower.store.run import Run
from fu_flower.strategies import registry
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import HUB

PREPARATION = {"train.prepare-for", "model.conditioned", "forget.method"}
"""The keys from which `prepared` settles what a run is prepared for."""
_OBJECT_KEYS = ("model.name", "data.source", "server.data", "train.algorithm", "forget.method")
_HASHED_KEYS: dict[str, Literal["group", "sample"]] = {
    "forget.group": "group",
    "forget.sample": "sample",
}
_DEALING = ("data.partition", "data.clients", "data.concentration")
_PRETRAINED_SIZE = 224
_FINE_TUNING: Flat = {"train.optimiser": "adamw", "train.lr": 1e-4, "train.algorithm": "fedavg"}
_FINE_TUNING |= {"train.rounds": 5, "train.epochs": 1}
_ADAPTING: Flat = _FINE_TUNING | {"train.lr": 1e-3}


def with_names(given: Flat, others: Iterable[str] = ()) -> Flat:
    """Return the settings with a `module:attribute` for each object.

    An object that other processes cannot import, here or among the `others`, runs inline.

    Raises:
        BadInput: There is such an object, and another runtime is given.
    """
    named = {key: _name(given[key]) for key in _OBJECT_KEYS if key in given}
    if not isinstance(methods := given.get("train.prepare-for", ""), str):
        methods = list(
            map(importing.name_of, methods if isinstance(methods, list | tuple) else [methods])
        )
        named["train.prepare-for"], others = methods, [*others, *methods]
    local = [
        name
        for name in (*named.values(), *others)
        if isinstance(name, str) and importing.is_local(name)
    ]
    if local and given.get("runtime", "inline") not in ("auto", "inline", "own-app"):
        raise BadInput(
            f"{local[0].partition(':')[2]} exists only in this process. Use runtime=inline, or "
            "move it into a module."
        )
    is_open = local and given.get("runtime", "auto") == "auto"
    return given | named | ({"runtime": "inline"} if is_open else {})


def _name(value: object) -> object:
    is_object = callable(value) or (hasattr(value, "__getitem__") and not isinstance(value, str))
    return importing.name_of(value) if is_object else value


def with_hashed_ids(given: Mapping[str, Any], key: IdKey | None) -> tuple[Flat, dict[str, str]]:
    """Return `given` with keyed hashes for the ids of groups and samples, and each hash's id."""
    hashed, names = dict(given), dict[str, str]()
    for setting, scope in _HASHED_KEYS.items():
        if setting in given:
            ids = getattr(validate({setting: given[setting]}).forget, scope)
            by_hash = {hashed_id(scope, name, key): name for name in ids}
            hashed[setting], names = list(by_hash), names | by_hash
    return hashed, names


def hashed_id(scope: Literal["group", "sample"], name: str, key: IdKey | None) -> str:
    """Return the keyed hashes of an id and of its look-alikes, as one text."""
    if not name.strip():
        raise BadInput(f"The id of a {scope} is empty. Name the {scope} to forget.")
    if HASHED.fullmatch(name):
        return name
    if key is None:
        raise KeyMissing
    return "".join(key.spellings(scope, name))


@contextmanager
def naming(names: Mapping[str, str]) -> Iterator[None]:
    """Put the ids that the user gave in the place of their hashes, if the block refuses them."""
    try:
        yield
    except BadInput as error:
        if not (names and HASHED.search(str(error))):
            raise
        raise BadInput(HASHED.sub(lambda h: repr(names.get(h[0], h[0])), str(error))) from None


def with_defaults_for_data(settings: Settings, given: Flat) -> Settings:
    """Return `settings` with the values that the data calls for, where none is `given`."""
    source = settings.data.source
    is_own = source not in SOURCE_NAMES and (os.path.exists(source) or source.startswith(HUB))
    if settings.is_remote or not is_own:
        return settings
    from fu_flower.data.load import locate  # Late, as it brings in NumPy.
    from fu_flower.data.reading import Choices

    layout, has_clients = None, False
    with suppress(BadInput):  # It is raised again when the job reads the data.
        located = locate(source, Choices.of(settings))
        layout = located.layout
        if given.keys().isdisjoint(_DEALING):
            data = located.read()
            owners = data.metadata.get("client") or (data.domains if layout else None)
            has_clients = owners is not None and len(owners.names) > 1
    values: Flat = {"data.partition": "natural" if has_clients else "iid"}
    if "data.concentration" in given or not (layout or has_clients):
        values = {}
    is_tuned = settings.model.name.startswith(HUB) or settings.model.tokeniser
    if layout and layout.text and is_tuned and not settings.is_closed_form:
        values |= _FINE_TUNING
    return validate({key: value for key, value in values.items() if key not in given}, settings)


def for_new_run(settings: Settings, given: Flat, checks: bool = True) -> Settings:
    """Return the settings that a new run records. If it `checks`, refuse any that cannot train."""
    settings = with_defaults_for_data(settings, given)
    if not settings.is_closed_form and settings.model.lora:
        settings = validate({k: v for k, v in _ADAPTING.items() if k not in given}, settings)
    settings = _as_published(settings, given)
    if settings.is_closed_form:
        settings = validate(_closed_form_defaults(settings), settings)
    if settings.forget.method == AUTO and not settings.train.prepare_for:
        name = "zerofu" if _suits_zerofu(settings) else registry.find_for(settings).name
        settings = validate({"train.prepare-for": name}, settings)
    named = settings.train.prepare_for or [settings.forget.method]
    methods = map(registry.find, registry.expand(named))
    if any(m.stores() and m.replays == "mean" for m in methods) and "train.algorithm" not in given:
        settings = validate({"train.algorithm": "fedavg"}, settings)
    if checks:
        check_training(settings, named)
    if settings.audit.backdoor and not settings.audit.backdoor_clients:
        settings = validate({"audit.backdoor-clients": settings.forget.client}, settings)
    if settings.train.schedule != "constant" and not settings.train.schedule_rounds:
        settings = validate({"train.schedule-rounds": settings.train.rounds}, settings)
    return prepared(settings)


def _as_published(settings: Settings, given: Flat) -> Settings:
    """Return `settings` with the size and the resizing of any pretrained weights, unless given."""
    name = settings.model.name.removesuffix("-lstm")
    if not (weights := settings.model.weights or name * name.startswith(HUB)):
        return settings
    from fu_flower.models.hub import preprocessing  # Late, as it brings in torch.

    if (published := preprocessing(name, weights)) is None:
        return settings
    values: Flat = {"data.image-size": published.size}
    values["data.resample"] = "bicubic" if published.is_bicubic else "bilinear"
    return validate({key: value for key, value in values.items() if key not in given}, settings)


def _closed_form_defaults(settings: Settings) -> Flat:
    """Return one round, and for a pretrained network the size of image that most have learnt on."""
    is_pretrained = settings.model.weights or settings.model.name.startswith(HUB)
    size = settings.data.image_size or (_PRETRAINED_SIZE if is_pretrained else None)
    return {"train.rounds": 1, "train.schedule": "constant", "data.image-size": size}


def _suits_zerofu(settings: Settings) -> bool:
    """Return whether the model is to be conditioned, or is a simulation's on images of nobody."""
    if settings.is_closed_form or (settings.model.lora and settings.model.conditioned is not True):
        return False
    if settings.model.conditioned != "auto" or settings.is_remote:
        return settings.model.conditioned is True
    from fu_flower.data.load import load  # Late, as it brings in NumPy.
    from fu_flower.data.selection import Selection
    from fu_flower.engine import computing

    with computing(settings.device):
        dataset = load(Selection.of(settings))
    return dataset.task.name == "image" and "group" not in dataset.metadata


def prepared(settings: Settings) -> Settings:
    """Return the settings with the methods to prepare for, their network and their defaults."""
    method, names = registry.find_for(settings), settings.train.prepare_for
    names = names or (method.name if settings.forget.method == AUTO else settings.forget.method,)
    names = tuple(sorted(registry.expand(names)))
    wanting = [name for name in names if "conditioned-model" in registry.find(name).needs]
    conditioned = settings.model.conditioned
    if conditioned is False and wanting and settings.train.prepare_for:
        raise BadInput(
            f"train.prepare-for names {wanting[0]}, which needs a conditioned model. "
            "Leave out one of it and model.conditioned=false."
        )
    if conditioned is False and wanting:
        names = ("retrain",)
    resolved = bool(wanting) if conditioned == "auto" else conditioned
    settings = validate({"train.prepare-for": names, "model.conditioned": resolved}, settings)
    return registry.with_defaults(settings)


def check_unchanged(run: Run, settings: Settings) -> None:
    """Refuse settings that differ from those which have shaped the run."""
    if settings.is_remote != run.settings.is_remote:
        kind = "real sites" if run.settings.is_remote else "simulated clients"
        raise BadInput(f"{run.path} was trained on {kind}. Use runtime={run.settings.runtime}.")
    before, now = training_values(run.settings), training_values(settings)
    if changed := [key for key in before if before[key] != now.get(key)]:
        kept = ", ".join(f"{key}={_spelt(before[key])}" for key in changed)
        raise BadInput(
            f"{run.path} was trained with {kept}, which cannot change afterwards. "
            "Leave that as it is, or train into another folder with --out."
        )


def _spelt(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "(not set)" if value is None else str(value)


def check_text(*values: object) -> None:
    """Refuse a path, a ticket or a setting that is not text, which no JSON file could hold."""
    for value in values:
        try:
            "".join(map(str, value if isinstance(value, list | tuple) else [value])).encode()
        except UnicodeEncodeError:
            raise BadInput(f"{str(value)!r} is not UTF-8 text. Retype it, or rename it.") from None


def check_out(path: Path, kind: str, mark: str, ours: Collection[str]) -> None:
    """Refuse an `--out` that cannot be written, or holds more than `ours` and lacks `mark`."""
    nearest = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise BadInput(f"{nearest} is not a folder that can be written to. Choose another --out.")
    names = os.listdir(path) if path.exists() else []
    if mark not in names and any(name not in ours and name[0] != "." for name in names):
        raise BadInput(f"{path} holds other files and is not a {kind}. Choose an empty --out.")
