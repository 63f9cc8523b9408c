"""Ridge regression from sums, and the noise that hides what two of its solutions differ by."""

import math
import os
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special
from torch import Tensor

from fu_flower.engine import Weights
from fu_flower.ridge.sums import LEVELS, strips
from fu_flower.stats.estimate import Floats

_STEPS = range(-8, 9)
"""The penalties that are tried are √10 to these powers, relative to the features' mean variance."""
_LEAST_PENALTY = 1e-7
"""Below this, rounding could make the matrix singular."""
_PROBES = 32
_COUNT_NOISE = 6.0
_NOISE_SHARE, _LEAST_NOISE, _MOST_NOISE = 0.04, 0.2, 1.0
_MOST_FREEDOM = 0.95
"""Cross-validation cannot judge a fit that uses a larger share of the samples' freedom."""


@dataclass(frozen=True)
class Moments:
    """The centred moments of `count` samples' features and one-hot labels.

    Attributes:
        mean: That of each feature.
        shares: That of each label.
        gram: The features' sums of products, from which their covariance follows.
        cross: That of each feature with each label.
    """

    count: int
    mean: Floats
    shares: Floats
    gram: Tensor
    cross: Floats

    @classmethod
    def of(cls, sums: Weights) -> "Moments":
        """Return the moments for sums whose last feature is the constant 1."""
        labels = sums["labels"].numpy() / LEVELS
        count, width = round(labels[-1].sum()), len(labels)
        last = np.concatenate([strip.numpy()[:, -1] for *_, strip in strips(sums["gram"], width)])
        mean, shares = last[:-1] / (count * LEVELS**2), labels[-1] / count
        return cls(count, mean, shares, sums["gram"], labels[:-1] / count - np.outer(mean, shares))

    def covariance(self, out: Floats | None = None) -> Floats:
        """Return the features' covariance, of which only the upper triangle is written."""
        mean = self.mean
        matrix = np.zeros((len(mean), len(mean))) if out is None else out
        for down, across, strip in strips(self.gram, len(mean) + 1):
            block = matrix[down, across]
            np.divide(strip.numpy()[: len(block), :-1], self.count * LEVELS**2, out=block)
            block -= np.outer(mean[down], mean[across])
        return matrix


class Fit:
    """The ridge regression with one `penalty`, relative to the features' mean variance.

    `spare` is a matrix that it may overwrite, as new memory costs as much as the factorisation.

    Attributes:
        weight: Its weights (features, classes).
        root: In its lower triangle, the Cholesky factor of the covariance with the penalty.
        freedom: Its degrees of freedom, by Hutchinson's estimate of the trace.
        error: Its squared error in generalised cross-validation (Golub et al., 1979).
    """

    def __init__(self, moments: Moments, penalty: float, spare: Floats | None = None) -> None:
        self.moments, self.penalty = moments, penalty
        matrix, width = moments.covariance(spare), len(moments.mean)
        # No feature is finer than its rounding, so constant ones have a sound penalty too.
        absolute = max(penalty, _LEAST_PENALTY) * max(matrix.trace() / width, LEVELS**-2)
        matrix.flat[:: width + 1] += absolute
        self.root, _ = linalg.cho_factor(matrix.T, True, overwrite_a=True, check_finite=False)
        self.weight = linalg.cho_solve((self.root, True), moments.cross, check_finite=False)
        probes = np.random.RandomState(0).choice([-1.0, 1.0], (width, _PROBES))
        inverse = linalg.solve_triangular(self.root, probes, lower=True, check_finite=False)
        self.freedom = float(max(0, width - absolute * np.square(inverse).sum() / _PROBES))
        spread = 1 - np.square(moments.shares).sum()
        self._unexplained = max(0.0, spread - (self.weight * moments.cross).sum())
        left = 1 - (self.freedom + 1) / moments.count
        residual = self._unexplained - absolute * np.square(self.weight).sum()
        self.error = residual / left**2 if left > 1 - _MOST_FREEDOM else math.inf

    def head(self, noise: float) -> Floats:
        """Return the weights, with the intercept as their last row.

        They have `noise` times a draw from their Bayesian posterior added, which nobody can repeat.
        """
        moments, weight, shares = self.moments, self.weight, self.moments.shares
        if noise:
            is_present = shares > 0
            deviation = noise * math.sqrt(self._unexplained / is_present.sum() / moments.count)
            draws = deviation * is_present * _secret_normals(len(weight) + 1, len(shares))
            weight = weight + linalg.solve_triangular(
                self.root, draws[:-1], trans="T", lower=True, check_finite=False
            )
            shares = shares + draws[-1]
        return np.vstack([weight, shares - moments.mean @ weight])

    def prior(self, is_noisy: bool) -> Floats:
        """Return each class's share. A few samples' noise hides the label of one that has gone."""
        count, shares = self.moments.count, self.moments.shares
        if not is_noisy:
            return shares
        blurred = shares + _COUNT_NOISE / count * _secret_normals(len(shares))
        return np.where(shares > 0, np.maximum(blurred, _COUNT_NOISE / 2 / count), 0)

    @property
    def default_noise(self) -> float:
        """The most noise that this amount of data affords, but no less than hides a sample.

        Noise adds to a new sample's scores in proportion to its leverage, which falls as samples
        are added. That is held to a small share of the variance that the fit explains.
        """
        leverage = self.freedom / max(1.0, self.moments.count - self.freedom)
        explained = max(0.0, 1 - np.square(self.moments.shares).sum() - self.error)
        affordable = math.sqrt(_NOISE_SHARE * explained / max(self._unexplained * leverage, 1e-12))
        return min(max(affordable, _LEAST_NOISE), _MOST_NOISE)


def fit(moments: Moments, penalty: float | None) -> Fit:
    """Return the fit with `penalty`. Without one, go from a guess to where the error is least."""
    if penalty:
        return Fit(moments, penalty)
    guess = round(2 * math.log10(0.1 * len(moments.mean) / moments.count))
    first = step = min(max(guess, _STEPS[0]), _STEPS[-1])
    best, spare = Fit(moments, 10 ** (step / 2)), None
    for direction in (1, -1):
        while step + direction in _STEPS and direction * (step - first) >= 0:
            other = Fit(moments, 10 ** ((step + direction) / 2), spare)
            if other.error >= best.error and math.isfinite(best.error):
                spare = other.root.T
                break
            step, best, spare = step + direction, other, best.root.T
    return best


def _secret_normals(*shape: int) -> Floats:
    """Return standard normal numbers from the system's secure generator. They have no seed."""
    bits = np.frombuffer(os.urandom(8 * math.prod(shape)), np.uint64).reshape(shape)
    return np.asarray(special.ndtri(((bits >> 12) + 0.5) / 2**52))
