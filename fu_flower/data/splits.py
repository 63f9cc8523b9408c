"""Cutting a client's rows into train, validation and test: by name, or in the classes' shares."""

from collections.abc import Collection
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fu_flower.data import named
from fu_flower.data.lots import Name, draw_lots, lot_names
from fu_flower.data.source import FOLDER_SPLIT, Column, Dataset, Index, Source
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
    given, supplied = given_splits(dataset, settings), supplied_splits(dataset, settings)
    return [
        name or split_of_lot(lot, shares_of(settings), supplied)
        for name, lot in split_lots(dataset, rows, settings, given)
    ]


def split_lots(
    data: Source | Dataset, rows: Index, settings: Settings, given: Column | None
) -> list[tuple[str, float]]:
    """Return for each row the held-out split that is `given` to it, if any, and its lot.

    A lot is rounded down to the last value at which a split can begin, so it gives away no name.
    """
    validation, test = shares_of(settings)
    steps = np.sort([0, validation, test, test + validation])
    lots = steps[steps.searchsorted(_lots(lot_names(data, rows), settings), "right") - 1]
    codes = given.codes[rows].tolist() if given else [0] * len(rows)
    return [(PARTS[code] * (code > 0), lot) for code, lot in zip(codes, lots.tolist(), strict=True)]


def split_of_lot(lot: float, shares: tuple[float, float], supplied: Collection[str]) -> str:
    """Return the split that a lot draws, if the data itself has the `supplied` ones."""
    validation, test = _drawn_shares(shares, supplied)
    return "test" if lot < test else "validation" if lot < test + validation else "train"


def shares_of(settings: Settings) -> tuple[float, float]:
    """Return the shares of validation and test."""
    return settings.data.validation, settings.data.test


def splits_of(
    client: str, dataset: Dataset, rows: Index, settings: Settings, shared: Collection[int] = ()
) -> dict[str, Index]:
    """Return the rows of each split. Those that the data does not give are drawn from train.

    A group stays whole. One of the `shared` groups, which other clients hold too, is placed by its
    name, so that it is in the same split everywhere. By name, any split can come out empty.
    """
    groups = dataset.metadata.get("group")
    if is_by_name(settings, groups is not None):
        splits = np.array(splits_by_name(dataset, rows, settings), dtype=object)
        return {name: rows[splits == name] for name in PARTS}
    given, supplied = given_splits(dataset, settings), supplied_splits(dataset, settings)
    place = given.codes[rows] if given else np.zeros(len(rows), dtype=np.int64)
    validation, test = _drawn_shares(shares_of(settings), supplied)
    if not len(free := np.flatnonzero(place == 0)):
        raise BadInput(f"Client {client} has no sample in the train split. Give it some.")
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
        drawn[is_shared] = [
            PARTS.index(split_of_lot(lot, shares_of(settings), supplied))
            for lot in _lots(names, settings)
        ]
    if drawn.all():
        raise BadInput(
            f"All groups of client {client} fall outside the train split. Change data.seed, or "
            "lower data.test."
        )
    place[free] = drawn[unit_of]
    return {name: rows[place == code] for code, name in enumerate(PARTS)}


def _drawn_shares(shares: tuple[float, float], supplied: Collection[str]) -> tuple[float, float]:
    """Return the shares of validation and test that are drawn, as the data lacks them."""
    return shares[0] * ("validation" not in supplied), shares[1] * ("test" not in supplied)


def _lots(names: list[Name], settings: Settings) -> NDArray[np.float64]:
    return draw_lots(names, settings.data_seed) % _STEPS / _STEPS


def check_groups(dataset: Dataset, settings: Settings) -> None:
    """Raise BadInput if the splits that the data gives divide a group."""
    if (groups := dataset.metadata.get("group")) and (given := given_splits(dataset, settings)):
        pairs = np.unique(np.column_stack([groups.units(), given.codes]), axis=0)[:, 0]
        if len(parted := pairs[1:][pairs[1:] == pairs[:-1]]):
            raise BadInput(
                f"The group {groups.names[parted[0]]} lies in two splits of {dataset.location}. "
                "Move it into one, or leave out the splits with data.columns=ignore:split. If one "
                "id stands for two people, give them different ones."
            )


def stated_splits(data: Source | Dataset, settings: Settings) -> Column | None:
    """Return the split that the data states for each sample, if it does.

    Folders of splits count where the clients are the data's own, and are pooled otherwise.
    """
    is_natural = settings.data.partition == "natural" or settings.is_remote
    stated = data.metadata.get("split") or (data.metadata.get(FOLDER_SPLIT) if is_natural else None)
    return stated and stated.renamed(PARTS)


def given_splits(data: Source | Dataset, settings: Settings) -> Column | None:
    """Return the `stated_splits`, unless all samples are in one."""
    stated = stated_splits(data, settings)
    return stated if stated and len(_present(stated, data)) > 1 else None


def supplied_splits(data: Source | Dataset, settings: Settings) -> list[str]:
    """Return those of validation and test that the data gives."""
    given = given_splits(data, settings)
    return [name for name in _present(given, data) if name != "train"] if given else []


def _present(splits: Column, data: Source | Dataset) -> list[str]:
    return splits.take(np.flatnonzero(data.labels.codes >= 0)).present()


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
