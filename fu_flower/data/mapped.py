"""Splits that are too large for memory, as files that the system pages in and out."""

import math
from pathlib import Path

import numpy as np
import torch

from fu_flower.data.client_dataset import ClientDataset
from fu_flower.utils.files import replacing


def mapped_inputs(client_data: ClientDataset, part: str, folder: Path) -> torch.Tensor:
    """Return one split's samples from a file in `folder`, which all processes share."""
    path, stored = folder / f"{client_data.digest(part)}.pixels", client_data.dataset.inputs
    shape = (len(client_data.rows[part]), *stored.shape[1:])
    if not path.exists() or path.stat().st_size != math.prod(shape) * stored.itemsize:
        with replacing(path) as scratch, scratch.open("wb") as file:
            file.writelines(chunk.inputs.tobytes() for chunk in client_data.chunks(part))
    dtype = torch.from_numpy(np.empty(0, stored.dtype)).dtype
    return torch.from_file(str(path), True, math.prod(shape), dtype=dtype).view(shape)
