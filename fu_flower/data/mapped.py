"""Pixels that are too many for memory, as files that the system pages in and out."""

import math
from pathlib import Path

import torch

from fu_flower.data.holding import ClientDataset
from fu_flower.utils.files import replacing


def mapped_pixels(client_data: ClientDataset, part: str, folder: Path) -> torch.Tensor:
    """Return one split's images from a file in `folder`, which all processes share."""
    path = folder / f"{client_data.digest(part)}.pixels"
    shape = (len(client_data.rows[part]), *client_data.dataset.pixels.shape[1:])
    if not path.exists() or path.stat().st_size != math.prod(shape):
        with replacing(path) as scratch, scratch.open("wb") as file:
            file.writelines(chunk.pixels.tobytes() for chunk in client_data.chunks(part))
    return torch.from_file(str(path), True, math.prod(shape), dtype=torch.uint8).view(shape)
