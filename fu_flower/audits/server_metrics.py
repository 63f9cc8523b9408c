"""Computes convergence, domain inconsistency and weight distance on the server."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean, pvariance

import numpy as np

from fu_flower.audits.model_set import Measurements, ModelSet
from fu_flower.engine import Weights
from fu_flower.stats.estimate import Estimate
from fu_flower.store.metrics import Line, learning_curve

_TOLERANCE = 0.02
_LEAST_CHANGE = 0.01
_DRAWS = 2000
_WHOLE = ""


def first_round_at(curve: dict[int, float], accuracy: float) -> int | None:
    """Return the first round of training that reached `accuracy`."""
    return next((n for n, reached in curve.items() if n > 0 and reached >= accuracy), None)


def record_convergence(measurements: Measurements, lines: list[Line], seconds: float) -> None:
    """Record when validation accuracy first came within two points of its last value.

    Test data has no part in it.
    """
    curve = learning_curve(lines)
    converged = first_round_at(curve, curve[max(curve)] - _TOLERANCE) if curve else None
    if converged is None:
        reason = "The clients have no validation data." if lines else "It ran no federated rounds."
        measurements.reasons |= dict.fromkeys(("rounds_to_converge", "seconds_to_converge"), reason)
        return
    later = sum(line["seconds"] for line in lines if line["round"] > converged)
    measurements.metrics |= {
        "rounds_to_converge": converged,
        "seconds_to_converge": seconds - later,
    }


def inconsistency(changes: Iterable[float], overall: float) -> float:
    """Return the variance of the domains' changes in accuracy, each relative to the overall one.

    This is domain inconsistency (DI), Eq. 3 of FedSycle.
    """
    return pvariance([abs(change / overall) for change in changes])


def record_inconsistency(
    measurements: Measurements, domains: Mapping[str, Estimate], model: int
) -> None:
    """Record each domain's change since the original, and DI with a bootstrap interval."""
    measured = {name: estimate.difference(model, [0]) for name, estimate in domains.items()}
    measurements.domain_changes = {name: change for name, (change, _) in measured.items()}
    if len(domains) < 2:
        reason = "The retained clients' test data has fewer than two domains."
        return measurements.mark_missing(reason, "domain_inconsistency")
    changes, variances = np.array(list(measured.values())).T
    sizes = [estimate.samples for estimate in domains.values()]
    if abs(overall := float(np.average(changes, weights=sizes))) < _LEAST_CHANGE:
        reason = "It divides by the overall change in accuracy, which is under one point."
        return measurements.mark_missing(reason, "domain_inconsistency")
    drawn = np.random.default_rng(0).normal(changes, variances**0.5, (_DRAWS, len(changes)))
    relative = np.abs(drawn / np.average(drawn, axis=1, weights=sizes, keepdims=True))
    low, high = np.quantile(relative.var(axis=1), [0.025, 0.975])
    measurements.record(
        "domain_inconsistency", inconsistency(changes.tolist(), overall), (low, high)
    )


def record_distance(model_set: ModelSet, position: int) -> dict[str, float]:
    """Record the mean distance to the references, with its range. Return it for each layer."""
    audited = model_set.models[position]
    by_network = [
        distances(weights, model_set.models[reference].model.weights)
        for reference in model_set.references(position)
        for weights in audited.model.networks.values()
    ]
    if not by_network:
        return {}
    whole = [by_layer.pop(_WHOLE) for by_layer in by_network]
    audited.measurements.record("weight_distance", fmean(whole), (min(whole), max(whole)))
    return {layer: fmean(by_layer[layer] for by_layer in by_network) for layer in by_network[0]}


def distances(weights: Weights, reference: Weights) -> dict[str, float]:
    """Return the L2 distance over the reference's norm, for each layer and for the whole.

    Statistics of the data, such as its scales, are left out, as they would tell of the leaver.
    """
    squared_distance: dict[str, float] = defaultdict(float)
    size: dict[str, float] = defaultdict(float)
    for name, value in reference.items():
        if value.is_floating_point() and "running_" not in name and not name.startswith("scaling."):
            squares = (weights[name].double() - value).square().sum(), value.double().square().sum()
            for layer in (_WHOLE, name.rpartition(".")[0] or name):
                squared_distance[layer] += float(squares[0])
                size[layer] += float(squares[1])
    return {
        layer: (squared_distance[layer] / (size[layer] or 1)) ** 0.5 for layer in squared_distance
    }
