"""The reader for Parquet files with encoded images, as the Hugging Face Hub stores them."""

import json
from functools import lru_cache
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import numpy as np

from fu_flower.data.readers.arrays import as_names
from fu_flower.data.readers.columns import (
    SPLITS,
    account_for_others,
    find_roles,
    ids_in,
    parse_column,
    parse_columns,
    require_roles,
)
from fu_flower.data.readers.images import ImageFiles, image_suffixes
from fu_flower.data.reading import Choices, Reading
from fu_flower.data.source import FOLDER_SPLIT, Column, Source, as_id, path_id, row_ids, unique_ids
from fu_flower.utils.errors import BadInput


def holds_images(file: Path, choices: Choices) -> bool:
    """Return whether a Parquet file has a column of bytes, or one of paths to images."""
    import pyarrow as pa

    stored = _open(file)
    kinds = (pa.types.is_struct, pa.types.is_binary, pa.types.is_large_binary)
    if any(is_kind(field.type) for field in stored.schema_arrow for is_kind in kinds):
        return True
    name = find_roles(stored.schema_arrow.names, choices).get("image")
    first = next(stored.iter_batches(1, columns=[name]), None) if name else None
    return first is not None and Path(str(first[0][0])).suffix.lower() in image_suffixes()


def read_parquet(root: Path, files: list[Path], reading: Reading) -> Source:
    """Pool files with a column of images or their paths, and one of labels.

    The other columns are read at once, and the images one row group at a time.
    """
    import pyarrow as pa

    shards = [_open(file) for file in files]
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

    groups = [(shard, n) for shard in shards for n in range(shard.num_row_groups)]
    starts = np.array([0, *accumulate(shard.metadata.row_group(n).num_rows for shard, n in groups)])

    @lru_cache(maxsize=1)
    def images_of(group: int) -> Any:
        shard, number = groups[group]
        return shard.read_row_group(number, [image])[image]

    def read(row: int) -> bytes:
        group = int(starts.searchsorted(row, side="right")) - 1
        cell = images_of(group)[row - starts[group]].as_py()
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        return (files[0].parent / cell).read_bytes() if isinstance(cell, str) else cell or b""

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
    return Source.of(columns, ImageFiles(read, reading, "row {}".format), ids, reading, given_ids)


def values_of(table: Any, name: str, as_numbers: bool = False) -> list[Any]:
    """Return a column's values, with the names that the Hub's metadata gives to its numbers.

    A number without a name becomes None. With `as_numbers`, the others stay numbers.
    """
    values = table[name].to_pylist()
    if names := dict(enumerate(_class_names(table.schema, name))):
        return [value if as_numbers and value in names else names.get(value) for value in values]
    return values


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
