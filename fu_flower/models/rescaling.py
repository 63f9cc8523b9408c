"""Giving a trained network new scales without changing what it has learnt."""

import torch
from torch import nn

from fu_flower.engine import Weights
from fu_flower.models.architecture import Architecture
from fu_flower.models.networks import restore
from fu_flower.models.scaling import lacks_scaling
from fu_flower.tasks.base import VectorTask


@torch.no_grad()
def rescaled(architecture: Architecture, weights: Weights, scaling: Weights) -> Weights:
    """Return `weights` with the tensors of `scaling`, and a first layer that makes up for them.

    A coarse scale moves by a large step, which would wreck a trained network. So one that does not
    begin with a trainable linear layer keeps its scales.
    """
    if lacks_scaling(weights) or all(weights[name].equal(new) for name, new in scaling.items()):
        return weights | scaling
    network = restore(architecture, weights)
    layers = (item for item in network.named_modules() if isinstance(item[1], nn.Linear))
    name, layer = next(layers)
    old, new = weights["scaling.factor"], scaling["scaling.factor"]
    is_linear, width = (old >= 0) & (new > 0), len(old)
    is_trainable = layer.bias is not None and f"{name}.weight" not in network.frozen
    task = network.task
    if not (is_trainable and isinstance(task, VectorTask) and layer.in_features == task.features):
        return weights
    ratio = torch.where(is_linear, old / new, (old != 0).float())
    shift = torch.where(is_linear, (scaling["scaling.mean"] - weights["scaling.mean"]) * old, 0)

    inputs = torch.randn(8, task.features, generator=torch.Generator().manual_seed(0))
    as_before = torch.cat([inputs[:, :width] * ratio + shift, inputs[:, width:]], dim=1)
    expected, offsets = network(as_before), layer.weight[:, :width] * shift
    layer.weight[:, :width] *= ratio
    layer.bias += offsets.sum(1)
    if (network(inputs) - expected).norm() > 0.01 * expected.norm():
        return weights
    if task.name == "table":  # A missing number is not shifted. Its flag takes that back.
        layer.weight[:, width : 2 * width] -= offsets
    return weights | scaling | layer.state_dict(prefix=f"{name}.")
