"""Finding a source's images or videos, and decoding them, of any size, into one uint8 array."""

import math
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from fu_flower.data.readers.tree import Tree
from fu_flower.data.reading import Reading
from fu_flower.data.source import Decoded, Index, Samples
from fu_flower.tasks.image import ImageTask
from fu_flower.tasks.pixels import (
    DICOM_HEAD,
    DICOM_SUFFIXES,
    UNREADABLE,
    Depth,
    Pixels,
    is_dicom,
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
    """Decodes images that are the rows of one uint8 array (N, H, W, C)."""

    pixels: Pixels

    def decode(self, rows: Index, size: int | None, frames: int) -> Decoded:
        _, height, width, channels = self.pixels.shape
        task = ImageTask(channels, size or _bounded(max(height, width)))
        if height == width == task.size:
            return Decoded(task, self.pixels[rows], rows, [])
        arrays = (self.pixels[row, :, :, 0] if channels == 1 else self.pixels[row] for row in rows)
        resized = [to_pixels(Image.fromarray(array), task.size, channels) for array in arrays]
        return Decoded(task, np.stack(resized), rows, [])


@dataclass(frozen=True)
class ImageFiles(Samples):
    """Decodes images that `open` returns by row. `name_of` names a row that cannot be read."""

    open: Callable[[int, Depth], Image.Image]
    reading: Reading
    name_of: Callable[[int], str] = "image {}".format

    def decode(self, rows: Index, size: int | None, frames: int) -> Decoded:
        depth = self.reading.choices.depth()
        task = ImageTask(3, size or _usual_size(lambda row: self.open(row, depth), rows))

        def read(row: int) -> Pixels:
            image = self.open(row, depth)
            return to_pixels(image, task.size, len(image.getbands()))

        decoded = _decode_each(read, self.name_of, rows, task)
        account_for_depth(depth, self.reading)
        return decoded


@dataclass(frozen=True)
class VideoFiles(Samples):
    """Decodes videos whose bytes `read` returns by row. `name_of` names a row that fails."""

    read: Callable[[int], bytes]
    name_of: Callable[[int], str]

    def decode(self, rows: Index, size: int | None, frames: int) -> Decoded:
        task = VideoTask(3, size or LARGEST, frames)
        return _decode_each(
            lambda row: read_clip(self.read(row), frames, task.size), self.name_of, rows, task
        )


def file_samples(tree: Tree, files: list[Path], reading: Reading) -> Samples:
    """Return the samples in `files`, which must be all images or all videos."""
    if len(kinds := {is_video(file): file for file in files}) > 1:
        raise BadInput(f"{kinds[True]} is a video, and {kinds[False]} is not. Keep one kind.")
    names, read = [str(file) for file in files].__getitem__, tree.read
    if True in kinds:
        return VideoFiles(lambda row: read(files[row]), names)
    return ImageFiles(lambda row, depth: open_image(read(files[row]), depth), reading, names)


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
    """State the ranges by which images were scaled, and warn if they may not suit them."""
    if not depth.peaks:
        return
    ranges = " and ".join(f"from {low:g} to {high:g}" for low, high in sorted(depth.peaks))
    reading.account.note(f"Pixels of other than 8 bits are scaled {ranges}.")
    if depth.given:
        return
    is_dark = all(8 * (peak - low) < high - low for (low, high), peak in depth.peaks.items())
    if is_dark:
        reading.account.warn(
            f"Scaled {ranges}, the images are nearly black. Give the values of black and white in "
            "data.pixel-range."
        )
    elif len(depth.peaks) > 1:
        reading.account.warn(
            f"Each image is scaled by the first range that holds it, here {ranges}. Give one range "
            "for all in data.pixel-range."
        )


def _decode_each(
    read: Callable[[int], Pixels], name_of: Callable[[int], str], rows: Index, task: ImageTask
) -> Decoded:
    """Decode `rows` for a `task` in colour. If every sample is grey, the result is grey too."""
    pixels, channels = _allocate((len(rows), *task.blank_samples(0).shape[1:])), 1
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


def _allocate(shape: tuple[int, ...]) -> Pixels:
    """Return an empty array, which lies in a file without a name if memory is short."""
    if fits_in_memory(math.prod(shape)):
        return np.empty(shape, dtype=np.uint8)
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        os.posix_fallocate(file.fileno(), 0, math.prod(shape))
        return np.memmap(file, np.uint8, "r+", shape=shape)


def _usual_size(read: Callable[[int], Image.Image], rows: Index) -> int:
    sides = []
    for row in rows[:: max(1, len(rows) // 32)].tolist():
        with suppress(*UNREADABLE):
            sides.append(max(read(row).size))
    return _bounded(int(np.median(sides))) if sides else LARGEST


def _bounded(side: int) -> int:
    return min(max(side, SMALLEST), LARGEST)
