"""The reader for a PyTorch data set that `module:factory` returns."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fu_flower.data.columns import ColumnChoices, column, id_column, required_roles
from fu_flower.data.ids import as_id, row_ids, unique_ids
from fu_flower.data.images import ImageFiles
from fu_flower.data.numpy_files import as_names, as_pixels
from fu_flower.data.source import Source
from fu_flower.tasks.pixels import open_image, upright_8_bit
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, FuError, describe


def read_factory(reference: str, named: ColumnChoices) -> tuple[str, Source]:
    """Return a hash of all samples, and the samples.

    The hash stands in for the files' dates, which show a change in other sources.
    `module:factory(text)` gives the factory that text as its one argument.
    """
    name, bracket, rest = reference.partition("(")
    factory, digest = importing.load(name), hashlib.sha256()
    arguments = [rest.removesuffix(")")] if bracket else []

    def sample(row: int) -> dict[str, Any]:
        item = dataset[row]
        if not isinstance(item, Mapping):
            return {"image": item[0], "label": item[1]}
        own = {role: item[n] for role, n in required_roles(list(item), named, reference).items()}
        return own | ({"id": item[key]} if (key := id_column(list(item), named)) else {})

    def image(row: int) -> Image.Image:
        return _as_image(sample(row)["image"], reference)

    values: dict[str, list[object]] = {}
    given_ids = []
    try:
        dataset = factory(*arguments) if callable(factory) else factory
        first = [image(row).tobytes() for row in range(min(8, len(dataset)))]
        for row in range(len(dataset)):
            own = sample(row)
            given_ids.append(as_id(own.pop("id", None)))
            content = _as_image(own.pop("image"), reference).tobytes()
            if row < len(first) and content != first[row]:
                raise BadInput(
                    f"{reference} gives other pixels each time. Remove its random transforms."
                )
            digest.update(content)
            for role, value in own.items():
                values.setdefault(role, []).extend(as_names(np.asarray(value)[None]))
    except FuError:
        raise
    except Exception as error:
        raise BadInput(
            f"Cannot read {reference} ({describe(error)}). It must "
            "return a data set with a length, whose items are (image, label) or dicts."
        ) from error
    if not values:
        raise BadInput(f"{reference} returns no samples. Check where it looks for them.")
    classes, labels = list(getattr(dataset, "classes", ())), values["label"]
    if all(isinstance(label, int) and 0 <= label < len(classes) for label in labels):
        values["label"] = [classes[int(str(label))] for label in labels]
    digest.update(repr(values).encode())
    if any(given_ids):
        digest.update(repr(given_ids).encode())
    ids = unique_ids(given_ids, row_ids(name, len(given_ids)))
    columns = {role: column(role, own, reference) for role, own in values.items()}
    return digest.hexdigest(), Source.of(columns, ImageFiles(image), ids)


def _as_image(value: Any, reference: str) -> Image.Image:
    if isinstance(value, Image.Image):
        return upright_8_bit(value)
    if isinstance(value, str | Path | bytes):
        return open_image(value if isinstance(value, bytes) else Path(value))
    array = np.asarray(value)
    if array.dtype.kind == "f" and not (array.min() >= 0 and array.max() <= 1):
        raise BadInput(
            f"{reference} gives an image from {array.min():.3g} to {array.max():.3g}. Leave out "
            "its Normalize: give floats from 0 to 1, integers, or PIL images."
        )
    (pixels,) = as_pixels(
        array[None].astype(np.uint8 if array.dtype == np.int64 else array.dtype), reference
    )
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
