"""A network's trainable parameters as one vector, for methods that do geometry on weights.

Buffers are left out: arithmetic could make a BatchNorm's running variance negative.
"""

import torch
from torch import Tensor, nn

from fu_flower.engine import Weights
from fu_flower.models.architecture import Architecture
from fu_flower.models.checkpoint_io import tied_names
from fu_flower.models.networks import build


class Vectors:
    """Converts between the weights of one architecture and vectors.

    Attributes:
        shapes: The shape of each trainable parameter. One with several names is listed once.
        length: The length of a vector.
    """

    def __init__(self, architecture: Architecture) -> None:
        network = build(architecture)
        self.shapes = {name: p.shape for name, p in _trainable(network).items()}
        self._names = tied_names(network)
        self.length = sum(shape.numel() for shape in self.shapes.values())

    def flatten(self, weights: Weights) -> Tensor:
        """Return the vector of `weights`."""
        return torch.cat([weights[name].reshape(-1) for name in self.shapes])

    def unflatten(self, weights: Weights, vector: Tensor) -> Weights:
        """Return `weights` with the parameters in `vector`. Its buffers stay."""
        pieces = vector.split([shape.numel() for shape in self.shapes.values()])
        shaped = zip(self.shapes.items(), pieces, strict=True)
        return self.update(weights, {name: piece.view(shape) for (name, shape), piece in shaped})

    def update(self, weights: Weights, changed: Weights) -> Weights:
        """Return `weights` with each tensor of `changed` written under all of its names."""
        return weights | {
            alias: value.to(weights[alias].dtype, copy=True)
            for name, value in changed.items()
            for alias in self._names[name]
        }


def vector_of(network: nn.Module) -> Tensor:
    """Return the vector of a live network. Gradients flow through it."""
    return torch.cat([parameter.reshape(-1) for parameter in _trainable(network).values()])


@torch.no_grad()
def assign(network: nn.Module, vector: Tensor) -> None:
    """Write `vector` into a live network."""
    parameters = list(_trainable(network).values())
    pieces = vector.split([parameter.numel() for parameter in parameters])
    for parameter, piece in zip(parameters, pieces, strict=True):
        parameter.copy_(piece.view(parameter.shape))


def rescaled(vector: Tensor, length: Tensor | float) -> Tensor:
    """Return the direction of `vector` at another length. Zero stays zero."""
    norm = vector.norm()
    return vector * torch.where(norm > 0, length / norm, 0)


def _trainable(network: nn.Module) -> dict[str, nn.Parameter]:
    return {name: p for name, p in network.named_parameters() if p.requires_grad}
