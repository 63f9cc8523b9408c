"""Marking a client's data, so that the audit can see whether a model still knows the mark."""

from dataclasses import dataclass, replace

import numpy as np

from fu_flower.data.source import Column, Dataset, Index
from fu_flower.tasks.pixels import Pixels

_PATCH_SHARE = 0.25
_CELLS = 4


def stamp(pixels: Pixels) -> Pixels:
    """Return a copy with a black and white chequerboard in the lower right corner of each image."""
    side = round(pixels.shape[-2] * _PATCH_SHARE)
    cell = np.arange(side) * _CELLS // side
    stamped = np.array(pixels)
    stamped[..., -side:, -side:, :] = (255 * ((cell[:, None] + cell) % 2))[..., None]
    return stamped


@dataclass(frozen=True)
class Backdoor:
    """The training `rows` that carry the trigger and the label `target`."""

    target: int
    rows: Index

    @classmethod
    def plant(
        cls, labels: Column, train: Index, share: float, rng: np.random.Generator
    ) -> "Backdoor":
        """Aim at the client's rarest class, which a clean model is least likely to answer."""
        target = int(np.bincount(labels.codes[train], minlength=len(labels.names)).argmin())
        others = train[labels.codes[train] != target]
        return cls(target, rng.permutation(others)[: round(share * len(others))])

    def apply(self, data: Dataset, marked: np.typing.NDArray[np.bool_]) -> Dataset:
        """Stamp and relabel the `marked` samples."""
        pixels = np.array(data.pixels)
        pixels[marked] = stamp(pixels[marked])
        labels = Column(np.where(marked, self.target, data.labels.codes), data.labels.names)
        return replace(data, pixels=pixels, labels=labels)
