"""Locates a model between retraining and the original, from the distances between their scores.

docs/explanation/audit.md derives the formulas.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from fu_flower.stats.distances import Distances
from fu_flower.stats.estimate import Interval

PRIOR_FREEDOM = 2
"""The weight of a prior guess at a variance, in degrees of freedom."""
_PRIOR_SHARE = 0.25
"""That guess: the share of the references' scatter that lies in the original's direction."""


@dataclass(frozen=True)
class Measurement:
    """A value, with the standard error that it would have if the model were a retraining."""

    value: float
    error: float
    freedom: int

    def bound(self, level: float) -> float:
        """Return the error that a retraining stays below with the probability `level`."""
        return float(stdtrit(self.freedom, level)) * self.error

    def interval(self) -> Interval:
        """Return the 95% interval."""
        return self.value - self.bound(0.975), self.value + self.bound(0.975)


@dataclass(frozen=True)
class Trace(Measurement):
    """A model's place on the scale on which retraining is 0 and the original is 1.

    Attributes:
        gap: The root mean square of the original's difference from retraining, in units of scores.
        signal: The share of that gap's square that exceeds the scatter among retrainings, and so is
            due to the leaver.
    """

    gap: float
    signal: float


def moderated(variance: float, count: int, prior: float) -> tuple[float, int]:
    """Return a new retraining's standard error about the mean of `count`, and its freedom.

    The `variance` among them is pooled with a `prior` one, since a few may agree by chance.
    """
    freedom = count - 1 + PRIOR_FREEDOM
    pooled = ((count - 1) * variance + PRIOR_FREEDOM * prior) / freedom
    return (pooled * (1 + 1 / count)) ** 0.5, freedom


def trace(
    distances: Distances, model: int, references: Sequence[int], controls: Sequence[int]
) -> Trace | None:
    """Project a model's difference from retraining onto the original's, sample by sample.

    Args:
        distances: The distances between all models. Model 0 is the original.
        model: The position of the model.
        references: The positions of its references.
        controls: Those of the original's references. They differ if the two networks do.

    Returns:
        The trace, or None if the original lies no farther from retraining than noise explains.
    """
    original, count = distances.deviations([0], controls), len(references)
    noise = distances.scatter(controls)
    square = distances.products(original, original).item() - noise / len(controls)
    if square <= 0:
        return None
    along = distances.products(distances.deviations([model, *references], references), original)
    shared_noise = noise / count if list(references) == list(controls) else 0.0
    variance = float(np.square(along[1:] / square).sum()) / max(1, count - 1)
    prior = _PRIOR_SHARE * distances.scatter(references) / square
    value = (along[0].item() - shared_noise) / square
    return Trace(value, *moderated(variance, count, prior), square**0.5, 1 - noise / square)


def distance(
    distances: Distances, model: int, references: Sequence[int], projection: Trace
) -> Measurement:
    """Return how far a model lies from retraining in any direction, with the original at 1.

    `projection` is its trace, in which too much of one class and too little of another can cancel.
    """
    deviation, count = distances.deviations([model], references), len(references)
    scatter = distances.scatter(references) / projection.gap**2
    square = distances.products(deviation, deviation).item() / projection.gap**2 - scatter / count
    return Measurement(max(0.0, square) ** 0.5, *moderated(scatter, count, scatter))
