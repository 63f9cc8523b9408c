"""One client's data, in its splits."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.backdoor import Backdoor
from fu_flower.data.load import open_source
from fu_flower.data.source import Dataset, Index
from fu_flower.utils.errors import BadInput

_CHUNK = 1024


@dataclass(frozen=True)
class ClientDataset:
    """Holds the rows of `dataset` that belong to one client, by split: train, validation and test.

    With a backdoor there is also `triggered`: the test samples of other classes, triggered.

    The part that a request takes from a client is a `ClientDataset` too. Its `whole` is the
    client's data before the request, whose label distribution it keeps. Unless it is made of
    classes, it has only training samples, and `unseen`: the samples that the client holds out.
    """

    dataset: Dataset
    rows: dict[str, Index]
    backdoor: Backdoor | None = None
    whole: "ClientDataset | None" = None

    def only(self, chosen: NDArray[np.bool_]) -> "ClientDataset":
        """Return this data with those rows of `dataset` alone that are `chosen`."""
        return replace(self, rows={part: rows[chosen[rows]] for part, rows in self.rows.items()})

    def with_backdoor(self, fraction: float, seed: int) -> "ClientDataset":
        """Return this data with a backdoor in `fraction` of its training samples."""
        rng = np.random.default_rng(seed)
        return self.with_planted(
            Backdoor.plant(self.dataset.labels, self.rows["train"], fraction, rng)
        )

    def with_planted(self, backdoor: Backdoor) -> "ClientDataset":
        """Return this data with `backdoor`."""
        test = self.rows["test"]
        triggered = test[self.dataset.labels.codes[test] != backdoor.target]
        return ClientDataset(self.dataset, self.rows | {"triggered": triggered}, backdoor)

    def read(self, part: str) -> Dataset:
        """Return one split, copied into memory."""
        return self._apply_backdoor(self.dataset.take(self.rows[part]), self.rows[part], part)

    def chunks(self, part: str) -> Iterator[Dataset]:
        """Yield one split in chunks that fit into memory."""
        for rows in self._chunk_rows(part):
            yield self._apply_backdoor(self.dataset.take(rows), rows, part)

    def labels(self, part: str) -> Index:
        """Return the classes of one split, without reading its samples."""
        rows = self.rows[part]
        codes = self.dataset.labels.codes[rows]
        if self.backdoor is None:
            return codes
        return np.where(self._is_poisoned(self.backdoor, rows, part), self.backdoor.target, codes)

    def ids(self, part: str) -> list[str]:
        """Return the stable id of each sample in one split, in the order of `read` and `labels`."""
        ids: list[str] = self.dataset.ids[self.rows[part]].tolist()
        return ids

    def read_at(self, part: str, size: int) -> Iterator[NDArray[Any]]:
        """Yield the samples of one split, a chunk at a time, decoded again at an image size.

        Raises:
            BadInput: If a file of the split cannot be read any more.
        """
        dataset, shape = self.dataset, self.dataset.task.shape
        if size == shape.image_size:
            yield from (chunk.inputs for chunk in self.chunks(part))
            return
        samples = open_source(dataset.location, dataset.choices).samples
        for rows in self._chunk_rows(part):
            decoded = samples.decode(dataset.origins[rows], size, shape.frames or 1)
            if decoded.skipped:
                raise BadInput(f"{decoded.skipped[0]} can no longer be read. Repeat the command.")
            inputs, task = dataset.task.conform(decoded.inputs, decoded.task, dataset.location)
            chunk = replace(dataset.take(rows), task=task, inputs=inputs)
            yield self._apply_backdoor(chunk, rows, part).inputs

    def digest(self, part: str = "train") -> str:
        """Return a hash of a split, by which results that derive from it are cached."""
        content = hashlib.sha256()
        for chunk in self.chunks(part):
            content.update(chunk.task.content(chunk.inputs).tobytes())
        content.update(self.labels(part).tobytes())
        return content.hexdigest()[:16]

    def _chunk_rows(self, part: str) -> list[Index]:
        rows, step = self.rows[part], _CHUNK // self.dataset.task.sample_cost
        return [rows[first : first + step] for first in range(0, len(rows), step)]

    def _apply_backdoor(self, data: Dataset, rows: Index, part: str) -> Dataset:
        if self.backdoor is None:
            return data
        return self.backdoor.apply(data, self._is_poisoned(self.backdoor, rows, part))

    @staticmethod
    def _is_poisoned(backdoor: Backdoor, rows: Index, part: str) -> NDArray[np.bool_]:
        return np.isin(rows, backdoor.rows) | (part == "triggered")
