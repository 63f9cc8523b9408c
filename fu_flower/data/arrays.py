"""Readers for images that are stored as arrays: MNIST's idx files and SVHN's .mat files."""

import gzip
import re
from pathlib import Path

import numpy as np

from fu_flower.data.ids import path_id, row_ids
from fu_flower.data.images import ImageArray
from fu_flower.data.reading import Reading
from fu_flower.data.source import Column, Source
from fu_flower.tasks.pixels import Pixels
from fu_flower.utils.errors import BadInput

IDX_IMAGES = re.compile(r"images[-.]idx3-ubyte(\.gz)?$", re.IGNORECASE)
IDX_LABELS = re.compile(r"labels[-.]idx1-ubyte(\.gz)?$", re.IGNORECASE)
_SVHN = re.compile(r"svhn[^/]*(/[^/]*)?$|(train|test|extra)_32x32\.mat$", re.IGNORECASE)


def read_idx(root: Path, files: list[Path]) -> Source:
    """Pool pairs of image and label files. A file that lies beside its .gz counts once."""
    label_files = _by_part(files, IDX_LABELS)
    images, labels, ids = [], [], []
    for part, file in _by_part(files, IDX_IMAGES).items():
        if part not in label_files:
            raise BadInput(f"{file} has no labels. Put its labels-idx1-ubyte file beside it.")
        images.append(_idx_array(file))
        labels.append(_idx_array(label_files[part]))
        ids += row_ids(path_id(root, file).removesuffix(".gz"), len(images[-1]))
        if len(images[-1]) != len(labels[-1]):
            raise BadInput(f"{file} and {label_files[part]} differ in length. Fetch both again.")
    return Source(
        Column.of(np.concatenate(labels)), ImageArray(np.concatenate(images)[..., None]), ids
    )


def _by_part(files: list[Path], pattern: re.Pattern[str]) -> dict[str, Path]:
    return {pattern.sub("", str(file)).lower(): file for file in files if pattern.search(file.name)}


def _idx_array(file: Path) -> Pixels:
    try:
        raw = file.read_bytes()
        if raw.startswith(b"\x1f\x8b"):
            raw = gzip.decompress(raw)
        shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
        return np.frombuffer(raw, np.uint8, offset=4 + 4 * raw[3]).reshape(shape)
    except Exception as error:
        raise BadInput(f"{file} is not a whole idx file ({error}). Fetch it again.") from error


def read_mat(root: Path, files: list[Path], reading: Reading) -> Source:
    """Pool files that hold `X` (H, W, C, N) and `y`. SVHN writes the digit 0 as 10."""
    from scipy.io import loadmat

    images, labels, ids = [], [], []
    for file in files:
        try:
            content = loadmat(file)
            images.append(content["X"].transpose(3, 0, 1, 2).astype(np.uint8, casting="safe"))
            labels.append(content["y"].reshape(len(images[-1])).astype(np.int64))
        except Exception as error:
            raise BadInput(
                f"{file} does not hold uint8 images `X` (H, W, C, N) and labels `y` ({error!r}). "
                "For SVHN, use the cropped digits: train_32x32.mat and test_32x32.mat."
            ) from error
        ids += row_ids(path_id(root, file), len(images[-1]))
    pooled = np.concatenate(labels)
    is_svhn = all(_SVHN.search(str(file)) for file in files)
    if is_svhn and pooled.min() >= 1 and pooled.max() == 10:
        pooled %= 10
        reading.account.note("The label 10 is the digit 0, as SVHN writes it.")
    reading.account.origins["label"] = "the array `y`"
    return Source.of({"label": Column.of(pooled)}, ImageArray(np.concatenate(images)), ids, reading)
