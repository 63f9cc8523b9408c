"""Decoding images of any format, mode and size into one uint8 array."""

import math
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from fu_flower.data.source import Index, Samples, Source, Videos
from fu_flower.data.tree import Tree
from fu_flower.tasks.pixels import UNREADABLE, Pixels, is_video, open_image, to_pixels
from fu_flower.tasks.video import read_clip
from fu_flower.utils.errors import BadInput, describe
from fu_flower.utils.files import cache_folder
from fu_flower.utils.machine import fits_in_memory
from fu_flower.utils.progress import track

SMALLEST, LARGEST = 16, 64
"""Without `data.image-size`, images keep their own size within these bounds."""


def samples_in(tree: Tree, files: list[Path]) -> Samples:
    """Return the way to open each of `files`, which are all images or all videos."""
    if len(kinds := {is_video(file): file for file in files}) > 1:
        raise BadInput(f"{kinds[True]} is a video, and {kinds[False]} is not. Keep one kind.")
    if True in kinds:
        return Videos(lambda row: tree.read(files[row]))
    return lambda row: open_image(tree.read(files[row]))


def decode(
    source: Source, rows: Index, size: int | None, frames: int = 1
) -> tuple[Pixels, Index, list[str]]:
    """Return the pixels of `rows`, those rows that could be read, and why the others could not."""
    images = source.images
    if isinstance(images, Videos):
        side, read = size or LARGEST, images.read
        shape = frames, side, side
        return _decode_files(lambda n: read_clip(read(n), frames, side), source, rows, shape)
    if callable(images):
        side, opened = size or _usual_size(images, rows), images
        return _decode_files(lambda n: _own_pixels(opened(n), side), source, rows, (side, side))
    _, height, width, channels = images.shape
    size = size or _bounded(max(height, width))
    if height == width == size:
        return images[rows], rows, []
    arrays = (images[row, :, :, 0] if channels == 1 else images[row] for row in rows)
    return np.stack([to_pixels(Image.fromarray(a), size, channels) for a in arrays]), rows, []


def _own_pixels(image: Image.Image, size: int) -> Pixels:
    return to_pixels(image, size, len(image.getbands()))


def _decode_files(
    read: Callable[[int], Pixels], source: Source, rows: Index, shape: tuple[int, ...]
) -> tuple[Pixels, Index, list[str]]:
    pixels, channels = _room_for((len(rows), *shape, 3)), 1
    kept: list[int] = []
    skipped = []
    for row in track("Reading files", rows.tolist()):
        try:
            pixels[len(kept)] = sample = read(row)
        except UNREADABLE as error:
            skipped.append(f"{source.name_of(row)} ({describe(error)})")
        else:
            kept.append(row)
            channels = max(channels, sample.shape[-1])
    return pixels[: len(kept), ..., :channels], np.array(kept, dtype=np.int64), skipped


def _room_for(shape: tuple[int, ...]) -> Pixels:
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
