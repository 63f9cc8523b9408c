"""Finding a source's images or videos, and decoding them, of any size, into one uint8 array."""

import hashlib
import math
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import Image

from fu_flower.data.readers.tree import Tree
from fu_flower.data.reading import Reading
from fu_flower.data.source import Decoded, Index, Reusable, Samples, hash_array
from fu_flower.tasks.depth import Depth, Range
from fu_flower.tasks.dicom import DICOM_HEAD, DICOM_SUFFIXES, is_dicom, patient_of
from fu_flower.tasks.image import ImageTask
from fu_flower.tasks.pixels import (
    UNREADABLE,
    Pixels,
    is_video,
    open_image,
    to_pixels,
)
from fu_flower.tasks.video import VideoTask, read_clip
from fu_flower.utils.errors import BadInput, describe
from fu_flower.utils.files import cache_folder
from fu_flower.utils.machine import fits_in_memory
from fu_flower.utils.progress import track

SMALLEST, LARGEST = 16, 64
"""Without `data.image-size`, images keep their own size within these bounds."""

IMAGE_FOLDERS = ("images", "imgs", "image", "img", "jpegimages")
_MASK_FOLDER = re.compile(
    r"(.*[ _-])?(masks?|labels|seg(mentations?)?|annotations|gt|ground.?truth)"
)
_MASK_ENDING = re.compile(r"(?i)[ ._-](mask|seg(mentation)?|gt|label|superpixels)([ _-]?\d+)?$")


@dataclass(frozen=True)
class ImageArray(Samples):
    """Decodes images that are the rows of arrays (N, H, W, C), which may differ in their depth.

    Attributes:
        names: That of each array, for messages.
    """

    arrays: Sequence[NDArray[Any]]
    reading: Reading = field(default_factory=Reading)
    names: Sequence[object] = ()

    are_unique = True

    @property
    def are_independent(self) -> bool:
        return all(array.dtype == np.uint8 for array in self.arrays)

    def task_for(self, rows: Index, size: int | None, frames: int) -> ImageTask:
        _, height, width, channels = self.arrays[0].shape
        return ImageTask(channels, size or _bounded(max(height, width)))

    def contents(self, rows: Index) -> list[bytes]:
        numbers, places = (values.tolist() for values in self._places(rows))
        return [hash_array(self.arrays[n][row]) for n, row in zip(numbers, places, strict=True)]

    def decode(self, rows: Index, size: int | None, frames: int) -> Decoded:
        return self.decode_under(rows, rows, size, frames)

    def decode_under(self, deciding: Index, rows: Index, size: int | None, frames: int) -> Decoded:
        _, height, width, channels = self.arrays[0].shape
        task = self.task_for(rows, size, frames)
        pixels = self._in_8_bits(deciding, rows, reading := self.reading.anew())
        if height == width == task.size:
            return Decoded(task, pixels, rows, [], reading.account)
        arrays = pixels[..., 0] if channels == 1 else pixels
        way = reading.choices.resample
        resized = [to_pixels(Image.fromarray(a), task.size, channels, way) for a in arrays]
        return Decoded(task, np.stack(resized), rows, [], reading.account)

    def _places(self, rows: Index) -> tuple[Index, Index]:
        """Return the number of each row's array, and its row in that."""
        starts = np.cumsum([0, *map(len, self.arrays)])
        numbers = starts.searchsorted(rows, side="right") - 1
        return numbers, rows - starts[numbers]

    def _in_8_bits(self, deciding: Index, rows: Index, reading: Reading) -> Pixels:
        """Return `rows`. An array takes the first usual range that holds its rows in `deciding`."""
        (numbers, places), depth = self._places(rows), reading.choices.depth()
        if len(self.arrays) == 1 and self.arrays[0].dtype == np.uint8:
            return np.asarray(self.arrays[0][rows])
        pixels = np.empty((len(rows), *self.arrays[0].shape[1:]), dtype=np.uint8)
        deciding_numbers, deciding_places = self._places(deciding)
        for number in np.unique(numbers).tolist():
            array = self.arrays[number]
            images = array[places[numbers == number]]
            if array.dtype != np.uint8:
                values = array[deciding_places[deciding_numbers == number]]
                images = depth.of_array(np.nan_to_num(images), self._range(number, values, images))
            pixels[numbers == number] = images
        account_for_depth(depth, reading)
        return pixels

    def _range(self, number: int, deciding: NDArray[Any], images: NDArray[Any]) -> Range:
        """Return the range for an array. Where no row of it decides, its `images` do."""
        values = deciding if len(deciding) else images
        least, most = float(values.min()), float(values.max())
        try:
            return self.reading.choices.depth().range_of(least, most)
        except ValueError as error:
            if not len(deciding):
                return least, max(most, least + 1)
            raise BadInput(
                f"The images in {self.names[number]} cannot be scaled: {error}. Or give them "
                "before they are normalised."
            ) from None


@dataclass(frozen=True)
class _Files(Samples):
    """Samples whose bytes `read` returns by row. `name_of` names a row that cannot be read."""

    read: Callable[[int], bytes]
    reading: Reading
    name_of: Callable[[int], str]
    earlier: Mapping[bytes, Pixels] = field(default_factory=dict)
    _hashes: dict[int, bytes] = field(default_factory=dict, init=False)

    are_unique = are_independent = are_reusable = True

    def reusing(self, earlier: Reusable) -> Self:
        pairs = zip(earlier.contents.tolist(), earlier.inputs, strict=True)
        return replace(self, earlier=dict(pairs))

    def _known(self, row: int) -> Pixels | None:
        """Return what the same bytes were decoded to before, if they were."""
        return self.earlier.get(self.contents(np.array([row]))[0]) if self.earlier else None

    def contents(self, rows: Index) -> list[bytes]:
        for row in (row for row in rows.tolist() if row not in self._hashes):
            with suppress(*UNREADABLE):
                self._content(row)
        return [self._hashes.get(row, b"") for row in rows.tolist()]

    def _content(self, row: int) -> bytes:
        """Return a sample's bytes, and keep their hash so that they are read only once."""
        if content := self.read(row):
            self._hashes[row] = hashlib.sha256(content).digest()
        return content


class ImageFiles(_Files):
    """Decodes encoded images."""

    def task_for(self, rows: Index, size: int | None, frames: int) -> ImageTask:
        """Return the task. It opens images until one is in colour, unless all were grey before."""
        depth = self.reading.choices.depth()

        def open_row(row: int) -> Image.Image:
            return open_image(self.read(row), depth)

        def is_in_colour(row: int) -> bool:
            with suppress(*UNREADABLE):
                known = self._known(row)
                may_be = known is None or known.shape[-1] > 1
                return may_be and len(open_row(row).getbands()) > 1
            return False

        channels = 3 if any(map(is_in_colour, rows.tolist())) else 1
        return ImageTask(channels, size or _usual_size(open_row, rows))

    def decode(self, rows: Index, size: int | None, frames: int) -> Decoded:
        reading, depth = self.reading.anew(), self.reading.choices.depth()
        decoded = decode_images(
            lambda row: open_image(self._content(row), depth),
            self.name_of,
            rows,
            size,
            reading.choices.resample,
            self._known,
        )
        account_for_depth(depth, reading)
        return decoded._replace(account=reading.account)


class VideoFiles(_Files):
    """Decodes videos."""

    def task_for(self, rows: Index, size: int | None, frames: int) -> VideoTask:
        return VideoTask(3, size or LARGEST, frames)

    def decode(self, rows: Index, size: int | None, frames: int) -> Decoded:
        task = self.task_for(rows, size, frames)

        def read(row: int) -> Pixels:
            known = self._known(row)
            return read_clip(self._content(row), frames, task.size) if known is None else known

        return _decode_each(read, self.name_of, rows, task)


def decode_images(
    open_row: Callable[[int], Image.Image],
    name_of: Callable[[int], str],
    rows: Index,
    size: int | None,
    resample: str,
    known: Callable[[int], Pixels | None] = lambda row: None,
) -> Decoded:
    """Decode the images that `open_row` returns, unless their pixels are `known`.

    `name_of` names a row that cannot be read.
    """
    task = ImageTask(3, size or _usual_size(open_row, rows))

    def read(row: int) -> Pixels:
        if (pixels := known(row)) is not None:
            return pixels
        image = open_row(row)
        return to_pixels(image, task.size, len(image.getbands()), resample)

    return _decode_each(read, name_of, rows, task)


def file_samples(tree: Tree, files: list[Path], reading: Reading) -> Samples:
    """Return the samples in `files`, which must be all images or all videos."""
    if len(kinds := {is_video(file): file for file in files}) > 1:
        raise BadInput(f"{kinds[True]} is a video, and {kinds[False]} is not. Keep one kind.")
    names, read = [str(file) for file in files].__getitem__, tree.read
    kind = VideoFiles if True in kinds else ImageFiles
    return kind(lambda row: read(files[row]), reading, names)


@cache
def image_suffixes() -> frozenset[str]:
    """Return the extensions that Pillow reads, and HEIC's, which are then named as unreadable."""
    suffixes = {s for s, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    return frozenset(
        (suffixes | {".heic", ".heif"}) - {".h5", ".hdf", ".mpg", ".mpeg", ".ps", ".eps"}
    )


def is_image(file: Path, tree: Tree) -> bool:
    """Return whether a file is an image. DICOM often has no extension, or a number for one."""
    if (suffix := file.suffix.lower()) in image_suffixes() or suffix in DICOM_SUFFIXES:
        return True
    may_be = not suffix.strip(".0123456789") and file.name != "DICOMDIR" and tree.has(file)
    return may_be and is_dicom(tree.read(file, DICOM_HEAD))


def is_media(file: Path, tree: Tree) -> bool:
    """Return whether a path is that of an image or a video."""
    return is_video(file) or is_image(file, tree)


def patients_of(tree: Tree, files: Sequence[Path], reading: Reading) -> list[str] | None:
    """Return each file's DICOM `PatientID`, and enter that in the account, if there are several."""

    def patient(file: Path) -> str:
        may_be = file.suffix.lower() not in image_suffixes() and not is_video(file)
        return patient_of(tree.read(file)) if may_be and tree.has(file) else ""

    patients = list(map(patient, files)) if reading.choices.ids == "find" else []
    if len(set(patients) - {""}) < 2:
        return None
    reading.account.origins["group"] = "DICOM's `PatientID`"
    return patients


def find_masks(files: Sequence[Path]) -> set[Path]:
    """Return the segmentation masks: files such as `IMAGE_mask`, or in `masks` beside `images`."""
    stems = {(file.parent, file.stem) for file in files}
    parents = {file.parent for file in files}
    folders = parents.union(*(parent.parents for parent in parents))
    beside = {folder.parent for folder in folders if folder.name.lower() in IMAGE_FOLDERS}
    of_masks = {f for f in folders if f.parent in beside and _MASK_FOLDER.fullmatch(f.name.lower())}

    def is_mask(file: Path) -> bool:
        stem = _MASK_ENDING.sub("", file.stem)
        is_named = stem != file.stem and (file.parent, stem) in stems
        return is_named or (bool(of_masks) and not of_masks.isdisjoint(file.parents))

    return set(filter(is_mask, files))


def account_for_depth(depth: Depth, reading: Reading) -> None:
    """State the ranges by which images were scaled, and ask about any that may not suit them."""
    if depth.stacks:
        reading.account.ask(
            "stacks",
            f"{depth.stacks:,} TIFF files have several pages, and a sample is one image.",
            {"accept=stacks": "only the first page counts"},
        )
    if not depth.met:
        return
    ranges = " and ".join(f"from {low:g} to {high:g}" for low, high in sorted(depth.met))
    reading.account.note(f"Pixels of other than 8 bits are scaled {ranges}.")
    flat = [met for (low, high), met in depth.met.items() if 8 * np.ptp(met) < high - low]
    if depth.given or not (flat or depth.has_guessed):
        return
    values = np.array(list(depth.met) if depth.has_guessed else flat)
    low, high = values.min(), values.max()
    low, high = (low, high) if depth.has_guessed else _round_range(low, high)
    answers = {f"pixel-range={low:g},{high:g}": "these are black and white, or give others"}
    if depth.has_guessed:
        reading.account.ask("scale", "The images' format gives no scale for their values.", answers)
    else:
        text = f"Scaled {ranges}, as their format has it, the images have almost no contrast."
        reading.account.ask("contrast", text, answers | {"accept=contrast": "that is right"})


def _round_range(least: float, most: float) -> Range:
    """Return a range of a whole number of bits that holds these values."""
    low = -(2 ** math.ceil(math.log2(max(-least, 1)))) if least < 0 else 0
    return low, max(1, low + 2 ** math.ceil(math.log2(max(most - low, 1) + 1)) - 1)


def _decode_each(
    read: Callable[[int], Pixels], name_of: Callable[[int], str], rows: Index, task: ImageTask
) -> Decoded:
    """Decode `rows` for a `task` in colour. If every sample is grey, the result is grey too."""
    pixels, channels = allocate((len(rows), *task.blank_samples(0).shape[1:]), np.uint8), 1
    kept: list[int] = []
    skipped = []
    for row in track("Reading files", rows.tolist()):
        try:
            pixels[len(kept)] = sample = read(row)
        except UNREADABLE as error:
            skipped.append(f"{name_of(row)} ({describe(error)})")
        else:
            kept.append(row)
            channels = max(channels, sample.shape[-1])
    inputs, decoded_rows = pixels[: len(kept), ..., :channels], np.array(kept, dtype=np.int64)
    return Decoded(replace(task, channels=channels), inputs, decoded_rows, skipped)


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an empty array, which lies in a file without a name if memory is short."""
    if fits_in_memory(size := math.prod(shape) * np.dtype(dtype).itemsize):
        return np.empty(shape, dtype=dtype)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        os.posix_fallocate(file.fileno(), 0, size)
        return np.memmap(file, dtype, "r+", shape=shape)


def _usual_size(read: Callable[[int], Image.Image], rows: Index) -> int:
    sides = []
    for row in rows[:: max(1, len(rows) // 32)].tolist():
        with suppress(*UNREADABLE):
            sides.append(max(read(row).size))
    return _bounded(int(np.median(sides))) if sides else LARGEST


def _bounded(side: int) -> int:
    return min(max(side, SMALLEST), LARGEST)
