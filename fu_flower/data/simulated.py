"""One client's data, and a simulated federation's clients."""

import hashlib
from dataclasses import dataclass

import numpy as np

from fu_flower.data.load import Selection, load
from fu_flower.data.partition import partition
from fu_flower.data.sampling import split
from fu_flower.data.source import Dataset, Index
from fu_flower.errors import BadInput
from fu_flower.hashing import derive_seed
from fu_flower.settings import Settings


@dataclass(frozen=True)
class Holding:
    """The rows of `dataset` that one client holds, by split: train, validation and test."""

    dataset: Dataset
    rows: dict[str, Index]

    @classmethod
    def of(cls, client: str, dataset: Dataset, rows: Index, settings: Settings) -> "Holding":
        """Split `rows` by a draw that depends on no other client."""
        rng = np.random.default_rng(derive_seed(settings.data_seed, "split", client))
        parts = split(dataset.labels.codes[rows], settings.data.validation, settings.data.test, rng)
        names = ("train", "validation", "test")
        return cls(dataset, {name: rows[part] for name, part in zip(names, parts, strict=True)})

    def read(self, part: str) -> Dataset:
        """Copy one split into memory."""
        return self.dataset.take(self.rows[part])

    def digest(self) -> str:
        """Return a hash of the training split, by which results that derive from it are cached."""
        train = self.read("train")
        return hashlib.sha256(train.pixels.tobytes() + train.labels.codes.tobytes()).hexdigest()[
            :16
        ]


def simulate(settings: Settings) -> dict[str, Holding]:
    """Load `data.source` and deal it to the clients, by their ids."""
    data = settings.data
    dataset = load(Selection(data.source, data.limit, data.image_size, settings.data_seed))
    if len(dataset.labels.names) < 2:
        raise BadInput(
            f"{data.source} has the one class {dataset.labels.names[0]!r}. Point data.source at "
            "the folder that holds a folder for each class."
        )
    rng = np.random.default_rng(derive_seed(settings.data_seed, "partition"))
    dealt = partition(dataset.labels, data, rng)
    return {client: Holding.of(client, dataset, rows, settings) for client, rows in dealt.items()}
