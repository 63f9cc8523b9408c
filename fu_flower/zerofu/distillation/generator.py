"""The networks that generate samples, the draw of their labels, and their augmentation."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fu_flower.engine.resampling import sample_grid
from fu_flower.models.architecture import Architecture
from fu_flower.tasks import task_of

NOISE_WIDTH = 64
LABEL_GAIN = 4.0
"""The factor on a one-hot label beside the noise."""
_JITTER = 0.15


class Generator(nn.Module):
    """Maps `inputs` numbers to an image, through a linear layer and two upsampling blocks."""

    def __init__(
        self, architecture: Architecture, inputs: int, width: int, upsampling: str = "nearest"
    ) -> None:
        super().__init__()
        self._size = architecture.image_size
        side = math.ceil(self._size / 4)
        self._map_shape = (side, side, width)
        self.project = nn.Linear(inputs, side * side * width)
        self.layers = nn.Sequential(
            _batch_norm(width),
            *_upsampling_block(width, width, upsampling),
            *_upsampling_block(width, width // 2, upsampling),
            nn.Conv2d(width // 2, architecture.channels, 3, padding=1),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        """Return images (N, C, H, W), whose values are not bounded."""
        maps = self.project(inputs).view(-1, *self._map_shape).permute(0, 3, 1, 2)
        return self.layers(maps)[..., : self._size, : self._size]


def generator_for(architecture: Architecture, inputs: int, width: int) -> nn.Module:
    """Return a generator of the architecture's samples: images, or else rows or embeddings."""
    size, *sides = task_of(architecture).generated_shape
    if sides:
        return Generator(architecture, inputs, width)
    hidden = 4 * width
    blocks = *_dense_block(inputs, hidden), *_dense_block(hidden, hidden)
    return nn.Sequential(*blocks, nn.Linear(hidden, size))


def _dense_block(before: int, after: int) -> list[nn.Module]:
    norm = nn.BatchNorm1d(after, track_running_stats=False)
    return [nn.Linear(before, after), norm, nn.LeakyReLU(0.2)]


def _batch_norm(channels: int) -> nn.Module:
    return nn.BatchNorm2d(channels, track_running_stats=False)


def _upsampling_block(before: int, after: int, mode: str) -> list[nn.Module]:
    convolution = nn.Conv2d(before, after, 3, padding=1)
    upsample = nn.Upsample(scale_factor=2, mode=mode)
    return [upsample, convolution, _batch_norm(after), nn.LeakyReLU(0.2)]


class Sampler:
    """Draws clients with labels, in proportion to `counts` (clients, classes)."""

    def __init__(self, counts: Tensor) -> None:
        self._classes = counts.shape[1]
        self._bounds = (counts.flatten().cumsum(0) / counts.sum())[:-1]

    def __call__(self, size: int) -> tuple[Tensor, Tensor]:
        """Return `size` rows of the counts, and a class for each."""
        uniform = torch.rand(size, device=self._bounds.device)
        drawn = torch.searchsorted(self._bounds, uniform, right=True)
        return drawn // self._classes, drawn % self._classes


def jitter(images: Tensor) -> Tensor:
    """Return `images`, each transformed by its own small random affine map. Vectors get noise."""
    if images.ndim == 2:
        return images + _JITTER * torch.randn_like(images)
    noise = 2 * torch.rand(len(images), 2, 3, device=images.device) - 1
    maps = torch.eye(2, 3, device=images.device) + _JITTER * noise
    grid = F.affine_grid(maps, list(images.shape), align_corners=False)
    return sample_grid(images, grid)
