"""Class moments: the mean and spread of fixed features, over one client's images of a class.

The features come from no model that a client trained. So the moments derive from that client alone,
and stay valid through more rounds and through other clients' requests.
"""

import hashlib
import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fu_flower.engine import Weights
from fu_flower.engine.resampling import resize
from fu_flower.models import build, restore
from fu_flower.models.architecture import Architecture
from fu_flower.tasks.pixels import to_input

LEAST_SAMPLES = 5
"""A client reports no class of fewer images. The server cannot lower this."""
_CHUNK = 256
_MOST_SHALLOW = 4
"""A pretrained backbone with more layers than this learns nothing of use from generated images."""


class FixedFeatures(nn.Module):
    """Computes five groups of features, whose weights are the same on every machine.

    They are the pixels, their cosine transform, two layers of random convolutions, and random
    projections. Stored moments depend on every detail, so a change needs another file name.

    Attributes:
        side: The size at which it reads images, from 16 to 32.
    """

    cosines: Tensor
    first: Tensor
    second: Tensor
    projection: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.side, channels = min(32, max(16, architecture.image_size)), architecture.channels
        self._stride = self.side // 14
        steps = torch.arange(self.side)
        cosines = torch.cos(math.pi * (steps + 0.5) * steps[:, None] / self.side)
        first = _random_weights(24, channels, 5, 5)
        self.register_buffer("cosines", cosines * (2 / self.side) ** 0.5)
        self.register_buffer("first", first - first.mean((2, 3), keepdim=True))
        self.register_buffer("second", _random_weights(64, 24, 3, 3))
        pooled = channels * (self.side // self._stride) ** 2
        self.register_buffer("projection", _random_weights(512, pooled))
        blank = torch.zeros(1, channels, self.side, self.side)
        self.widths = [group.shape[1] for group in self(blank)]

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return each group (N, width) for images (N, C, H, W) from -1 to 1."""
        images = resize(images, self.side)
        low = F.avg_pool2d(F.conv2d(images, self.first, stride=self._stride, padding=2).relu(), 2)
        projected = F.linear(F.avg_pool2d(images, self._stride).flatten(1), self.projection)
        groups = (
            images,
            self.cosines @ images @ self.cosines.T,
            low,
            F.conv2d(low, self.second).relu(),
        )
        return [group.flatten(1) for group in (*groups, projected)]


def has_own_features(architecture: Architecture) -> bool:
    """Return whether the moments also cover the features of the backbone as it was published."""
    if not architecture.pretrained:
        return False
    return sum(p.ndim > 1 for p in build(architecture).backbone.parameters()) > _MOST_SHALLOW


class AllFeatures(nn.Module):
    """Computes the `FixedFeatures`, and then a backbone's, if its `published` weights are given."""

    def __init__(self, architecture: Architecture, published: Weights) -> None:
        super().__init__()
        self.fixed = FixedFeatures(architecture)
        self.network = restore(architecture, published) if published else None
        self.width = sum(self.fixed.widths)
        if self.network:
            self.width += self.network.head.in_features // 2

    @torch.no_grad()
    def forward(self, pixels: Tensor) -> Tensor:
        """Return the features (N, width) of uint8 images, on the CPU."""
        pixels = pixels.to(self.fixed.cosines.device)
        groups = self.fixed(to_input(pixels))
        if self.network:
            groups.append(self.network.backbone(self.network.prepare({"image": pixels})))
        return torch.cat(groups, dim=1).cpu()


class Moments(NamedTuple):
    """Holds a row for each reported class: its number, its size, and its features' moments."""

    classes: Tensor
    counts: Tensor
    mean: Tensor
    spread: Tensor

    def is_valid(self, features: AllFeatures, classes: int) -> bool:
        """Return whether these could be the moments of `features`, in a run of so many classes."""
        rows, width = self.classes.numel(), features.width
        return (
            [part.shape for part in self] == [(rows,), (rows,), (rows, width), (rows, width)]
            and self.classes.dtype == torch.int64
            and set(self.classes.tolist()) <= set(range(classes))
            and bool((self.counts >= LEAST_SAMPLES).all())
            and all(part.isfinite().all() for part in self)
        )

    def of(self, features: slice) -> "Moments":
        """Return the moments of some of the features."""
        return self._replace(mean=self.mean[:, features], spread=self.spread[:, features])


def measure(features: AllFeatures, pixels: Tensor, labels: Tensor) -> Moments:
    """Return the moments of each class that has at least `LEAST_SAMPLES` of these uint8 images."""
    counts = labels.bincount()
    classes = (counts >= LEAST_SAMPLES).nonzero()[:, 0]
    sums = torch.zeros(2, len(classes), features.width, dtype=torch.float64)
    for row, label in enumerate(classes):
        for chunk in (labels == label).nonzero()[:, 0].split(_CHUNK):
            values = features(pixels[chunk]).double()
            sums[:, row] += torch.stack([values.sum(0), values.square().sum(0)])
    mean, spread = _from_sums(sums, counts[classes])
    return Moments(classes, counts[classes], mean.half(), spread.half())


def pooled(clients: Iterable[Moments], classes: int) -> Moments:
    """Return the moments of each class over the images of one or more `clients`."""
    counts, sums = torch.zeros(classes, dtype=torch.int64), None
    for client in clients:
        mean, sizes = client.mean.double(), client.counts[:, None]
        squares = sizes * mean.square() + (sizes - 1) * client.spread.double().square()
        if sums is None:
            sums = mean.new_zeros(2, classes, mean.shape[1])
        sums.index_add_(1, client.classes, torch.stack([sizes * mean, squares]))
        counts.index_add_(0, client.classes, client.counts.long())
    assert sums is not None
    known = counts.nonzero()[:, 0]
    return Moments(known, counts[known], *_from_sums(sums[:, known], counts[known]))


def _from_sums(sums: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the standard deviation, from the sums of values and of their squares."""
    sizes = counts[:, None]
    variance = (sums[1] - sums[0].square() / sizes) / (sizes - 1)
    return (sums[0] / sizes).float(), variance.clamp(min=0).sqrt().float()


def _random_weights(*shape: int) -> Tensor:
    """Return signs from a hash, at the scale that keeps a ReLU layer's signal."""
    digest = hashlib.shake_256(repr(shape).encode()).digest(math.prod(shape))
    signs = torch.frombuffer(bytearray(digest), dtype=torch.uint8) % 2 * 2.0 - 1
    return torch.mul(signs.view(shape), math.sqrt(2 / math.prod(shape[1:])))
