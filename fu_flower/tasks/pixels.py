"""Decoding and converting pixels, which the image task and the video task share."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from fu_flower.tasks.depth import Depth
from fu_flower.tasks.dicom import is_dicom, open_dicom

if TYPE_CHECKING:
    from torch import Tensor

Pixels = NDArray[np.uint8]

VIDEO_SUFFIXES = (".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".ogv")
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
"""The errors that decoding a damaged file can raise."""
MOST_PIXELS = 100_000_000

_GREY_MODES = ("1", "L", "LA", "F", "I", "I;16", "I;16B", "I;16L", "I;16N")


def to_input(pixels: "Tensor") -> "Tensor":
    """Turn uint8 (N, H, W, C) into float (N, C, H, W) from -1 to 1, channels-last in memory.

    Clips (N, T, H, W, C) become (N, C, T, H, W).

    The scale is fixed, since a mean taken from the data would derive from every client.
    """
    return pixels.movedim(-1, 1).float().div_(127.5).sub_(1.0)


def per_channel(values: Sequence[float], like: "Tensor") -> "Tensor":
    """Return `values` as a tensor that broadcasts over the channels of `like` (N, C, ...).

    It is filled on the device, since a CUDA graph cannot capture a copy from the host.
    """
    import torch

    return torch.cat([like.new_full((1,) * (like.ndim - 1), value) for value in values])


def is_video(file: Path) -> bool:
    """Return whether a file's name is that of a video."""
    return file.suffix.lower() in VIDEO_SUFFIXES


def open_image(file: Path | bytes, depth: Depth | None = None) -> Image.Image:
    """Decode a file, upright, to 8-bit grey or RGB. Transparent parts become white."""
    content, depth = file if isinstance(file, bytes) else file.read_bytes(), depth or Depth()
    if is_dicom(content):
        return open_dicom(content, depth)
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(io.BytesIO(content)) as stored,
        ):
            if (count := stored.width * stored.height) > MOST_PIXELS:
                raise ValueError(f"its size of {count:,} pixels exceeds limit of {MOST_PIXELS:,}")
            return upright_8_bit(stored, depth)
    except UnidentifiedImageError:
        raise OSError("it is empty, or in no format that Pillow reads") from None


def upright_8_bit(stored: Image.Image, depth: Depth) -> Image.Image:
    """Return a decoded copy in the form that `open_image` gives."""
    image = ImageOps.exif_transpose(stored)
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(depth.of_file(np.asarray(image)))
    if image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    return image.convert(mode)


def to_pixels(image: Image.Image, size: int, channels: int) -> Pixels:
    """Resize a decoded image to (size, size, channels), without cropping it."""
    image = image.convert("L" if channels == 1 else "RGB")
    return np.atleast_3d(np.array(image.resize((size, size), Image.Resampling.BILINEAR)))


def with_channels(pixels: Pixels, channels: int) -> Pixels:
    """Turn grey images (N, H, W, C) into colour ones, or the other way round."""
    if pixels.shape[-1] == channels:
        return pixels
    if channels == 3:
        return pixels.repeat(3, axis=-1)
    images = pixels.reshape(-1, *pixels.shape[-3:])
    grey = np.stack([to_pixels(Image.fromarray(image), len(image), 1) for image in images])
    return grey.reshape(*pixels.shape[:-1], 1)
