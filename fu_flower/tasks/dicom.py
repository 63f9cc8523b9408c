"""DICOM files: their pixels as a viewer would show them, and their patient."""

from __future__ import annotations

import io
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fu_flower.tasks.depth import HOUNSFIELD, Depth, Range, check_pixels, to_8_bits

if TYPE_CHECKING:
    from pydicom import Dataset

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
DICOM_HEAD = 132
"""The number of bytes by which `is_dicom` knows a file."""


def is_dicom(content: bytes) -> bool:
    """Return whether a file's content begins as DICOM's does."""
    return content[128:DICOM_HEAD] == b"DICM"


def patient_of(content: bytes) -> str:
    """Return a file's `PatientID`, or "" if it has none or is damaged."""
    import pydicom

    try:
        with warnings.catch_warnings(action="ignore"):
            file = pydicom.dcmread(io.BytesIO(content), stop_before_pixels=True)
            return str(file.get("PatientID") or "")
    except Exception:
        return ""


def dicom_pixels(content: bytes, depth: Depth) -> NDArray[np.uint8]:
    """Return a file's one image in 8 bits.

    Raises:
        ValueError: It is damaged, or has no image, several, or one that is too large.
    """
    import pydicom

    try:
        with warnings.catch_warnings(action="ignore"):
            file = pydicom.dcmread(io.BytesIO(content))
            if (frames := int(file.get("NumberOfFrames") or 1)) > 1:
                raise ValueError(f"it holds {frames} frames; save the one that counts on its own")
            check_pixels(file.get("Rows", 0) * file.get("Columns", 0))
            return _shown(_with_frames_transforms(file), depth)
    except Exception as error:
        raise ValueError(f"DICOM: {' '.join(str(error).split())}") from error


def _with_frames_transforms(file: Dataset) -> Dataset:
    """Return the file with an enhanced image's rescale and window where a classic one has them."""
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in (file.get(groups) or [])[:1]:
            for macro in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for item in (group.get(macro) or [])[:1]:
                    file.update(item)
    return file


def _shown(file: Dataset, depth: Depth) -> NDArray[np.uint8]:
    from pydicom.pixels.processing import apply_color_lut, apply_modality_lut

    stored, kind = file.pixel_array, file.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        colours = apply_color_lut(stored, file)[..., :3]
        return to_8_bits(colours, (0, np.iinfo(colours.dtype).max))
    bits = file.get("BitsStored", 0)
    if stored.ndim == 3:
        return stored.astype(np.uint8) if bits == 8 else depth.of_colour(stored, bits)
    values = apply_modality_lut(stored, file)
    if depth.given:
        pixels = depth.of_file(values)
    elif file.get("VOILUTSequence") or (
        file.get("WindowCenter") is not None and file.get("WindowWidth")
    ):
        pixels = to_8_bits(*_through_voi(values, file))
    elif file.get("Modality") == "CT":
        pixels = depth.scaled(values, HOUNSFIELD)
    elif 0 < bits < 16 and not file.PixelRepresentation:
        pixels = depth.scaled(stored, (0, 2**bits - 1)) if bits != 8 else stored.astype(np.uint8)
    else:
        pixels = depth.of_file(stored)
    return 255 - pixels if kind == "MONOCHROME1" else pixels


def _through_voi(values: NDArray[Any], file: Dataset) -> tuple[NDArray[Any], Range]:
    """Return the values after the file's table or window, and what is black and white then."""
    from pydicom.pixels.processing import apply_voi_lut

    if tables := file.get("VOILUTSequence"):
        shown = apply_voi_lut(values.round().astype(np.int64), file)
        return shown, (0, 2 ** tables[0].LUTDescriptor[2] - 1)
    black, white = apply_voi_lut(np.array([-1e30, 1e30]), file)
    return apply_voi_lut(values, file), (min(black, white), max(black, white))
