"""Holding a round's client models, which may be more than fits in the server's memory."""

import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import SpooledTemporaryFile

import torch
from torch import Tensor

_IN_MEMORY = 64 << 20


class SpooledUpdates(Mapping[str, Tensor]):
    """Maps each client to a float32 vector. Past 64 MB they go to a temporary file in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY, dir=str(folder))  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        weakref.finalize(self, self._file.close)

    def put(self, client: str, vector: Tensor) -> None:
        """Add a vector."""
        self._places[client] = self._file.seek(0, 2), len(vector)
        self._file.write(vector.float().contiguous().numpy().data)

    def arrange(self, clients: list[str]) -> None:
        """Keep those of `clients` that are here, in that order."""
        self._places = {
            client: self._places[client] for client in clients if client in self._places
        }

    def __getitem__(self, client: str) -> Tensor:
        offset, length = self._places[client]
        vector = torch.empty(length)
        self._file.seek(offset)
        self._file.readinto(vector.numpy().data)
        return vector

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
