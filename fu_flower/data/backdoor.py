"""Planting a backdoor in a client's data, so that the audit can see whether a model keeps it."""

from dataclasses import dataclass, replace

import numpy as np

from fu_flower.data.source import Column, Dataset, Index


@dataclass(frozen=True)
class Backdoor:
    """Names the training `rows` that carry the trigger and the label `target`."""

    target: int
    rows: Index

    @classmethod
    def plant(
        cls, labels: Column, train: Index, fraction: float, rng: np.random.Generator
    ) -> "Backdoor":
        """Return a backdoor in `fraction` of the `train` rows that are not of the target class.

        The target is the client's rarest class, which a clean model is least likely to predict.
        """
        target = int(np.bincount(labels.codes[train], minlength=len(labels.names)).argmin())
        others = train[labels.codes[train] != target]
        return cls(target, rng.permutation(others)[: round(fraction * len(others))])

    def apply(self, data: Dataset, poisoned: np.typing.NDArray[np.bool_]) -> Dataset:
        """Return `data` with the trigger and the target label on the `poisoned` samples."""
        inputs = np.array(data.inputs)
        inputs[poisoned] = data.task.with_trigger(inputs[poisoned])
        labels = Column(np.where(poisoned, self.target, data.labels.codes), data.labels.names)
        return replace(data, inputs=inputs, labels=labels)
