"""Cutting a client's rows into train, validation and test: by name, or in the classes' shares."""

from collections.abc import Collection
from typing import Literal

import numpy as np

from fu_flower.data import named
from fu_flower.data.lots import Name, draw_lots, lot_names
from fu_flower.data.source import FOLDER_SPLIT, Column, Dataset, Index
from fu_flower.settings import Settings
from fu_flower.utils.errors import BadInput
from fu_flower.utils.hashing import derive_seed

PARTS = ("train", "validation", "test")
_STEPS = 1_000_000

Rule = Literal["by-name", "stratified", "if-grouped"]
"""What `data.split` means before the source is read. `if-grouped` is by name if it has groups."""


def split_rule(settings: Settings) -> Rule:
    """Return how the run draws its splits."""
    data = settings.data
    if data.split != "auto":
        return data.split
    if settings.is_remote:
        return "by-name"
    if data.source in named.EMBEDDED or data.source in named.PUBLISHED:
        return "stratified"
    return "by-name" if data.partition in ("natural", "domain") else "if-grouped"


def is_by_name(settings: Settings | Rule, has_groups: bool) -> bool:
    """Return whether each sample's place depends on its own name alone."""
    rule = settings if isinstance(settings, str) else split_rule(settings)
    return rule == "by-name" or (rule == "if-grouped" and has_groups)


def splits_by_name(dataset: Dataset, rows: Index, settings: Settings) -> list[str]:
    """Return each row's split: the one that the data gives it, or else that of its lot."""
    return [PARTS[code] for code in _places_by_name(dataset, rows, settings).tolist()]


def splits_of(
    client: str, dataset: Dataset, rows: Index, settings: Settings, shared: Collection[int] = ()
) -> dict[str, Index]:
    """Return the rows of each split. Those that the data does not give are drawn from train.

    A group stays whole. One of the `shared` groups, which other clients hold too, is placed by its
    name, so that it is in the same split everywhere. By name, any split can come out empty.
    """
    groups = dataset.metadata.get("group")
    given = given_splits(dataset, settings)
    place = given.codes[rows] if given else np.zeros(len(rows), dtype=np.int64)
    validation, test = drawn_shares(given, settings)
    if not len(free := np.flatnonzero(place == 0)):
        raise BadInput(f"Client {client} has no sample in the train split. Give it some.")
    if is_by_name(settings, groups is not None):
        place = _places_by_name(dataset, rows, settings)
        return {name: rows[place == code] for code, name in enumerate(PARTS)}
    codes = groups.take(rows[free]).units() if groups else free
    units, first, unit_of = np.unique(codes, return_index=True, return_inverse=True)
    drawn, is_shared = np.zeros(len(units), dtype=np.int64), np.isin(units, list(shared))
    if len(unshared := np.flatnonzero(~is_shared)):
        rng = np.random.default_rng(derive_seed(settings.data_seed, "split", client))
        labels = dataset.labels.codes[rows[free[first[unshared]]]]
        for code, part in enumerate(split(labels, validation, test, rng)):
            drawn[unshared[part]] = code
    if groups:
        names: list[Name] = [("group", groups.names[unit]) for unit in units[is_shared]]
        drawn[is_shared] = _draw_places(names, settings, validation, test)
    if drawn.all():
        raise BadInput(
            f"All groups of client {client} fall outside the train split. Change data.seed, or "
            "lower data.test."
        )
    place[free] = drawn[unit_of]
    return {name: rows[place == code] for code, name in enumerate(PARTS)}


def drawn_shares(given: Column | None, settings: Settings) -> tuple[float, float]:
    """Return the shares of validation and test that are drawn, as the data lacks them."""
    data, has = settings.data, given.present() if given else []
    return data.validation * ("validation" not in has), data.test * ("test" not in has)


def _places_by_name(dataset: Dataset, rows: Index, settings: Settings) -> Index:
    given = given_splits(dataset, settings)
    drawn = _draw_places(lot_names(dataset, rows), settings, *drawn_shares(given, settings))
    return np.where(given.codes[rows] > 0, given.codes[rows], drawn) if given else drawn


def _draw_places(names: list[Name], settings: Settings, validation: float, test: float) -> Index:
    """Return the position in PARTS of the split that each name draws."""
    lots = draw_lots(names, settings.data_seed) % _STEPS / _STEPS
    return np.select([lots < test, lots < test + validation], [2, 1], 0)


def check_groups(dataset: Dataset, settings: Settings) -> None:
    """Raise BadInput if the splits that the data gives divide a group."""
    if (groups := dataset.metadata.get("group")) and (given := given_splits(dataset, settings)):
        pairs = np.unique(np.column_stack([groups.units(), given.codes]), axis=0)[:, 0]
        if len(parted := pairs[1:][pairs[1:] == pairs[:-1]]):
            raise BadInput(
                f"The group {groups.names[parted[0]]} lies in two splits of {dataset.location}. "
                "Move it into one, or remove the column `split`."
            )


def given_splits(dataset: Dataset, settings: Settings) -> Column | None:
    """Return the splits that the data gives, if any.

    Folders of splits count where the clients are the data's own, and are pooled otherwise.
    """
    is_natural = settings.data.partition == "natural" or settings.is_remote
    given = dataset.metadata.get("split") or (
        dataset.metadata.get(FOLDER_SPLIT) if is_natural else None
    )
    return given.renamed(PARTS) if given and len(given.present()) > 1 else None


def split(
    labels: Index, validation: float, test: float, rng: np.random.Generator
) -> tuple[Index, Index, Index]:
    """Cut one client's rows into train, validation and test. Train is never empty."""
    order = stratified_order(labels, rng)
    tests = min(round(len(order) * test), len(order) - 1)
    held = min(tests + round(len(order) * validation), len(order) - 1)
    return np.sort(order[held:]), np.sort(order[tests:held]), np.sort(order[:tests])


def stratified_order(strata: Index, rng: np.random.Generator) -> Index:
    """Return a random order of the rows in which every stretch has the strata's proportions."""
    position = np.empty(len(strata))
    for stratum in np.unique(strata):
        rows = rng.permutation(np.flatnonzero(strata == stratum))
        position[rows] = (np.arange(len(rows)) + rng.random()) / len(rows)
    return np.argsort(position, kind="stable")
