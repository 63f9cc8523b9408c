"""Runs ZeroFU's logistic membership attack and t-SNE on the features that clients share.

A client sends the features of some training samples, and then those of as many test samples.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import TSNE
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fu_flower.audits.model_set import Measurements
from fu_flower.engine import Weights
from fu_flower.stats.estimate import wilson_interval
from fu_flower.store.audit_schema import Embedding

FeaturesByClient = Mapping[str, Weights]
Array = NDArray[Any]

_LEAST_POINTS = 10
_MOST_POINTS = 400


def record_attack(
    measurements: Measurements, retained: FeaturesByClient, leavers: FeaturesByClient, model: int
) -> None:
    """Record the precision and recall of the logistic attack on the leavers' samples.

    The attack learns from the retained clients to tell training samples from test samples.
    """
    attack = make_pipeline(StandardScaler(), LogisticRegression())
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        attack.fit(*_with_membership(retained, str(model)))
    features, is_member = _with_membership(leavers, str(model))
    predicted = attack.predict(features)
    true_positives = int((predicted & is_member).sum())
    for metric, among in (("mia_recall", is_member.sum()), ("mia_precision", predicted.sum())):
        if among:
            measurements.record(
                metric, true_positives / int(among), wilson_interval(true_positives / among, among)
            )
    measurements.mark_missing("The attack calls no sample a member.", "mia_precision")


def projection(
    retained: FeaturesByClient, leavers: FeaturesByClient, model: int
) -> Embedding | None:
    """Return the test samples' t-SNE coordinates, or None if they are too few or all alike."""
    everyone = {**retained, **leavers}
    features, is_member = _with_membership(everyone, str(model))
    labels, _ = _with_membership(everyone, "labels")
    is_leaver = np.concatenate([[c in leavers] * len(t["labels"]) for c, t in everyone.items()])
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~is_member))[:_MOST_POINTS]
    points = features[rows]
    if len(rows) < _LEAST_POINTS or points.shape[1] < 2 or not points.std(axis=0).any():
        return None
    tsne = TSNE(perplexity=min(30, len(rows) // 3), max_iter=400, random_state=0)
    x, y = tsne.fit_transform(points / np.abs(points).max()).astype(float).round(3).T.tolist()
    return Embedding(x=x, y=y, label=labels[rows].tolist(), leaver=is_leaver[rows].tolist())


def _with_membership(shared: FeaturesByClient, key: str) -> tuple[Array, Array]:
    """Return all clients' rows under `key`, and whether each is of a training sample."""
    rows = [
        tensors[key].double().numpy() if key != "labels" else tensors[key].numpy()
        for tensors in shared.values()
    ]
    return np.concatenate(rows), np.concatenate([np.arange(len(r)) < len(r) // 2 for r in rows])
