"""Decoding and converting pixels, which the image task and the video task share."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

if TYPE_CHECKING:
    from torch import Tensor

Pixels = NDArray[np.uint8]
Range = tuple[float, float]

_DEEP: list[Range] = [(0, 4095), (0, 65535), (-1024, 3071), (-32768, 32767)]
"""12 bits, 16 bits, Hounsfield units, and signed 16 bits."""
_SHALLOW: list[Range] = [(0, 1), (-1, 1), (0, 255)]

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
DICOM_HEAD = 132
"""The number of bytes by which `is_dicom` knows a file."""
VIDEO_SUFFIXES = (".avi", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".ogv")
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
"""The errors that decoding a damaged file can raise."""
MOST_PIXELS = 100_000_000
_LUMA = (0.299, 0.587, 0.114)
"""The weights of red, green and blue in grey, as Pillow has them."""
_GREY_MODES = ("1", "L", "LA", "F", "I", "I;16", "I;16B", "I;16L", "I;16N")


@dataclass(frozen=True)
class Depth:
    """Converts values to 8 bits, and notes the ranges that it has used.

    Each range is fixed, so that an image owes nothing to any other sample.

    Attributes:
        given: The value of `data.pixel-range`, if it is set.
        deep: That of `data.deep-range`.
        peaks: The largest value that was met under each range.
    """

    given: tuple[float, ...] = ()
    deep: tuple[float, ...] = ()
    peaks: dict[Range, float] = field(default_factory=dict)

    def range_of(self, least: float, most: float, is_deep: bool = False) -> Range:
        """Return the given range, or else the first usual one that holds the values.

        Raises:
            ValueError: None does.
        """
        if self.given:
            return self.given[0], self.given[1]
        deep = [(self.deep[0], self.deep[1])] if self.deep else _DEEP
        for low, high in deep if is_deep else _SHALLOW + deep:
            # Small negative floats are normalised values, and no range of whole numbers suits them.
            if low <= least and most <= high and (is_deep or low >= -1 or most - least > 255):
                return low, high
        raise ValueError(
            f"its values run from {least:.4g} to {most:.4g}, so give those of black and white in "
            "data.pixel-range"
        )

    def to_8_bits(self, values: NDArray[Any], ends: Range) -> NDArray[np.uint8]:
        """Return `values` from black at `ends[0]` to white at `ends[1]`."""
        self.peaks[ends] = max(float(values.max()), self.peaks.get(ends, ends[0]))
        scaled = (values.astype(np.float32) - ends[0]) * (255 / (ends[1] - ends[0]))
        return scaled.round().clip(0, 255).astype(np.uint8)

    def of_file(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        """Return the 8-bit form of one file's values."""
        least, most, is_deep = float(values.min()), float(values.max()), values.dtype.kind != "f"
        return self.to_8_bits(values, self.range_of(least, most, is_deep))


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
        return _open_dicom(content, depth)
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
    if channels == 3 or not len(pixels):
        return pixels[..., :1].repeat(channels, axis=-1)
    images = pixels.reshape(-1, *pixels.shape[-3:])
    grey = np.stack([to_pixels(Image.fromarray(image), len(image), 1) for image in images])
    return grey.reshape(*pixels.shape[:-1], 1)


def is_dicom(content: bytes) -> bool:
    """Return whether a file's content begins as DICOM's does."""
    return content[128:DICOM_HEAD] == b"DICM"


def _open_dicom(content: bytes, depth: Depth) -> Image.Image:
    """Return a DICOM file's one image in 8 bits, as a viewer would show it.

    Raises:
        ValueError: It is damaged, has no image or several, or needs a decoder that is not there.
    """
    import pydicom

    try:
        with warnings.catch_warnings(action="ignore"):
            file = pydicom.dcmread(io.BytesIO(content))
            if (frames := int(file.get("NumberOfFrames") or 1)) > 1:
                raise ValueError(f"it holds {frames} frames; save the one that counts on its own")
            return Image.fromarray(_dicom_pixels(file, depth))
    except Exception as error:
        raise ValueError(f"DICOM: {' '.join(str(error).split())}") from error


def _dicom_pixels(file: Any, depth: Depth) -> NDArray[np.uint8]:
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    stored, kind = file.pixel_array, file.PhotometricInterpretation
    values = apply_color_lut(stored, file) if kind == "PALETTE COLOR" else stored
    if values.ndim == 3:
        return (values >> 8 * (values.itemsize - 1)).astype(np.uint8)
    values = apply_modality_lut(stored, file)
    if depth.given:
        pixels = depth.of_file(values)
    elif file.get("WindowCenter") is not None and file.get("WindowWidth"):
        centre, width = (
            float(np.ravel(value)[0]) for value in (file.WindowCenter, file.WindowWidth)
        )
        pixels = Depth().to_8_bits(values, (centre - width / 2, centre + width / 2))
    elif file.get("Modality") == "CT":
        pixels = depth.to_8_bits(values, (-1024, 3071))
    elif file.BitsStored < 16 and not file.PixelRepresentation:
        pixels = Depth().to_8_bits(stored, (0, 2**file.BitsStored - 1))
    else:
        pixels = depth.of_file(stored)
    return 255 - pixels if kind == "MONOCHROME1" else pixels
