"""The reader for Parquet files with encoded images, as the Hugging Face Hub stores them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fu_flower.data.images import open_image
from fu_flower.data.source import Column, Source
from fu_flower.errors import BadInput


def read_parquet(files: list[Path]) -> Source:
    """Pool files with the columns `image` (or `img`), `label` and, optionally, `domain`."""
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
    table = pa.concat_tables(tables, promote_options="permissive")
    columns = {name.lower(): name for name in table.column_names}
    image, label = columns.get("image") or columns.get("img"), columns.get("label")
    if image is None or label is None:
        raise BadInput(
            f"{files[0]} has the columns {', '.join(table.column_names)}. "
            "Name the images `image` or `img`, and the classes `label`."
        )
    cells = table[image]

    def read(row: int) -> Image.Image:
        cell = cells[row].as_py()
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        return open_image(files[0].parent / cell if isinstance(cell, str) else cell or b"")

    domains = _column(table, columns["domain"], files[0]) if "domain" in columns else None
    return Source(_column(table, label, files[0]), read, domains, "row {}".format)


def _column(table: Any, name: str, file: Path) -> Column:
    described = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    names = described.get("info", {}).get("features", {}).get(name, {}).get("names")
    values = np.array(table[name].to_pylist())
    if table[name].null_count or (names and not np.isin(values, range(len(names))).all()):
        raise BadInput(f"Some rows in {file.parent} have no `{name}`. Remove those rows or files.")
    return Column.of(values, names)
