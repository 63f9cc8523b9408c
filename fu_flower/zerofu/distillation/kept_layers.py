"""The low layers that a student of the `rehearsal` recipe takes from the original.

They hold little of any one client, and are what generated images teach worst.
"""

from itertools import takewhile

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fu_flower.engine import Weights
from fu_flower.models import build
from fu_flower.models.architecture import Architecture
from fu_flower.models.layers import convolutions, forward_hooks
from fu_flower.zerofu.network import Conditioned

_LEAST_SIDE = 24
"""The first convolutions see most of a smaller image, and so know classes and clients."""
_EXPLAINED = 0.9
"""The share of the variance of a convolution's input along which it keeps what it has learnt."""
_MOST_PATCHES = 40_000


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


@torch.no_grad()
def confine(network: Conditioned, kept: Weights, first: Weights, inputs: Tensor) -> Weights:
    """Undo in `network` what its `kept` convolutions have learnt of patterns that `inputs` lack.

    A backdoor's trigger is such a pattern. Each convolution but the first keeps its change from the
    `first` weights only along the mean and the principal components of its input's patches.

    Returns:
        The kept weights after that.
    """
    names = {layer: f"{name}.weight" for name, layer in network.named_modules()}
    seen: list[nn.Module] = []

    def project(layer: nn.Module, given: tuple[Tensor, ...], output: Tensor) -> None:
        assert isinstance(layer, nn.Conv2d)
        seen.append(layer)
        if names[layer] in kept and layer is not seen[0] and layer.groups == 1:
            patches = F.unfold(given[0], layer.kernel_size, layer.dilation).mT.flatten(0, 1)
            basis = _principal_directions(patches[:: 1 + len(patches) // _MOST_PATCHES])
            start = first[names[layer]].to(layer.weight).flatten(1)
            change = (layer.weight.flatten(1) - start) @ basis @ basis.T
            layer.weight.copy_((start + change).view_as(layer.weight))

    with forward_hooks(network.backbone, (nn.Conv2d,), project):
        network.eval().backbone(inputs)
    return {
        name: value.cpu().clone() for name, value in network.state_dict().items() if name in kept
    }


def _principal_directions(rows: Tensor) -> Tensor:
    """Return orthonormal columns that span the rows' mean, and most of their variance."""
    variances, directions = torch.linalg.eigh(rows.T.cov(correction=0))
    is_main = variances.cumsum(0) > (1 - _EXPLAINED) * variances.sum()
    basis: Tensor = torch.linalg.qr(torch.column_stack([directions[:, is_main], rows.mean(0)])).Q
    return basis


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
