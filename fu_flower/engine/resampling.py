"""Bilinear resampling whose gradient repeats exactly in the deterministic mode.

PyTorch's own kernels for these gradients add in no fixed order on a GPU.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def sample_grid(images: Tensor, grid: Tensor) -> Tensor:
    """Return `F.grid_sample` of `images`, which are padded with their borders."""
    if not torch.are_deterministic_algorithms_enabled():
        return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    count, channels, height, width = images.shape
    columns = _neighbours(grid[..., 0].flatten(1), width)
    sampled = images.new_zeros(())
    for row, row_weight in _neighbours(grid[..., 1].flatten(1), height):
        for column, column_weight in columns:
            index = (row * width + column)[:, None].expand(-1, channels, -1)
            weight = (row_weight * column_weight)[:, None]
            sampled = sampled + weight * images.flatten(2).gather(2, index)
    return sampled.view(count, channels, *grid.shape[1:3])


def resize(images: Tensor, size: int) -> Tensor:
    """Return square `images` with `size` pixels a side, smoothed if that is smaller."""
    if (side := images.shape[-1]) == size:
        return images
    if not torch.are_deterministic_algorithms_enabled():
        return F.interpolate(images, size, mode="bilinear", antialias=size < side)
    identity = torch.eye(side, device=images.device)[None, None]
    matrix = F.interpolate(identity, (size, side), mode="bilinear", antialias=size < side)[0, 0]
    return matrix @ images @ matrix.T


def _neighbours(coordinates: Tensor, length: int) -> list[tuple[Tensor, Tensor]]:
    """Return the pixel on each side of coordinates from -1 to 1, with its weight."""
    position = (((coordinates + 1) * length - 1) / 2).clamp(0, length - 1)
    low, fraction = position.long(), position.frac()
    return [(low, 1 - fraction), ((low + 1).clamp(max=length - 1), fraction)]
