"""The built-in backbones, and the look-up of a backbone's factory by its name."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fu_flower.engine import Weights
from fu_flower.engine.weights import strip_prefix
from fu_flower.models import hub
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, unknown

Factory = Callable[..., nn.Module]
"""Makes a backbone or classifier, from those of `channels`, `size` and `classes` that it names."""
_RESETS = ("reset_parameters", "_reset_parameters")


def cnn(channels: int, size: int) -> nn.Module:
    """Return the two-layer convolutional network of the ZeroFU paper.

    It pools before the ReLU, which gives the same values with less work.
    """
    side = ((size - 4) // 2 - 4) // 2
    return nn.Sequential(
        nn.Conv2d(channels, 32, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(32, 64, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64 * side * side, 512),
        nn.ReLU(),
    )


def mlp(features: int = 0) -> nn.Module:
    """Return two hidden layers, for rows and embeddings."""
    if not features:
        raise BadInput("model.name=mlp and linear take tables and text. Use cnn for images.")
    network = nn.Sequential(nn.Linear(features, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU())
    initialise_he(network)
    return network


def linear(features: int = 0) -> nn.Module:
    """Return no layer, so that the head alone classifies rows and embeddings."""
    return nn.Identity() if features else mlp()


def initialise_he(network: nn.Module) -> None:
    """Draw the layers' weights as He et al. (2015) do. With PyTorch's default the signal fades."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)


def resnet18(channels: int) -> nn.Module:
    """Return torchvision's ResNet-18 without its last layer."""
    from torchvision.models import resnet18

    network = resnet18()
    network.fc = nn.Identity()
    return _for_channels(network, channels)


def mobilenet_v2(channels: int) -> nn.Module:
    """Return torchvision's MobileNetV2 without its last layer."""
    from torchvision.models import mobilenet_v2

    network = mobilenet_v2()
    del network.classifier[-1]
    return _for_channels(network, channels)


def vgg16(channels: int, size: int) -> nn.Module:
    """Return torchvision's VGG-16 without its last layer.

    Below 224 pixels its first linear layer shrinks.
    """
    from torchvision.models.vgg import cfgs, make_layers

    if size < 32:
        raise BadInput("vgg16 halves its images five times. Set data.image-size=32 or more.")
    side = min(size // 32, 7)
    network = nn.Sequential(
        *(make_layers(cfgs["D"]), nn.AdaptiveAvgPool2d(side), nn.Flatten()),
        *(nn.Linear(512 * side * side, 4096), nn.ReLU(), nn.Dropout()),
        *(nn.Linear(4096, 4096), nn.ReLU(), nn.Dropout()),
    )
    initialise_he(network)
    return _for_channels(network, channels)


def as_vgg16(published: Weights, like: Weights) -> Weights:
    """Return the weights of torchvision's VGG-16 under the names and shapes of `vgg16`.

    Torchvision pools smaller maps up to 7 by 7, which is folded into the first linear layer here.
    """
    names = {"features": "0", "classifier.0": "3", "classifier.3": "6", "classifier.6": "last"}
    weights = {
        f"{new}.{name}": value
        for old, new in names.items()
        for name, value in strip_prefix(published, f"{old}.").items()
    }
    if "3.weight" in weights and weights["3.weight"].shape[1] == 512 * 49:
        cells = like["3.weight"].shape[1] // 512
        pooling = F.adaptive_avg_pool2d(torch.eye(cells).unflatten(1, [math.isqrt(cells)] * 2), 7)
        folded = weights["3.weight"].unflatten(1, (512, 49)) @ pooling.flatten(1).T
        weights["3.weight"] = folded.flatten(1)
    return weights


class _GreyAsColour(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.expand(-1, 3, -1, -1)


def _for_channels(network: nn.Module, channels: int) -> nn.Module:
    return network if channels == 3 else nn.Sequential(_GreyAsColour(), network)


BACKBONES: dict[str, Factory] = {
    "cnn": cnn,
    "mlp": mlp,
    "linear": linear,
    "resnet18": resnet18,
    "mobilenet-v2": mobilenet_v2,
    "vgg16": vgg16,
}


def find(name: str, has_own_pooling: bool = False) -> Factory:
    """Return the factory that `model.name` stands for. The flag is `Architecture.pooling`."""
    if name in BACKBONES:
        return BACKBONES[name]
    if hub.is_named(name):
        return hub.factory_of(name, has_own_pooling)
    if importing.is_reference(name) and not name.startswith(hub.TORCHVISION):
        factory: Factory = importing.load(name)
        return partial(_fresh_copy, factory) if isinstance(factory, nn.Module) else factory
    if not hub.is_torchvision(name):
        known = dict.fromkeys([*BACKBONES, "module:factory", *hub.torchvision_names()])
        raise unknown("model", name, known, 5)
    return lambda channels, size: _for_channels(hub.torchvision_backbone(name, size), channels)


def _fresh_copy(network: nn.Module) -> nn.Module:
    """Return a copy with new random weights, since a network's own may derive from the clients."""
    copied = deepcopy(network).cpu()
    for layer in copied.modules():
        resets = [reset for name in _RESETS if (reset := getattr(layer, name, None))]
        if not resets and any(True for _ in layer.parameters(recurse=False)):
            raise BadInput(
                f"The weights of {type(layer).__name__} cannot be drawn anew. Give the class or a "
                "function that makes the network as model.name, and not the network itself."
            )
        for reset in resets:
            reset()
    return copied


def unwrapped(backbone: nn.Module) -> nn.Module:
    """Return a backbone without the adapter for grey images, so with its published weight names."""
    is_wrapped = isinstance(backbone, nn.Sequential) and isinstance(backbone[0], _GreyAsColour)
    return backbone.get_submodule("1") if is_wrapped else backbone
