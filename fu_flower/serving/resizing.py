"""Pillow's resizing in tensor operations, to the bit, so that an export takes any size."""

import random

import torch
from PIL import Image
from torch import Tensor

_ONE = float(1 << 22)
"""Pillow's weights are whole multiples of one over this."""


def resized(pixels: Tensor, size: int, resample: str) -> Tensor:
    """Return uint8 images (..., H, W, C) at `size` pixels a side."""
    planes = pixels.movedim(-1, -3).double()
    across, down = (_weights(planes.shape[axis], size, resample) for axis in (-1, -2))
    result = _pass(_pass(planes, across), down)
    if _turns_tall_images():
        width, height = (torch.ones_like(w[:, 0]).sum() - size for w in (across, down))
        is_tall = (height > 0) & (height > 2 * width)
        result = torch.where(is_tall, _pass(_pass(planes.mT, down), across).mT, result)
    return result.movedim(-3, -1).to(torch.uint8)


def _pass(planes: Tensor, weights: Tensor) -> Tensor:
    """Return planes with their rows resized and rounded, and then transposed."""
    return (planes @ weights / _ONE + 0.5).floor().clamp(0, 255).mT


@torch.compiler.assume_constant_result
def _turns_tall_images() -> bool:
    """Return whether this release of Pillow shrinks a tall image's columns before its rows."""
    tall = Image.frombytes("L", (30, 99), random.Random(0).randbytes(30 * 99))
    return tall.resize((16, 16)) != tall.resize((16, 99)).resize((16, 16))


def _weights(before: int, after: int, resample: str) -> Tensor:
    """Return the weight (before, after) of each old pixel in each new one."""
    old, new = (torch.arange(count).double() + 0.5 for count in (before, after))
    scale = (old[-1] + 0.5) / after
    x = ((old[:, None] - new * scale) * scale.clamp(min=1).reciprocal()).abs()
    if resample == "bicubic":
        near, far = (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5
        weights = torch.where(x < 1, near, far * (x < 2))
    else:
        weights = (1 - x).clamp(min=0)
    weights = weights / weights.sum(dim=0) * _ONE
    return (weights.abs() + 0.5).floor() * weights.sign()
