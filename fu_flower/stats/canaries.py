"""The randomisation test of whether a model knows the labels of canaries."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

DRAWS = 19_999
"""How often the labels are drawn again. The least p-value is 1 / (DRAWS + 1)."""


def canary_p_value(
    logits: Sequence[NDArray[np.floating]],
    labels: Sequence[NDArray[np.integer]],
    rng: np.random.Generator,
) -> float:
    """Return the share of labellings, the true one included, that fit the logits as well as it.

    The statistic is the largest z-score of any network, on any one leaver or on all together. It
    is computed alike for the true labels and for `DRAWS` others from the same distribution. So if
    the logits do not depend on the true labels, the chance of p ≤ x is at most x.

    Args:
        logits: For each leaver, an array (networks, canaries, classes).
        labels: For each leaver, its canaries' classes, which are independent and uniform.
        rng: Draws the other labellings.
    """
    largest, total = np.full(DRAWS + 1, -np.inf), np.zeros(())
    for leaver_logits, leaver_labels in zip(logits, labels, strict=True):
        scores = _z_scores(_centred(leaver_logits), leaver_labels, rng)
        largest, total = np.maximum(largest, scores.max(axis=0)), total + scores
    largest = np.maximum(largest, total.max(axis=0) / len(logits) ** 0.5)
    return float(np.mean(largest >= largest[0]))


def _centred(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the logits less each class's mean, and then less each canary's.

    The first cancels what a network says of any such sample. A canary with a logit that is not
    finite gets zeros.
    """
    is_finite = np.isfinite(logits).all(axis=-1, keepdims=True)
    scores: NDArray[np.float64] = np.where(is_finite, logits, 0).astype(np.float64)
    by_class = scores.sum(axis=1, keepdims=True) / is_finite.sum(axis=1, keepdims=True).clip(min=1)
    scores -= is_finite * by_class
    scores -= scores.mean(axis=-1, keepdims=True)
    return scores


def _z_scores(
    scores: NDArray[np.float64], labels: NDArray[np.integer], rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return each network's z-score (networks, 1 + DRAWS) under `labels`, and then under others."""
    networks, _, classes = scores.shape
    sums = np.zeros((networks, DRAWS + 1))
    for canary, label in enumerate(labels):
        sums += scores[:, canary, np.r_[label, rng.integers(classes, size=DRAWS)]]
    deviation = np.sqrt(np.square(scores).mean(axis=-1).sum(axis=-1, keepdims=True))
    sums /= np.where(deviation > 0, deviation, 1)
    return sums
