"""The network that makes images from noise, and the jitter that varies them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fu_flower.models.architecture import Architecture

NOISE = 64


class Generator(nn.Module):
    """From `inputs` numbers to an image: a linear layer, and two doublings of its size."""

    def __init__(self, architecture: Architecture, inputs: int, width: int) -> None:
        super().__init__()
        self._size = architecture.image_size
        side = math.ceil(self._size / 4)
        self._seed_shape = (side, side, width)
        self.project = nn.Linear(inputs, side * side * width)
        self.draw = nn.Sequential(
            _batch_norm(width),
            *_doubling(width, width),
            *_doubling(width, width // 2),
            nn.Conv2d(width // 2, architecture.channels, 3, padding=1),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        """Return unbounded images."""
        seed = self.project(inputs).view(-1, *self._seed_shape).permute(0, 3, 1, 2)
        return self.draw(seed)[..., : self._size, : self._size]


def _batch_norm(channels: int) -> nn.Module:
    return nn.BatchNorm2d(channels, track_running_stats=False)


def _doubling(before: int, after: int) -> list[nn.Module]:
    convolution = nn.Conv2d(before, after, 3, padding=1)
    return [nn.Upsample(scale_factor=2), convolution, _batch_norm(after), nn.LeakyReLU(0.2)]


def jitter(images: Tensor, amount: float = 0.15) -> Tensor:
    """Move each image by its own small random affine map."""
    noise = 2 * torch.rand(len(images), 2, 3, device=images.device) - 1
    maps = torch.eye(2, 3, device=images.device) + amount * noise
    grid = F.affine_grid(maps, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
