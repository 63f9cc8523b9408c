"""The network that generates images from noise, and their augmentation."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fu_flower.models.architecture import Architecture

NOISE_WIDTH = 64


class Generator(nn.Module):
    """Maps `inputs` numbers to an image, through a linear layer and two upsampling blocks."""

    def __init__(self, architecture: Architecture, inputs: int, width: int) -> None:
        super().__init__()
        self._size = architecture.image_size
        side = math.ceil(self._size / 4)
        self._map_shape = (side, side, width)
        self.project = nn.Linear(inputs, side * side * width)
        self.layers = nn.Sequential(
            _batch_norm(width),
            *_upsampling_block(width, width),
            *_upsampling_block(width, width // 2),
            nn.Conv2d(width // 2, architecture.channels, 3, padding=1),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        """Return images (N, C, H, W), whose values are not bounded."""
        maps = self.project(inputs).view(-1, *self._map_shape).permute(0, 3, 1, 2)
        return self.layers(maps)[..., : self._size, : self._size]


def _batch_norm(channels: int) -> nn.Module:
    return nn.BatchNorm2d(channels, track_running_stats=False)


def _upsampling_block(before: int, after: int) -> list[nn.Module]:
    convolution = nn.Conv2d(before, after, 3, padding=1)
    return [nn.Upsample(scale_factor=2), convolution, _batch_norm(after), nn.LeakyReLU(0.2)]


def jitter(images: Tensor, amount: float = 0.15) -> Tensor:
    """Return `images`, each transformed by its own small random affine map."""
    noise = 2 * torch.rand(len(images), 2, 3, device=images.device) - 1
    maps = torch.eye(2, 3, device=images.device) + amount * noise
    grid = F.affine_grid(maps, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
