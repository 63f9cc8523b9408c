"""The reader for Parquet files with encoded images, as the Hugging Face Hub stores them."""

import json
from functools import lru_cache
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import numpy as np

from fu_flower.data.readers.arrays import as_names
from fu_flower.data.readers.cells import SPLITS, ids_in, parse_column, parse_columns
from fu_flower.data.readers.columns import account_for_others, find_roles, require_roles
from fu_flower.data.readers.images import ImageFiles, image_suffixes
from fu_flower.data.reading import Choices, Reading
from fu_flower.data.source import FOLDER_SPLIT, Column, Source, as_id, path_id, row_ids, unique_ids
from fu_flower.tasks.pixels import UNREADABLE, open_image
from fu_flower.utils.errors import BadInput


def holds_images(file: Path, choices: Choices) -> bool:
    """Return whether a Parquet file has a column of encoded images, or one of paths to images."""
    stored = _open(file)
    name = find_roles(stored.schema_arrow.names, choices).get("image")
    first = next(stored.iter_batches(1), None)
    for column in first.schema.names if first else ():
        cell = values_of(first, column)[0]
        if isinstance(cell, dict) and cell.keys() & {"bytes", "path"}:
            return True
        if isinstance(cell, bytes) and (column == name or _is_image(cell)):
            return True
        if column == name and Path(str(cell)).suffix.lower() in image_suffixes():
            return True
    return False


def read_parquet(root: Path, files: list[Path], reading: Reading) -> Source:
    """Pool files with a column of images or their paths, and one of labels."""
    import pyarrow as pa

    shards = [_open(file) for file in files]
    files, shards = _labelled(root, files, shards, reading)
    header = list(dict.fromkeys(name for shard in shards for name in shard.schema_arrow.names))
    names = require_roles(header, reading, files[0])
    account_for_others(header, names.values(), reading)
    image, id_name = names.pop("image"), names.pop("id", None)
    names.pop("text", None)
    for file, shard in zip(files, shards, strict=True):
        if lacking := {image, *names.values()} - set(shard.schema_arrow.names):
            raise BadInput(f"{file} has no column `{min(lacking)}`. Name one set of files.")

    def pooled(name: str, as_numbers: bool = False) -> list[Any]:
        return [
            value for shard in shards for value in values_of(shard.read([name]), name, as_numbers)
        ]

    counts = [shard.metadata.num_rows for shard in shards]
    ids = list(chain(*map(row_ids, [path_id(root, file) for file in files], counts)))
    declared = {role: _class_names(shards[0].schema_arrow, name) for role, name in names.items()}
    declared = {role: classes for role, classes in declared.items() if classes and role != "split"}
    cells = {
        role: _single_values(pooled(name, role in declared), files[0])
        for role, name in names.items()
    }
    columns = parse_columns(cells, reading, files[0], ids.__getitem__)
    for role in declared.keys() & columns.keys():  # Their names are kept as they are declared.
        numbers = np.array([*map(int, columns[role].names), -1])
        columns[role] = Column(numbers[columns[role].codes], declared[role])
    columns |= _splits_in_names(files, counts, reading) if "split" not in columns else {}
    given_ids = [""] * len(ids)
    kind = shards[0].schema_arrow.field(image).type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        ids = unique_ids(given_ids := [as_id(path) for path in pooled(image)], ids)
    if id_name:
        ids = unique_ids(written := [as_id(value) for value in pooled(id_name)], ids)
        pairs = zip(ids_in(written, reading.choices), given_ids, strict=True)
        given_ids = [name or path for name, path in pairs]
    return Source.of(columns, images_in(files, image, reading), ids, reading, given_ids)


def unlabelled_columns(file: Path, choices: Choices) -> tuple[str, int, dict[str, list[str]]]:
    """Return a file's column of images, its number of rows, and its ids of samples and groups."""
    stored = _open(file)
    if "image" not in (by_role := find_roles(stored.schema_arrow.names, choices)):
        raise BadInput(f"Say which column of {file} has the images, with data.columns=image:NAME.")
    names = [by_role[role] for role in ("id", "group") if role in by_role]
    ids = {name: list(map(as_id, values_of(stored.read([name]), name))) for name in names}
    return by_role["image"], stored.metadata.num_rows, ids


def images_in(files: list[Path], column: str, reading: Reading) -> ImageFiles:
    """Return the images in a column of Parquet files, which are read one row group at a time."""
    groups = [(shard, n) for shard in map(_open, files) for n in range(shard.num_row_groups)]
    starts = np.array([0, *accumulate(shard.metadata.row_group(n).num_rows for shard, n in groups)])

    @lru_cache(maxsize=1)
    def images_of(group: int) -> Any:
        shard, number = groups[group]
        return shard.read_row_group(number, [column])[column]

    def read(row: int) -> bytes:
        group = int(starts.searchsorted(row, side="right")) - 1
        cell = images_of(group)[row - starts[group]].as_py()
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        return (files[0].parent / cell).read_bytes() if isinstance(cell, str) else cell or b""

    return ImageFiles(read, reading, "row {}".format)


def values_of(table: Any, name: str, as_numbers: bool = False) -> list[Any]:
    """Return a column's values, with the names that the Hub's metadata gives to its numbers.

    A number without a name becomes None. With `as_numbers`, the others stay numbers.
    """
    import pyarrow as pa

    kind = table.schema.field(name).type
    is_time = pa.types.is_temporal(kind) and getattr(kind, "unit", "") == "ns"
    values = (table[name].cast(pa.string()) if is_time else table[name]).to_pylist()
    if names := dict(enumerate(_class_names(table.schema, name))):
        return [value if as_numbers and value in names else names.get(value) for value in values]
    return values


def _labelled(
    root: Path, files: list[Path], shards: list[Any], reading: Reading
) -> tuple[list[Path], list[Any]]:
    """Return the files that have labels, and their contents. A test file may have -1, or none."""

    def has_labels(shard: Any) -> bool:
        name = find_roles(shard.schema_arrow.names, reading.choices).get("label")
        return bool(name) and any(v not in (None, -1) for v in shard.read([name])[name].to_pylist())

    is_test = [file.name.lower().startswith("test") for file in files]
    kept = [n for n, shard in enumerate(shards) if not is_test[n] or has_labels(shard)]
    if not kept:
        return files, shards
    others = [path_id(root, file) for n, file in enumerate(files) if n not in kept]
    reading.account.leave_out("file", "with no labels", others, warns=True)
    return [files[n] for n in kept], [shards[n] for n in kept]


def _is_image(content: bytes) -> bool:
    try:
        return bool(open_image(content))
    except UNREADABLE:
        return False


def _open(file: Path) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return pq.ParquetFile(file)
    except (pa.ArrowException, OSError) as error:
        raise BadInput(f"{file} is not a whole Parquet file ({error}). Fetch it again.") from error


def _class_names(schema: Any, name: str) -> list[str]:
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    feature = described.get("info", {}).get("features", {}).get(name)
    return list(feature.get("names") or ()) if isinstance(feature, dict) else []


def _single_values(values: list[Any], file: Path) -> list[object]:
    there = [value for value in values if value is not None]
    if len({len(value) for value in there if isinstance(value, list)}) > 1:
        raise BadInput(
            f"{file} has lists of labels. Multi-label data cannot be read. Keep one each."
        )
    names = iter(as_names(np.array(there), file) if there else ())
    return [None if value is None else next(names) for value in values]


def _splits_in_names(files: list[Path], counts: list[int], reading: Reading) -> dict[str, Column]:
    """Return the splits of files such as `train-00000.parquet`, which count as folders' do."""
    parts = [file.stem.partition("-")[0].lower() for file in files]
    if not (len(set(parts)) > 1 and set(parts) <= SPLITS.keys()):
        return {}
    reading.account.origins["split"] = "the files' names, for the data's own clients only"
    return {FOLDER_SPLIT: parse_column("split", np.repeat(parts, counts), reading, files[0])}
