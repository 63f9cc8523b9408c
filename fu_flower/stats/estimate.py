"""Represents one metric of several models that were measured on the same samples."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, FiniteFloat, model_validator

Floats = NDArray[np.float64]
Interval = tuple[float, float]

Z_95 = 1.959963984540054


class Estimate(BaseModel):
    """Each model's value of one metric, or None, and the sampling covariance of those values.

    The covariance gives the error of any difference between models, paired sample by sample, so no
    sample's score has to leave its client.
    """

    samples: int = Field(ge=1)
    values: list[FiniteFloat | None]
    covariance: list[list[FiniteFloat]]

    @model_validator(mode="after")
    def _is_square(self) -> Self:
        if {len(self.covariance), *map(len, self.covariance)} != {len(self.values)}:
            raise ValueError("the covariance does not fit the values")
        return self

    @classmethod
    def of(cls, samples: int, values: Floats, covariance: Floats) -> Self:
        """Return an estimate from arrays, in which NaN stands for a model without the metric."""
        return cls(
            samples=samples,
            values=[None if np.isnan(value) else value for value in values.tolist()],
            covariance=np.nan_to_num(covariance).tolist(),
        )

    @classmethod
    def of_means(cls, scores: Floats) -> Self:
        """Return the means of `scores`, with a row for each model and a column for each sample."""
        return cls.of(scores.shape[1], scores.mean(axis=1), covariance_of_means(scores))

    @classmethod
    def mean_of(cls, parts: Sequence[Self]) -> Self:
        """Return the plain mean of estimates from separate samples."""
        values = np.array([part.values for part in parts], dtype=float)
        covariance = np.sum([part.covariance for part in parts], axis=0) / len(parts) ** 2
        return cls.of(sum(part.samples for part in parts), values.mean(axis=0), covariance)

    def as_terms(self) -> Floats:
        """Return the (models + 3, models) numbers whose sum over clients pools the estimate."""
        values = np.array(self.values, dtype=float)
        sizes, covariance = np.full_like(values, self.samples), np.array(self.covariance)
        return np.vstack(
            [sizes, np.isnan(values), np.nan_to_num(values) * sizes, covariance * sizes**2]
        )

    @classmethod
    def of_terms(cls, terms: Floats) -> Self:
        """Return the estimate over the samples behind a sum of `as_terms`."""
        (samples, *_), missing, totals = terms[:3]
        return cls.of(
            int(samples), np.where(missing, np.nan, totals / samples), terms[3:] / samples**2
        )

    def contrast(self, weights: Mapping[int, float]) -> tuple[float, float]:
        """Return a weighted sum of some models' values, and its sampling variance."""
        models, factors = list(weights), np.array(list(weights.values()))
        covariance = np.array(self.covariance)[np.ix_(models, models)]
        value = factors @ np.array([self.values[model] for model in models], dtype=float)
        return float(value), max(0.0, float(factors @ covariance @ factors))

    def difference(self, model: int, others: Sequence[int]) -> tuple[float, float]:
        """Return a model's value less the mean of `others`, and its sampling variance."""
        weights = dict.fromkeys(others, -1 / len(others))
        return self.contrast(weights | {model: weights.get(model, 0.0) + 1})


def covariance_of_means(scores: Floats) -> Floats:
    """Return the sampling covariance of the rows' means, which is zero for one sample."""
    count = scores.shape[1]
    centred = scores - scores.mean(axis=1, keepdims=True)
    return np.asarray(centred @ centred.T / (count * max(count - 1, 1)))


def normal_interval(value: float, variance: float) -> Interval:
    """Return the 95% interval of a mean."""
    return value - Z_95 * variance**0.5, value + Z_95 * variance**0.5


def wilson_interval(rate: float, samples: int) -> Interval:
    """Return the 95% interval of a rate. It is on the safe side for a mean of scores in 0 to 1."""
    pull = Z_95**2 / samples
    centre = (rate + pull / 2) / (1 + pull)
    half = (pull * (max(0.0, rate * (1 - rate)) + pull / 4)) ** 0.5 / (1 + pull)
    return max(0.0, min(rate, centre - half)), min(1.0, max(rate, centre + half))
