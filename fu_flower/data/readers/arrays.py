"""The readers for images in arrays: NumPy's files, MNIST's idx files and SVHN's .mat files."""

import gzip
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.readers.cells import SPLITS, ids_in, parse_columns
from fu_flower.data.readers.columns import account_for_others, find_roles, require_roles
from fu_flower.data.readers.images import ImageArray
from fu_flower.data.reading import Reading
from fu_flower.data.source import Column, Source, as_id, path_id, row_ids, unique_ids
from fu_flower.tasks.pixels import Pixels
from fu_flower.utils.errors import BadInput

Array = NDArray[Any]

_PART = re.compile(r"[_-]?(train(?:ing)?|val(?:id(?:ation)?)?|test)[_-]?", re.IGNORECASE)
_CHANNELS = (1, 3, 4)

IDX_IMAGES = re.compile(r"images[-.]idx3-ubyte(\.gz)?$", re.IGNORECASE)
IDX_LABELS = re.compile(r"labels[-.]idx1-ubyte(\.gz)?$", re.IGNORECASE)
_SVHN = re.compile(r"svhn[^/]*(/[^/]*)?$|(train|test|extra)_32x32\.mat$", re.IGNORECASE)


def read_numpy(root: Path, files: list[Path], reading: Reading) -> Source:
    """Pool arrays such as `x` and `y`, or `train_images`, from .npz files or one .npy file each."""
    parts: dict[tuple[Path, str], dict[str, Array]] = {}
    id_prefixes: dict[tuple[Path, str, str], str] = {}
    for file in files:
        for name, array in _arrays(file).items():
            part = "".join(_PART.findall(name)).lower()
            owner = file.parent if file.suffix.lower() == ".npy" else file
            parts.setdefault((owner, part), {})[key := _PART.sub("", name)] = array
            id_prefixes[owner, part, key] = path_id(root, file) + f"/{name}" * (owner == file)
    tables, given_ids, fallback_ids, splits = [], [], [], []
    for (where, part), arrays in parts.items():
        names = require_roles(list(arrays), reading, where)
        account_for_others(list(arrays), names.values(), reading)
        by_role = {role: arrays[name] for role, name in names.items() if role not in ("id", "text")}
        if len({array.shape[:1] for array in by_role.values()}) > 1:
            raise BadInput(f"The arrays in {where} differ in length. Give each a row an image.")
        tables.append(by_role | {"image": channels_last(by_role["image"], where)})
        count = len(by_role["image"])
        given_ids += _given_ids(arrays.get(names.get("id", "")), count)
        fallback_ids += row_ids(id_prefixes[where, part, names["image"]], count)
        splits += [part or "".join(_PART.findall(where.stem)).lower()] * count
    if len({(by_role["image"].shape[1:], *sorted(by_role)) for by_role in tables}) > 1:
        raise BadInput(f"The arrays beside {files[0]} differ in shape or names. Make them alike.")
    images = [by_role.pop("image") for by_role in tables]
    _check_shapes(tables, [where for where, _ in parts])
    samples = ImageArray(images, reading, [where for where, _ in parts])
    pooled = {role: np.concatenate([by_role[role] for by_role in tables]) for role in tables[0]}
    cells = {role: as_names(rows, files[0]) for role, rows in pooled.items()}
    if "split" not in cells and len(set(splits)) > 1 and set(splits) <= SPLITS.keys():
        cells["split"], reading.account.origins["split"] = [*splits], "the arrays' names"
    columns = parse_columns(cells, reading, files[0], fallback_ids.__getitem__)
    ids = unique_ids(given_ids, fallback_ids)
    return Source.of(columns, samples, ids, reading, ids_in(given_ids, reading.choices))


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
    pixels = np.concatenate(images)[..., None]
    return Source(Column.of(np.concatenate(labels)), ImageArray([pixels]), ids)


def read_mat(root: Path, files: list[Path], reading: Reading) -> Source:
    """Pool files that hold `X` (H, W, C, N) and `y`. SVHN writes the digit 0 as 10."""
    images, labels = zip(*(_mat(file, True) for file in files), strict=True)
    pairs = zip(files, images, strict=True)
    ids = [name for file, own in pairs for name in row_ids(path_id(root, file), len(own))]
    pooled = np.concatenate(labels)
    is_svhn = all(_SVHN.search(str(file)) for file in files)
    if is_svhn and pooled.min() >= 1 and pooled.max() == 10:
        pooled %= 10
        reading.account.note("The label 10 is the digit 0, as SVHN writes it.")
    reading.account.origins["label"] = "the array `y`"
    return Source.of(
        {"label": Column.of(pooled)}, ImageArray([np.concatenate(images)]), ids, reading
    )


def unlabelled_images(file: Path, reading: Reading) -> Iterator[tuple[list[str], ImageArray]]:
    """Yield the ids and the images of each array of images in a file."""
    if IDX_IMAGES.search(file.name):
        arrays = {"x": _idx_array(file)}
    else:
        arrays = {"x": _mat(file, False)[0]} if file.suffix.lower() == ".mat" else _arrays(file)
    names = [n for n in arrays if "image" in find_roles([_PART.sub("", n)], reading.choices)]
    if not (names := names or list(arrays) * (len(arrays) == 1)):
        raise BadInput(f"{file} has no array `x`. Name its images with data.columns=image:NAME.")
    for name in names:
        images = channels_last(arrays[name], file)
        prefix = file.name + f"/{name}" * (file.suffix.lower() == ".npz")
        yield row_ids(prefix, len(images)), ImageArray([images], reading, [file])


def _mat(file: Path, has_labels: bool) -> tuple[Array, Array]:
    """Return the images in a .mat file, and its labels or else zeros."""
    from scipy.io import loadmat

    try:
        content = loadmat(file)
        images = content["X"].transpose(3, 0, 1, 2).astype(np.uint8, casting="safe")
        labels = content["y"].reshape(len(images)) if has_labels else np.zeros(len(images))
        return images, labels.astype(np.int64)
    except Exception as error:
        raise BadInput(
            f"{file} does not hold uint8 images `X` (H, W, C, N) and labels `y` ({error!r}). "
            "For SVHN, use the cropped digits: train_32x32.mat and test_32x32.mat."
        ) from error


def channels_last(images: Array, where: object) -> Array:
    """Return images as (N, H, W, 1 or 3), from either order of axes."""
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim == 4 and images.shape[3] not in _CHANNELS:
        images = images.transpose(0, 2, 3, 1)
    if images.ndim != 4 or images.shape[3] not in _CHANNELS or images.dtype.kind not in "buif":
        raise BadInput(
            f"The images in {where} are not numbers of shape (N, H, W), (N, H, W, C) or "
            "(N, C, H, W), with 1, 3 or 4 channels. Reshape them, or save a table as CSV or "
            "Parquet."
        )
    return images[..., :3]


def as_names(values: Array, where: object) -> list[object]:
    """Return one value a sample. Rows of scores, such as one-hot labels, give their largest.

    Raises:
        BadInput: The rows are multi-hot.
    """
    values = values.reshape(len(values), -1)
    is_hot = values.shape[1] > 1 and np.isin(values, (0, 1)).all()
    if is_hot and (values.sum(axis=1) != 1).any():
        raise BadInput(
            f"The labels in {where} are multi-hot: some rows have no 1, or several. A sample has "
            "one class, so multi-label data cannot be read. Keep one of their columns."
        )
    values = values[:, 0] if values.shape[1] == 1 else values.argmax(axis=1)
    if values.dtype.kind == "f":
        return [int(value) if value.is_integer() else value for value in values.tolist()]
    return [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values.tolist()]


def _check_shapes(tables: list[dict[str, Array]], places: list[Path]) -> None:
    """Refuse arrays of one role that cannot be joined, as one has more values for a sample."""
    for by_role, where in zip(tables, places, strict=True):
        for role, array in by_role.items():
            if array.shape[1:] != (first := tables[0][role]).shape[1:]:
                raise BadInput(
                    f"The {role}s have the shape {first.shape} in {places[0]}, and {array.shape} "
                    f"in {where}. Save them in one form, such as one {role} for each image."
                )


def _given_ids(ids: Array | None, count: int) -> list[str]:
    """Return the values of the `id` array, or empty ids unless it has one for each sample."""
    if ids is None or ids.shape not in ((count,), (count, 1)):
        return [""] * count
    return [as_id(value) for value in ids.reshape(count).tolist()]


def _arrays(file: Path) -> dict[str, Array]:
    try:
        content = np.load(file, mmap_mode="r", allow_pickle=False)
        return {file.stem: content} if isinstance(content, np.ndarray) else dict(content)
    except MemoryError as error:
        raise BadInput(
            f"{file} does not fit in memory ({error}). Save each array as a .npy file."
        ) from error
    except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise BadInput(
            f"Cannot read {file} ({error}). Save plain arrays of numbers or text with np.savez."
        ) from error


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
