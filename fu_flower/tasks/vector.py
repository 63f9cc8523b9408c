"""What the tasks share whose network takes one vector for each sample."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fu_flower.tasks.base import Task

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

GENERATED_SPREAD = 2.5
"""Generated numbers lie within this many standard deviations of the mean."""


@dataclass(frozen=True)
class VectorTask(Task):
    """A task whose `preprocess` gives (N, features), for `mlp`, `linear` or a user's network."""

    @property
    @abstractmethod
    def features(self) -> int:
        """The length of a sample's vector."""

    @property
    def generated_shape(self) -> tuple[int, ...]:
        return (self.features,)

    def read_file(self, file: Path) -> NDArray[Any]:
        raise ValueError("the model takes the rows of a table")

    def example_input(self, arguments: Mapping[str, int]) -> Tensor:
        import torch

        return torch.linspace(-1, 1, 2 * self.features).view(2, -1)

    def network_for(self, name: str, weights: str | None) -> tuple[str, str | None]:
        return "mlp" if name == "cnn" else name, weights

    def factory_arguments(self) -> dict[str, int]:
        return {"features": self.features}

    def backbone_advice(self) -> str:
        return f"Use `mlp`, `linear` or your own network. {super().backbone_advice()}"
