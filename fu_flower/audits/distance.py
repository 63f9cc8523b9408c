"""How far a model's weights lie from the retrainings'."""

from collections import defaultdict
from statistics import fmean

from fu_flower.audits.model_set import ModelSet
from fu_flower.engine import Weights

_WHOLE = ""


def note_distance(model_set: ModelSet, position: int) -> dict[str, float]:
    """Record the mean distance to the references, with its range. Return it for each layer."""
    entry = model_set.entries[position]
    each = [
        distances(weights, model_set.entries[reference].model.weights)
        for reference in model_set.references(position)
        for weights in entry.model.students.values() or [entry.model.weights]
    ]
    if not each:
        return {}
    whole = [found.pop(_WHOLE) for found in each]
    entry.findings.record("weight_distance", fmean(whole), (min(whole), max(whole)))
    return {layer: fmean(found[layer] for found in each) for layer in each[0]}


def distances(weights: Weights, reference: Weights) -> dict[str, float]:
    """Return the L2 distance over the reference's norm, for each layer and for the whole."""
    apart: dict[str, float] = defaultdict(float)
    size: dict[str, float] = defaultdict(float)
    for name, value in reference.items():
        if value.is_floating_point() and "running_" not in name:
            squares = (weights[name].double() - value).square().sum(), value.double().square().sum()
            for layer in (_WHOLE, name.rpartition(".")[0] or name):
                apart[layer] += float(squares[0])
                size[layer] += float(squares[1])
    return {layer: (apart[layer] / (size[layer] or 1)) ** 0.5 for layer in apart}
