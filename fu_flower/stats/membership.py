"""Implements RMIA (Zarifzadeh et al., 2024), which tells training samples from held-out ones."""

import numpy as np
from numpy.typing import NDArray

from fu_flower.stats.estimate import Estimate, Floats, covariance_of_means

Rows = NDArray[np.int64]

_A = 0.3
"""RMIA's `a`, fixed: tuning it would take a second set of models that saw the leaver."""
FPR_GRID = np.concatenate([[0.0], np.geomspace(0.001, 0.05, 15), np.linspace(0.075, 1, 38)])


def match_strata(members: Rows, others: Rows, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Return rows of `members` and of `others` that hold every stratum in the same proportion.

    Both arrays give each sample's stratum. Without matching, the attack would detect a shift in
    labels or domains, and not membership.
    """
    shared = np.intersect1d(members, others)
    ratio = np.isin(members, shared).sum() / max(1, np.isin(others, shared).sum())
    inside, outside = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for stratum in shared:
        these, those = (rng.permutation(np.flatnonzero(s == stratum)) for s in (members, others))
        inside.append(these[: max(1, round(ratio * len(those)))])
        outside.append(those[: max(1, round(len(these) / ratio))])
    return np.concatenate(inside), np.concatenate(outside)


def rmia_scores(log_odds: Floats, references: Floats) -> Floats:
    """Return log R(x), from the true class's log-odds under the model and under each reference.

    RMIA's score, the share of a population with a lower R, rises with R and so has the same ROC
    curve. Without references this is the plain confidence attack.
    """
    log_probability = -np.logaddexp(0, -log_odds)
    if not len(references):
        return np.asarray(log_probability)
    outside = np.exp(-np.logaddexp(0, -references)).mean(axis=0)
    return np.asarray(log_probability - np.log((1 + _A) / 2 * outside + (1 - _A) / 2))


def auc(members: Floats, others: Floats) -> Estimate:
    """Return each model's AUC from its row of scores, with DeLong's covariance."""
    beats = np.stack([_share_below(o, m) for m, o in zip(members, others, strict=True)])
    beaten = np.stack([1 - _share_below(m, o) for m, o in zip(members, others, strict=True)])
    covariance = covariance_of_means(beats) + covariance_of_means(beaten)
    return Estimate.of(min(beats.shape[1], beaten.shape[1]), beats.mean(axis=1), covariance)


def true_positives(members: Floats, others: Floats, fpr: float) -> Floats:
    """Return 1 for each member that the attack finds at a false-positive rate of at most `fpr`."""
    false_positives = int(fpr * len(others) + 1e-9)
    threshold = np.sort(others)[-1 - false_positives] if false_positives < len(others) else -np.inf
    return (members > threshold).astype(float)


def roc(members: Floats, others: Floats) -> list[float]:
    """Return the true-positive rate at each point of `FPR_GRID`."""
    return [float(true_positives(members, others, fpr).mean()) for fpr in FPR_GRID]


def _share_below(population: Floats, scores: Floats) -> Floats:
    """Return the share of `population` that lies below each score. Ties count half."""
    ordered = np.sort(population)
    twice = ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")
    return twice / (2 * len(ordered))
