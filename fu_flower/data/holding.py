"""One client's data, in its splits."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.backdoor import Backdoor
from fu_flower.data.images import decode
from fu_flower.data.load import open_source
from fu_flower.data.source import Dataset, Index
from fu_flower.tasks.pixels import Pixels, with_channels
from fu_flower.utils.errors import BadInput

_CHUNK = 1024


@dataclass(frozen=True)
class ClientDataset:
    """The rows of `dataset` that one client holds, by split: train, validation and test.

    With a backdoor there is also `triggered`: the test images of other classes, with the trigger.
    """

    dataset: Dataset
    rows: dict[str, Index]
    backdoor: Backdoor | None = None

    def marked(self, share: float, seed: int) -> "ClientDataset":
        """Return this holding with a backdoor in `share` of its training images."""
        labels, test = self.dataset.labels, self.rows["test"]
        backdoor = Backdoor.plant(labels, self.rows["train"], share, np.random.default_rng(seed))
        triggered = test[labels.codes[test] != backdoor.target]
        return ClientDataset(self.dataset, self.rows | {"triggered": triggered}, backdoor)

    def read(self, part: str) -> Dataset:
        """Copy one split into memory."""
        return self._mark(self.dataset.take(self.rows[part]), self.rows[part], part)

    def chunks(self, part: str) -> Iterator[Dataset]:
        """Yield one split in pieces that fit into memory."""
        for rows in self._pieces(part):
            yield self._mark(self.dataset.take(rows), rows, part)

    def labels(self, part: str) -> Index:
        """Return the classes of one split, without reading its images."""
        rows = self.rows[part]
        codes = self.dataset.labels.codes[rows]
        if self.backdoor is None:
            return codes
        return np.where(self._is_marked(self.backdoor, rows, part), self.backdoor.target, codes)

    def read_at(self, part: str, size: int) -> Iterator[Pixels]:
        """Yield the images of one split, a chunk at a time, decoded again at another size."""
        own_size, channels = self.dataset.pixels.shape[-2:]
        if size == own_size:
            yield from (chunk.pixels for chunk in self.chunks(part))
            return
        source = open_source(self.dataset.location, self.dataset.columns)
        frames = self.dataset.frames or 1
        for rows in self._pieces(part):
            pixels, _, skipped = decode(source, self.dataset.origins[rows], size, frames)
            if skipped:
                raise BadInput(f"{skipped[0]} can no longer be read. Put the file back.")
            chunk = replace(self.dataset.take(rows), pixels=with_channels(pixels, channels))
            yield self._mark(chunk, rows, part).pixels

    def digest(self, part: str = "train") -> str:
        """Return a hash of a split, by which results that derive from it are cached."""
        content = hashlib.sha256()
        for chunk in self.chunks(part):
            content.update(chunk.pixels.tobytes())
        content.update(self.labels(part).tobytes())
        return content.hexdigest()[:16]

    def _pieces(self, part: str) -> list[Index]:
        rows, step = self.rows[part], _CHUNK // (self.dataset.frames or 1)
        return [rows[first : first + step] for first in range(0, len(rows), step)]

    def _mark(self, data: Dataset, rows: Index, part: str) -> Dataset:
        if self.backdoor is None:
            return data
        return self.backdoor.apply(data, self._is_marked(self.backdoor, rows, part))

    @staticmethod
    def _is_marked(backdoor: Backdoor, rows: Index, part: str) -> NDArray[np.bool_]:
        return np.isin(rows, backdoor.rows) | (part == "triggered")
