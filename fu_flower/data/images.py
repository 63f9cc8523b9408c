"""Decoding a source's images or videos, of any format and size, into one uint8 array."""

import math
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from fu_flower.data.source import Decoded, Index, Samples
from fu_flower.data.tree import Tree
from fu_flower.tasks.image import ImageTask
from fu_flower.tasks.pixels import UNREADABLE, Pixels, is_video, open_image, to_pixels
from fu_flower.tasks.video import VideoTask, read_clip
from fu_flower.utils.errors import BadInput, describe
from fu_flower.utils.files import cache_folder
from fu_flower.utils.machine import fits_in_memory
from fu_flower.utils.progress import track

SMALLEST, LARGEST = 16, 64
"""Without `data.image-size`, images keep their own size within these bounds."""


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

    open: Callable[[int], Image.Image]
    name_of: Callable[[int], str] = "image {}".format

    def decode(self, rows: Index, size: int | None, frames: int) -> Decoded:
        task = ImageTask(3, size or _usual_size(self.open, rows))

        def read(row: int) -> Pixels:
            image = self.open(row)
            return to_pixels(image, task.size, len(image.getbands()))

        return _decode_each(read, self.name_of, rows, task)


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


def samples_in(tree: Tree, files: list[Path]) -> Samples:
    """Return the samples in `files`, which must be all images or all videos."""
    if len(kinds := {is_video(file): file for file in files}) > 1:
        raise BadInput(f"{kinds[True]} is a video, and {kinds[False]} is not. Keep one kind.")
    if True in kinds:
        return VideoFiles(lambda row: tree.read(files[row]), lambda row: str(files[row]))
    return ImageFiles(lambda row: open_image(tree.read(files[row])), lambda row: str(files[row]))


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
        try:
            sides.append(max(read(row).size))
        except UNREADABLE:
            continue
    return _bounded(int(np.median(sides))) if sides else LARGEST


def _bounded(side: int) -> int:
    return min(max(side, SMALLEST), LARGEST)
