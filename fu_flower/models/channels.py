"""Finding a network's convolutions, whose channels can be pruned."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fu_flower.models.classifier import Classifier

_NORMS = (nn.BatchNorm2d, nn.GroupNorm, nn.InstanceNorm2d)


class Convolution(NamedTuple):
    """The names of a convolution and of any normalisation after it, and its number of channels."""

    layers: tuple[str, ...]
    channels: int


def convolutions(network: Classifier) -> list[Convolution]:
    """Return the backbone's convolutions that train, in the order in which they first run."""
    names = {layer: name for name, layer in network.backbone.named_modules(prefix="backbone")}
    found: dict[nn.Module, Convolution] = {}
    outputs: list[tuple[Tensor, nn.Module]] = []

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(layer, nn.Conv2d) and layer.weight.requires_grad:
            found.setdefault(layer, Convolution((names[layer],), layer.out_channels))
            outputs.append((output, layer))
        for before in (own for made, own in outputs if made is inputs[0]):
            if isinstance(layer, _NORMS):
                found[before] = found[before]._replace(layers=(names[before], names[layer]))

    hooks = [m.register_forward_hook(note) for m in names if isinstance(m, (nn.Conv2d, *_NORMS))]
    task, device = network.task, network.head.weight.device
    with torch.no_grad():
        network.eval().backbone(
            network.prepare({task.key: torch.from_numpy(task.blank_samples(2)).to(device)})
        )
    for hook in hooks:
        hook.remove()
    return list(found.values())
