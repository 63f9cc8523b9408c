"""The reader for Parquet files with encoded images, as the Hugging Face Hub stores them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fu_flower.data.columns import ColumnChoices, column, id_column, required_roles
from fu_flower.data.ids import as_id, path_id, row_ids, unique_ids
from fu_flower.data.images import ImageFiles
from fu_flower.data.numpy_files import as_names
from fu_flower.data.source import Column, Source
from fu_flower.tasks.pixels import open_image
from fu_flower.utils.errors import BadInput


def read_parquet(root: Path, files: list[Path], named: ColumnChoices) -> Source:
    """Pool files with a column of images or their paths, and one of labels."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = []
    for file in files:
        try:
            tables.append(pq.read_table(file, memory_map=True))
        except (pa.ArrowException, OSError) as error:
            raise BadInput(
                f"{file} is not a whole Parquet file ({error}). Fetch it again."
            ) from error
    try:
        table = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise BadInput(
            f"The files beside {files[0]} do not fit together ({error}). Name one set of them."
        ) from error
    names = required_roles(table.column_names, named, files[0])
    cells = table[names.pop("image")]

    def read(row: int) -> Image.Image:
        cell = cells[row].as_py()
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        return open_image(files[0].parent / cell if isinstance(cell, str) else cell or b"")

    columns = {role: _column(table, role, name, files[0]) for role, name in names.items()}
    ids = [
        sample_id
        for file, part in zip(files, tables, strict=True)
        for sample_id in row_ids(path_id(root, file), len(part))
    ]
    if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
        ids = unique_ids([as_id(path) for path in cells.to_pylist()], ids)
    if name := id_column(table.column_names, named):
        ids = unique_ids([as_id(value) for value in table[name].to_pylist()], ids)
    return Source.of(columns, ImageFiles(read, "row {}".format), ids)


def _column(table: Any, role: str, name: str, file: Path) -> Column:
    described = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    names = described.get("info", {}).get("features", {}).get(name, {}).get("names")
    values = np.array(table[name].to_pylist())
    if table[name].null_count or (names and not np.isin(values, range(len(names))).all()):
        raise BadInput(f"Some rows in {file.parent} have no `{name}`. Remove those rows or files.")
    if names and role != "split":
        return Column.of(values, names)
    return column(role, np.array(names)[values] if names else as_names(values), file)
