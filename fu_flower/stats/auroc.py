"""Computes each class's one-vs-rest AUROC from histograms of scores, which add up over clients."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fu_flower.stats.estimate import Floats

Integers = NDArray[np.int64]

_LINEAR = 0.05
"""Bins are equally wide for log-odds this near to a guess's, and grow in proportion beyond."""
_BINS_A_UNIT = 256
_LARGEST = 1000.0
_HALF = math.ceil(_BINS_A_UNIT * math.asinh(_LARGEST / _LINEAR))
_CELLS_A_CLASS = 2 * (2 * _HALF + 1)


@dataclass(frozen=True)
class ScoreHistogram:
    """Counts, for each class, the samples inside and outside it by their score for that class.

    Attributes:
        cells: The cells that are not empty, in rising order. A cell's number stands for a class,
            a bin of scores, and whether its samples belong to the class.
        counts: The number of samples in each of those cells.
    """

    cells: Integers
    counts: Integers

    @classmethod
    def from_logits(cls, logits: Floats, labels: Integers) -> Self:
        """Return the histogram of samples. Logits that are not finite count as a guess."""
        classes = np.arange(logits.shape[1])
        finite = np.where(np.isfinite(logits).all(axis=1, keepdims=True), logits, 0.0)
        scores = _log_odds(finite) + math.log(max(1, len(classes) - 1))
        scaled = np.arcsinh(scores.clip(-_LARGEST, _LARGEST) / _LINEAR)
        bins = np.rint(_BINS_A_UNIT * scaled).astype(np.int64) + _HALF
        cells = classes * _CELLS_A_CLASS + 2 * bins + (labels[:, None] == classes)
        return cls(*np.unique(cells, return_counts=True))

    @staticmethod
    def size(classes: int) -> int:
        """Return the number of cells, empty or not."""
        return classes * _CELLS_A_CLASS

    def auroc(self, classes: int) -> list[float | None]:
        """Return each class's AUROC, or None if it has all the samples or none of them.

        Two scores in one bin are a tie, which counts half.
        """
        ends = self.cells.searchsorted(np.arange(classes + 1) * _CELLS_A_CLASS)
        aurocs: list[float | None] = []
        for label in range(classes):
            span = slice(ends[label], ends[label + 1])
            dense = np.bincount(
                self.cells[span] % _CELLS_A_CLASS, self.counts[span], _CELLS_A_CLASS
            )
            outside, inside = dense[::2], dense[1::2]
            pairs = outside.sum() * inside.sum()
            wins = inside @ (outside.cumsum() - outside / 2)
            aurocs.append(float(wins / pairs) if pairs else None)
        return aurocs


def _log_odds(logits: Floats) -> Floats:
    """Return each class's log-odds, which still rank samples whose probability rounds to 1."""
    edge = np.full((len(logits), 1), -np.inf)
    before = np.logaddexp.accumulate(np.hstack([edge, logits[:, :-1]]), axis=1)
    after = np.logaddexp.accumulate(np.hstack([edge, logits[:, :0:-1]]), axis=1)[:, ::-1]
    return np.asarray(logits - np.logaddexp(before, after))
