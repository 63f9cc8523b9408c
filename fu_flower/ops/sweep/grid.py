"""From a preset's `[sweep]` table to the comparisons that it asks for. Nothing is written here."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from fu_flower.ops.arguments import for_new_run, with_hashed_ids, with_names
from fu_flower.ops.methods import obstacle, refusal
from fu_flower.ops.user_code import input_sources, model_sources
from fu_flower.requests.targets import NO_TARGETS, Targets
from fu_flower.settings import AUTO, Flat, Settings, as_flat, training_values
from fu_flower.settings.inputs import CASE
from fu_flower.store.keys import IdKey, named_key
from fu_flower.strategies import registry
from fu_flower.utils.errors import BadInput
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.importing import name_of

Axes = dict[str, list[Any]]


@dataclass(frozen=True)
class Cell:
    """One comparison. `place` has its value on each shared axis, and `rows` its methods."""

    place: Flat
    given: Flat
    settings: Settings
    rows: dict[str, tuple[str, Settings]]

    @property
    def run_key(self) -> str:
        """The key of the cell's trained run, which other cells may share."""
        settings, canary_key = self.settings, named_key(self.settings)
        return fingerprint(
            training_values(settings),
            settings.train.rounds,
            settings.data.source,
            *model_sources(settings),
            *([canary_key.id] if canary_key else []),
        )

    @property
    def key(self) -> str:
        """A hash of each setting and source that could change the cell's figures."""
        rows = {row: _what_counts(*chosen) for row, chosen in self.rows.items()}
        return fingerprint(self.run_key, rows)


def cells(given: Flat, axes: Axes) -> list[Cell]:
    """Return the grid. An axis of a method's own settings multiplies that method's rows alone."""
    axes = dict(axes)
    named = list(map(name_of, axes.pop("forget.method", [given.get("forget.method", AUTO)])))
    named = ["zerofu"] if named == [AUTO] else named
    if not named:
        raise BadInput("sweep.methods is empty. Name a method or more, or `all`.")
    methods = {name: registry.find(name) for name in registry.expand(named)}
    shaping = training_values(registry.with_defaults(Settings()))
    its_axes = {
        name: {k: v for k, v in axes.items() if k.startswith(f"{m.name}.") and k not in shaping}
        for name, m in methods.items()
    }
    shared = {k: v for k, v in axes.items() if not any(k in its for its in its_axes.values())}
    prepare = [name for name, method in methods.items() if "own-training" not in method.needs]
    plain = [name for name in prepare if "conditioned-model" not in methods[name].needs]

    grid = []
    for place in _places(shared):
        values = with_names(given | place.get(CASE, {}) | place, named)
        if case := values.pop(CASE, None):
            place[CASE] = case[CASE]
        preparing = plain if "model.conditioned" in values else prepare
        values = {"train.prepare-for": preparing or "retrain"} | values
        settings, rows = for_new_run(registry.resolve(values, None, methods), values, False), {}
        for name, method in methods.items():
            for choice in _places(its_axes[name]):
                described = ", ".join(f"{key.partition('.')[2]}={v}" for key, v in choice.items())
                chosen = registry.resolve(choice, settings, methods)
                rows[method.name + (f" ({described})" if described else "")] = (name, chosen)
                if name in named:
                    _check(name, chosen)
        grid.append(Cell(place, values, settings, rows))
    return list({cell.key: cell for cell in grid}.values())


def with_hashed_axes(
    given: Flat, axes: Axes, key: IdKey | None
) -> tuple[Flat, Axes, dict[str, str]]:
    """Return a sweep with keyed hashes for the ids of groups and samples, and each hash's id."""
    given, names = with_hashed_ids(given, key)
    hashed: Axes = {}
    for axis, values in axes.items():
        hashed[axis] = []
        for value in values:
            flat, ids = with_hashed_ids(value if axis == CASE else {axis: value}, key)
            hashed[axis].append(flat if axis == CASE else flat[axis])
            names |= ids
    return given, hashed, names


def _places(axes: Axes) -> Iterator[Flat]:
    for key, values in axes.items():
        if not values:
            raise BadInput(f"sweep.{key} is empty. Give it a value or more, or leave it out.")
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def _check(name: str, settings: Settings) -> None:
    if reason := obstacle(name, settings, Targets.of(settings).scopes, None, may_train=True):
        raise refusal(name, reason, None)
    registry.find(name).check(settings)


def _what_counts(name: str, settings: Settings) -> list[object]:
    method, flat = registry.find(name), as_flat(settings)
    shared = {k: v for k, v in flat.items() if k.startswith(("audit.", "forget.client"))}
    shared |= {key: flat[key] for key in NO_TARGETS if flat[key]}
    return [
        shared,
        method.own_settings(settings),
        method.source_hash(),
        input_sources(method, settings),
    ]
