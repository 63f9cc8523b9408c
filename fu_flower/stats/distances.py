"""The distances between models' scores, which are all that a leaver returns for the trace."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, model_validator

from fu_flower.stats.estimate import Floats


class Distances(BaseModel):
    """The mean squared difference between the scores that each two models give some samples.

    No sample's score has to leave its client. `missing` lists the models that have no scores.
    """

    samples: int = Field(ge=1)
    squares: list[list[FiniteFloat]]
    missing: list[int] = []

    @model_validator(mode="after")
    def _is_square(self) -> Self:
        if any(len(row) != len(self.squares) for row in self.squares):
            raise ValueError("the distances are not a square matrix")
        return self

    @classmethod
    def between(cls, scores: Floats) -> Self:
        """Return the distances, from one or more scores for each model and sample, in that order.

        A model whose scores are NaN is missing.
        """
        flat = scores.reshape(len(scores), -1)
        finite = np.nan_to_num(flat)
        squares = np.stack([np.square(finite - row).mean(axis=1) for row in finite])
        missing = np.flatnonzero(np.isnan(flat).any(axis=1))
        return cls(samples=scores.shape[1], squares=squares.tolist(), missing=missing.tolist())

    def as_terms(self) -> Floats:
        """Return the (models + 2, models) numbers whose sum over clients gives pooled distances."""
        models = np.arange(len(self.squares))
        sizes, missing = np.full_like(models, self.samples), np.isin(models, self.missing)
        return np.vstack([sizes, missing, np.array(self.squares) * self.samples])

    @classmethod
    def of_terms(cls, terms: Floats) -> Self:
        """Return the distances over the samples behind a sum of `as_terms`."""
        samples, missing = terms[0, 0], np.flatnonzero(terms[1]).tolist()
        return cls(samples=int(samples), squares=(terms[2:] / samples).tolist(), missing=missing)

    def deviations(self, models: Sequence[int], references: Sequence[int]) -> Floats:
        """Return, for each of `models`, the weights that subtract the references' mean from it."""
        unit = np.eye(len(self.squares))
        return np.asarray(unit[list(models)] - unit[list(references)].mean(axis=0))

    def products(self, first: Floats, second: Floats) -> Floats:
        """Return the mean products over the samples of two sets of `deviations`."""
        return np.asarray(-first @ np.array(self.squares) @ second.T / 2)

    def scatter(self, references: Sequence[int]) -> float:
        """Return the variance of a sample's score among `references`, averaged over the samples."""
        spread = self.deviations(references, references)
        return float(np.trace(self.products(spread, spread))) / max(1, len(references) - 1)
