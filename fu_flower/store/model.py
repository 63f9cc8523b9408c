"""A model with its card, as one safetensors file."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from fu_flower.engine.weights import Weights, group, ungroup
from fu_flower.models.architecture import Architecture
from fu_flower.store.checkpoints import read_card
from fu_flower.store.records import ModelCard
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import write_bytes


@dataclass(frozen=True)
class Model:
    """Weights that all clients share, or in their place a student for each client."""

    architecture: Architecture
    weights: Weights
    ancestry: frozenset[str] = frozenset()
    rounds: int = 0
    seconds: float = 0.0
    students: dict[str, Weights] = field(default_factory=dict)

    def replace(self, **changes: Any) -> "Model":
        """Return a copy with some fields changed."""
        return replace(self, **changes)

    def weights_for(self, client: str | None) -> Weights:
        """Return the weights that `client` would use."""
        if not self.students:
            return self.weights
        if client is None or client not in self.students:
            raise BadInput(
                "This model is one student for each retained client. "
                f"Choose one with --client: {', '.join(self.students)}."
            )
        return self.students[client]

    @property
    def hash(self) -> str:
        """The SHA-256 of the tensors' names, types, shapes and values."""
        return _hash(self._tensors())

    def is_finite(self) -> bool:
        """Whether no tensor holds NaN or infinity."""
        return all(bool(tensor.isfinite().all()) for tensor in self._tensors().values())

    def save(self, path: Path) -> None:
        """Write the model atomically."""
        tensors = self._tensors()
        card = ModelCard(
            architecture=self.architecture,
            ancestry=sorted(self.ancestry),
            rounds=self.rounds,
            seconds=self.seconds,
            students=list(self.students),
            hash=_hash(tensors),
        )
        write_bytes(path, safetensors.torch.save(tensors, {"fu": card.model_dump_json()}))

    @classmethod
    def load(cls, path: Path) -> "Model":
        """Read a model, and check it against its hash."""
        card, tensors = read_card(path), safetensors.torch.load(path.read_bytes())
        if _hash(tensors) != card.hash:
            raise BadInput(f"{path} does not match its hash. Restore it from a backup.")
        students = ungroup(tensors, card.students)
        shared = {} if students else tensors
        return cls(
            card.architecture, shared, frozenset(card.ancestry), card.rounds, card.seconds, students
        )

    def _tensors(self) -> Weights:
        tensors = self.weights | group(list(self.students.values()))
        return {name: value.contiguous().cpu() for name, value in tensors.items()}


def _hash(tensors: Weights) -> str:
    digest = hashlib.sha256()
    for name, value in sorted(tensors.items()):
        digest.update(f"{name} {value.dtype} {list(value.shape)}".encode())
        digest.update(value.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
