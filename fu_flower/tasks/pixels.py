"""The form in which every network takes its images."""

from torch import Tensor


def to_input(pixels: Tensor) -> Tensor:
    """Turn uint8 (N, H, W, C) into float (N, C, H, W) from -1 to 1, channels-last in memory.

    Clips (N, T, H, W, C) become (N, C, T, H, W).

    The scale is fixed, since a mean taken from the data would derive from every client.
    """
    return pixels.movedim(-1, 1).float().div_(127.5).sub_(1.0)
