"""The reader for a PyTorch data set that `module:factory` returns."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fu_flower.data.readers.arrays import as_names, channels_last
from fu_flower.data.readers.cells import ids_in, parse_columns
from fu_flower.data.readers.columns import account_for_others, require_roles
from fu_flower.data.readers.images import account_for_depth, decode_images
from fu_flower.data.reading import Reading
from fu_flower.data.source import (
    Decoded,
    Index,
    Samples,
    Source,
    as_id,
    hash_array,
    row_ids,
    unique_ids,
)
from fu_flower.tasks.depth import Depth, Range, to_8_bits
from fu_flower.tasks.pixels import open_image, upright_8_bit
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, FuError, describe

_SPLITS = {1: [], 2: ["train", "test"], 3: ["train", "validation", "test"]}
_USUAL_STDS = (0.5, 0.125)
"""Around a mean of 0.5 these span -1 to 1 and -4 to 4, which holds any usual Normalize."""


def read_factory(reference: str, reading: Reading) -> tuple[str, Source]:
    """Return a hash of all samples, and the samples.

    The hash stands in for the files' dates, which show a change in other sources.
    `module:factory(text)` gives the factory that text as its one argument.
    """
    name, bracket, rest = reference.partition("(")
    factory, digest, depth = importing.load(name), hashlib.sha256(), reading.choices.depth()
    values: dict[str, list[Any]] = defaultdict(list)
    contents, extremes, are_floats = [], [], []
    try:
        made = factory(*[rest.removesuffix(")")] * bool(bracket)) if callable(factory) else factory
        items = _Items(made, reading, reference)
        for row in range(len(items.places)):
            sample = items.sample(row)
            image = _open(stored := sample.pop("image"), depth)
            if row < 8 and image.tobytes() != _open(items.sample(row)["image"], depth).tobytes():
                raise BadInput(
                    f"{reference} gives other pixels each time. Remove its random transforms."
                )
            digest.update(image.tobytes())
            contents.append(_hash(stored))
            pixels = np.asarray(image)
            is_deep = pixels.dtype != np.uint8
            extremes.append((pixels.min(), pixels.max()) if is_deep else (math.inf, -math.inf))
            are_floats.append(pixels.dtype.kind == "f")
            for role, value in sample.items():
                values[role].append(np.asarray(value))
        given_ids = [as_id(value) for value in values.pop("id", [""] * len(items.places))]
        cells = {role: as_names(np.array(rows), reference) for role, rows in values.items()}
    except FuError:
        raise
    except Exception as error:
        raise BadInput(
            f"Cannot read {reference} ({describe(error)}). It must "
            "return a data set with a length, whose items are (image, label) or dicts."
        ) from error
    if not cells:
        raise BadInput(f"{reference} returns no samples. Check where it looks for them.")
    if all(isinstance(label, int) and 0 <= label < len(items.classes) for label in cells["label"]):
        cells["label"] = [items.classes[int(str(label))] for label in cells["label"]]
    samples = _Images(
        items, contents, np.array(extremes, dtype=float), np.array(are_floats), reading, reference
    )
    model = reading.choices.model
    digest.update(repr((cells, given_ids, any(are_floats) and (model.mean, model.std))).encode())
    ids = unique_ids(given_ids, row_ids(name, len(given_ids)))
    columns = parse_columns(cells, reading, reference)
    source = Source.of(columns, samples, ids, reading, ids_in(given_ids, reading.choices))
    return digest.hexdigest(), source


class _Items:
    """The items of a data set or a DataLoader, or of a tuple that has one for each split."""

    def __init__(self, made: Any, reading: Reading, reference: str) -> None:
        from torch.utils.data import DataLoader, Dataset

        kinds = (DataLoader, Dataset, list)
        is_split = isinstance(made, tuple) and all(isinstance(part, kinds) for part in made)
        parts = made if is_split and len(made) in _SPLITS else [made]
        self._parts: list[Any] = [
            part.dataset if isinstance(part, DataLoader) else part for part in parts
        ]
        self.places = [(n, row) for n, part in enumerate(self._parts) for row in range(len(part))]
        self.classes = list(getattr(self._parts[0], "classes", ()))
        self._roles: dict[str, Any] = {"image": 0, "label": 1}
        reading.account.origins["label"] = "each item's second value"
        if self.places and isinstance(first := self._item(0), Mapping):
            self._roles = require_roles(list(first), reading, reference)
            account_for_others(list(first), self._roles.values(), reading)
        if len(self._parts) > 1:
            reading.account.origins["split"] = "the data sets' order"

    def sample(self, row: int) -> dict[str, Any]:
        """Return an item's values by their roles."""
        item, splits = self._item(row), _SPLITS[len(self._parts)]
        by_role = {role: item[key] for role, key in self._roles.items()}
        return by_role | ({"split": splits[self.places[row][0]]} if splits else {})

    def _item(self, row: int) -> Any:
        part, position = self.places[row]
        return self._parts[part][position]


@dataclass(frozen=True)
class _Images(Samples):
    """Decodes the images of a data set's items.

    Attributes:
        extremes: The least and the largest value of each that is an array of other than 8 bits.
    """

    items: _Items
    hashes: list[bytes]
    extremes: NDArray[np.float64]
    are_floats: NDArray[np.bool_]
    reading: Reading
    reference: str

    are_unique = True

    def contents(self, rows: Index) -> list[bytes]:
        return [self.hashes[row] for row in rows.tolist()]

    def decode(self, rows: Index, size: int | None, frames: int) -> Decoded:
        return self.decode_under(rows, rows, size, frames)

    def decode_under(self, deciding: Index, rows: Index, size: int | None, frames: int) -> Decoded:
        reading = self.reading.anew()
        depth, ends = reading.choices.depth(), self._ranges(deciding, reading)

        def open_row(row: int) -> Image.Image:
            image = _open(self.items.sample(row)["image"], depth)
            if isinstance(image, Image.Image):
                return image
            return _from_array(image, ends, self.reference)

        decoded = decode_images(open_row, "image {}".format, rows, size, reading.choices.resample)
        account_for_depth(depth, reading)
        return decoded._replace(account=reading.account)

    def _ranges(self, rows: Index, reading: Reading) -> list[Range]:
        """Return the values of black and white that suit `rows`, if any of them needs those."""
        least, most = float(self.extremes[rows, 0].min()), float(self.extremes[rows, 1].max())
        if least > most:
            return []
        return _pixel_ranges(
            least, most, bool(self.are_floats[rows].any()), reading, self.reference
        )


def _hash(value: Any) -> bytes:
    if isinstance(value, str | Path):
        value = Path(value).read_bytes()
    if isinstance(value, bytes):
        return hashlib.sha256(value).digest()
    is_indexed = isinstance(value, Image.Image) and value.mode == "P"
    return hash_array(np.atleast_3d(np.asarray(value.convert("RGBA") if is_indexed else value)))


def _open(value: Any, depth: Depth) -> Image.Image | NDArray[Any]:
    if isinstance(value, Image.Image):
        return upright_8_bit(value, depth)
    if isinstance(value, str | Path | bytes):
        return open_image(value if isinstance(value, bytes) else Path(value), depth)
    return np.asarray(value)


def _pixel_ranges(
    least: float, most: float, is_float: bool, reading: Reading, reference: str
) -> list[Range]:
    """Return the values of black and white in the data set's arrays, for all channels or each."""
    choices, model = reading.choices, reading.choices.model
    if not is_float or choices.pixel_range or (least >= 0 and (most <= 1 or most > 16)):
        try:
            ends = choices.depth().range_of(least, most)
        except ValueError as error:
            raise BadInput(f"The images of {reference} cannot be scaled: {error}.") from None
        reading.account.note(f"Pixels are scaled from {ends[0]:g} to {ends[1]:g}.")
        return [ends]
    if model.mean or model.std:
        means, stds = np.broadcast_arrays(model.mean or 0.5, model.std or 0.5)
    elif std := next((s for s in _USUAL_STDS if max(-least, most) <= 0.5 / s + 1e-4), None):
        means, stds, reading.account.normalisation = np.array(0.5), np.array(std), (0.5, std)
    else:
        raise BadInput(
            f"{reference} gives values from {least:.3g} to {most:.3g}. Give the values of its "
            "Normalize in model.mean and model.std."
        )
    reading.account.note("The images are normalised, and the network gets them as they are.")
    pairs = zip(np.ravel(means).tolist(), np.ravel(stds).tolist(), strict=True)
    return [(-mean / std, (1 - mean) / std) for mean, std in pairs]


def _from_array(array: NDArray[Any], ends: list[Range], reference: str) -> Image.Image:
    (pixels,), depth = channels_last(array[None], reference), Depth()
    if pixels.dtype != np.uint8:
        ends = ends or [depth.range_of(float(pixels.min()), float(pixels.max()))]
        channels = zip(np.moveaxis(pixels, -1, 0), cycle(ends))
        pixels = np.stack([to_8_bits(*channel) for channel in channels], axis=-1)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
