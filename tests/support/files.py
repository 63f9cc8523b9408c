"""Small data sets on disk, in each layout that is read."""

import gzip
import io
import json
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from scipy.io import savemat

from fu_flower.data.named import digits

_digits = cache(digits)


def some_digits(count=200):
    source = _digits()
    pixels = source.samples.arrays[0]
    return pixels[:count, :, :, 0].repeat(2, 1).repeat(2, 2), source.labels.codes[:count].copy()


def write_idx(folder, pixels, labels, part="train"):
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in (("images-idx3", pixels), ("labels-idx1", labels.astype(np.uint8))):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (folder / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    return folder


def write_mat(folder, pixels, labels):
    folder.mkdir(parents=True, exist_ok=True)
    content = {
        "X": pixels[..., None].transpose(1, 2, 3, 0),
        "y": np.where(labels, labels, 10)[:, None],
    }
    savemat(folder / "train_32x32.mat", content)
    return folder


def write_parquet(folder, pixels, labels, column="image", names=None, **others):
    folder.mkdir(parents=True, exist_ok=True)
    cells = []
    for image in pixels:
        Image.fromarray(image).save(file := io.BytesIO(), "PNG")
        cells.append({"bytes": file.getvalue(), "path": None})
    table = pa.table({column: cells, "label": labels, **others})
    if names:
        features = {"info": {"features": {"label": {"names": names}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(features)})
    pq.write_table(table, folder / "train-00000.parquet")
    return folder


def write_folders(folder, pixels, labels):
    for row, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{row:04d}.png")
    return folder
