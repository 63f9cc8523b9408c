"""The low layers that a student of the `rehearsal` recipe takes unchanged.

They hold little of any one client, and are what generated images teach worst.
"""

from itertools import takewhile

from torch import nn

from fu_flower.engine import Weights
from fu_flower.models import build
from fu_flower.models.architecture import Architecture
from fu_flower.models.layers import convolutions
from fu_flower.zerofu.network import Conditioned

_LEAST_SIDE = 24
"""The first convolutions see most of a smaller image, and so know classes and clients."""


def low_layers(architecture: Architecture, weights: Weights, count: int) -> Weights:
    """Return the `weights` of the first convolutions that train, and of their normalisations.

    The backbone's last layer is never among them, since a new head would find the leaver there.
    """
    if architecture.image_size < _LEAST_SIDE:
        return {}
    network = build(architecture)
    trained = sum(p.ndim > 1 and p.requires_grad for p in network.backbone.parameters())
    kept = convolutions(network)[: max(0, min(count, trained - 1))]
    prefixes = tuple(f"{layer}." for convolution in kept for layer in convolution.layers)
    return {name: value for name, value in weights.items() if name.startswith(prefixes)}


def cut(network: Conditioned, kept: Weights) -> nn.Module:
    """Freeze the `kept` tensors of `network`, and take out and return its frozen beginning.

    That is all of a frozen backbone, or the first layers of a sequential one, or else nothing.
    `network` then takes their output, which need be computed only once for each image.
    """
    network.frozen = tuple(dict.fromkeys([*network.frozen, *kept]))
    frozen = {p.requires_grad_(False) for n, p in network.named_parameters() if n in network.frozen}

    def is_frozen(layer: nn.Module) -> bool:
        return frozen.issuperset(layer.parameters())

    backbone, stem = network.backbone, nn.Sequential()
    if is_frozen(backbone):
        network.backbone = nn.Identity()
        return backbone.eval()
    if type(backbone) is nn.Sequential:
        stem.extend(takewhile(is_frozen, backbone))
        for position in range(len(stem)):
            backbone[position] = nn.Identity()
    return stem.eval()
