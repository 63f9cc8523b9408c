"""Decoding a DICOM file as a viewer would show it."""

import io
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fu_flower.tasks.depth import Depth

SUFFIXES = (".dcm", ".dicom", ".ima")
HEAD = 132
"""The number of bytes by which `is_dicom` knows a file."""


def is_dicom(content: bytes) -> bool:
    """Return whether a file's content begins as DICOM's does."""
    return content[128:HEAD] == b"DICM"


def open_dicom(content: bytes, depth: Depth) -> Image.Image:
    """Return the file's one image in 8 bits.

    Raises:
        ValueError: It is damaged, has no image or several, or needs a decoder that is not there.
    """
    import pydicom

    try:
        with warnings.catch_warnings(action="ignore"):
            file = pydicom.dcmread(io.BytesIO(content))
            if (frames := int(file.get("NumberOfFrames") or 1)) > 1:
                raise ValueError(f"it holds {frames} frames; save the one that counts on its own")
            return Image.fromarray(_pixels(file, depth))
    except Exception as error:
        raise ValueError(f"DICOM: {' '.join(str(error).split())}") from error


def _pixels(file: Any, depth: Depth) -> NDArray[np.uint8]:
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    stored, kind = file.pixel_array, file.PhotometricInterpretation
    values = apply_color_lut(stored, file) if kind == "PALETTE COLOR" else stored
    if values.ndim == 3:
        return (values >> 8 * (values.itemsize - 1)).astype(np.uint8)
    values = apply_modality_lut(stored, file)
    if depth.given:
        pixels = depth.of_file(values)
    elif file.get("WindowCenter") is not None and file.get("WindowWidth"):
        centre, width = (float(np.ravel(own)[0]) for own in (file.WindowCenter, file.WindowWidth))
        pixels = Depth().to_8_bits(values, (centre - width / 2, centre + width / 2))
    elif file.get("Modality") == "CT":
        pixels = depth.to_8_bits(values, (-1024, 3071))
    elif file.BitsStored < 16 and not file.PixelRepresentation:
        pixels = Depth().to_8_bits(stored, (0, 2**file.BitsStored - 1))
    else:
        pixels = depth.of_file(stored)
    return 255 - pixels if kind == "MONOCHROME1" else pixels
