"""Feature extractors: from images (N, C, H, W) to features (N, width)."""

from collections.abc import Callable

from torch import nn

from fu_flower import importing
from fu_flower.errors import unknown

Factory = Callable[..., nn.Module]
"""Makes a backbone. It is given those of `channels`, `size` and `classes` that it names."""


def cnn(channels: int, size: int) -> nn.Module:
    """ZeroFU's network. Pooling before the ReLU gives the same values with less work."""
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


BACKBONES: dict[str, Factory] = {"cnn": cnn}


def find(name: str) -> Factory:
    """Return the factory that `model.name` stands for."""
    if importing.is_reference(name):
        factory: Factory = importing.load(name)
        return factory
    if name not in BACKBONES:
        raise unknown("model", name, [*BACKBONES, "module:factory"])
    return BACKBONES[name]
