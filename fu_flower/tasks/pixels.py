"""Decoding and converting pixels, which the image task and the video task share."""

import io
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION

from fu_flower.tasks.depth import Depth, check_pixels
from fu_flower.tasks.dicom import dicom_pixels, is_dicom

if TYPE_CHECKING:
    from torch import Tensor

Pixels = NDArray[np.uint8]

VIDEO_SUFFIXES = (".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".ogv")
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
"""The errors that decoding a damaged file can raise."""
_LUMA = (0.299, 0.587, 0.114)
"""The weights of red, green and blue in grey, as Pillow has them."""
_GREY_MODES = ("1", "L", "LA", "F", "I", "I;16", "I;16B", "I;16L", "I;16N")


def to_input(pixels: "Tensor") -> "Tensor":
    """Turn uint8 (N, H, W, C) into float (N, C, H, W) from -1 to 1, channels-last in memory.

    Clips (N, T, H, W, C) become (N, C, T, H, W).

    The scale is fixed, since a mean taken from the data would derive from every client.
    """
    return pixels.movedim(-1, 1).float().div_(127.5).sub_(1.0)


def in_form(inputs: "Tensor", channels: int, size: int) -> "Tensor":
    """Return images or clips from `to_input` in another number of channels, or at another size."""
    from torch.nn.functional import interpolate

    if inputs.shape[1] > channels:
        inputs = (inputs * per_channel(_LUMA, inputs)).sum(1, keepdim=True)
    if tuple(inputs.shape[-2:]) != (size, size):
        planes = interpolate(inputs.flatten(1, -3), (size, size), mode="bilinear", antialias=True)
        inputs = planes.unflatten(1, inputs.shape[1:-2])
    return inputs.repeat_interleave(channels, 1) if inputs.shape[1] < channels else inputs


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
        return Image.fromarray(dicom_pixels(content, depth))
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(io.BytesIO(content)) as stored,
        ):
            check_pixels(stored.width * stored.height)
            return upright_8_bit(_in_8_bits(stored, content, depth), depth)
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


def to_pixels(image: Image.Image, size: int, channels: int, resample: str = "bilinear") -> Pixels:
    """Resize a decoded image to (size, size, channels), without cropping it."""
    image = image.convert("L" if channels == 1 else "RGB")
    return np.atleast_3d(np.array(image.resize((size, size), Image.Resampling[resample.upper()])))


def with_channels(pixels: Pixels, channels: int) -> Pixels:
    """Turn grey images (N, H, W, C) into colour ones, or the other way round."""
    if pixels.shape[-1] == channels:
        return pixels
    if channels == 3 or not len(pixels):
        return pixels[..., :1].repeat(channels, axis=-1)
    images = pixels.reshape(-1, *pixels.shape[-3:])
    grey = np.stack([to_pixels(Image.fromarray(image), len(image), 1) for image in images])
    return grey.reshape(*pixels.shape[:-1], 1)


def _in_8_bits(stored: Image.Image, content: bytes, depth: Depth) -> Image.Image:
    """Return an opened file in 8 bits where Pillow would lose its scale, or its sense of black."""
    tags = getattr(stored, "tag_v2", {})
    if tags:
        sizes = [page.size for page in islice(ImageSequence.Iterator(stored), 2)]
        depth.stacks += sizes.count(sizes[0]) > 1
        stored.seek(0)
    bits = max(tags.get(BITSPERSAMPLE, (8,))) if stored.format != "PNG" else content[24]
    if stored.mode.startswith(("I", "F")):
        values = np.asarray(ImageOps.exif_transpose(stored))
        if stored.mode == "I" and (bits == 16 or stored.format == "PPM"):
            values = values.astype(np.int16 if tags else np.uint16)
        is_packed = bits == 12 and not (depth.given or depth.deep)
        pixels = depth.scaled(values, (0, 4095)) if is_packed else depth.of_file(values)
        return Image.fromarray(
            255 - pixels if tags.get(PHOTOMETRIC_INTERPRETATION) == 0 else pixels
        )
    if bits != 16 or stored.mode not in ("RGB", "RGBA"):
        return stored
    import av

    try:
        with av.open(io.BytesIO(content), "r") as file:
            values = next(file.decode(video=0)).to_ndarray(format="rgba64le")
    except (av.FFmpegError, StopIteration) as error:
        raise ValueError(f"its 16-bit colours cannot be decoded: {error}") from error
    opacity = (values[..., 3:] // 256).astype(np.uint8)
    image = Image.fromarray(np.dstack([depth.of_colour(values[..., :3], bits), opacity]))
    image.getexif()[Base.Orientation] = stored.getexif().get(Base.Orientation, 1)
    return image
