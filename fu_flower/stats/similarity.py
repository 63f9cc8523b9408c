"""Measures how similar two images are, pixel by pixel (appendix B.10 of FedSycle)."""

import numpy as np
from numpy.typing import NDArray

NAMES = ("mse", "psnr", "ssim")

_LEAST_ERROR = 1 / 12
"""The error of rounding to 8 bits. It keeps the PSNR of two equal images finite."""


def image_similarity(
    one: NDArray[np.uint8], other: NDArray[np.uint8]
) -> tuple[float, float, float]:
    """Return the MSE, PSNR and SSIM of two images of shape (H, W, C)."""
    from skimage.metrics import structural_similarity

    mse = float(np.mean(np.square(one.astype(float) - other)))
    psnr = 10 * np.log10(255**2 / max(mse, _LEAST_ERROR))
    return mse, float(psnr), float(structural_similarity(one, other, channel_axis=-1))
