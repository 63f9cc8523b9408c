"""Seeded draws that keep the proportions of classes."""

import numpy as np

from fu_flower.data.source import Index


def stratified_order(strata: Index, rng: np.random.Generator) -> Index:
    """Return a random order of the rows in which every stretch has the strata's proportions."""
    position = np.empty(len(strata))
    for stratum in np.unique(strata):
        rows = rng.permutation(np.flatnonzero(strata == stratum))
        position[rows] = (np.arange(len(rows)) + rng.random()) / len(rows)
    return np.argsort(position, kind="stable")


def split(
    labels: Index, validation: float, test: float, rng: np.random.Generator
) -> tuple[Index, Index, Index]:
    """Cut one client's rows into train, validation and test. Train is never empty."""
    order = stratified_order(labels, rng)
    tests = min(round(len(order) * test), len(order) - 1)
    held = min(tests + round(len(order) * validation), len(order) - 1)
    return np.sort(order[held:]), np.sort(order[tests:held]), np.sort(order[:tests])
