"""A model with its card, as one safetensors file."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from fu_flower.engine.weights import Weights, group, ungroup
from fu_flower.models.architecture import Architecture
from fu_flower.store import lineage
from fu_flower.store.checkpoints import read_card
from fu_flower.store.records import ModelCard
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import PRIVATE, write_bytes


@dataclass(frozen=True)
class Model:
    """A network's weights, with what is known of their training.

    Attributes:
        architecture: The network that the weights fit.
        weights: The state dict that all clients share. It is empty if there are `students`.
        ancestry: The clients that the weights derive from. For a method's models the framework
            records this itself, whatever the method puts here.
        rounds: The rounds of training behind the weights.
        seconds: The time that it took to make them.
        students: A state dict for each client, in the place of one for all.
    """

    architecture: Architecture
    weights: Weights
    ancestry: frozenset[str] = frozenset()
    rounds: int = 0
    seconds: float = 0.0
    students: dict[str, Weights] = field(default_factory=dict)

    def replace(self, **changes: Any) -> "Model":
        """Return a copy with the fields in `changes` replaced."""
        return replace(self, **changes)

    def weights_for(self, client: str | None) -> Weights:
        """Return the weights that `client` would use.

        Raises:
            BadInput: There is a student for each client, and `client` has none.
        """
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

    def save(self, path: Path, mode: int = PRIVATE) -> None:
        """Write the model atomically. While a method runs, its recorded ancestry is written."""
        tensors, recorded = self._tensors(), lineage.current()
        digest = _hash(tensors)
        card = ModelCard(
            architecture=self.architecture,
            ancestry=sorted(recorded.ancestry_of(digest) if recorded else self.ancestry),
            rounds=self.rounds,
            seconds=self.seconds,
            students=list(self.students),
            hash=digest,
        )
        apart = {name: value.clone() for name, value in tensors.items()}  # Layers may be tied.
        write_bytes(path, safetensors.torch.save(apart, {"fu": card.model_dump_json()}), mode)

    @classmethod
    def load(cls, path: Path) -> "Model":
        """Read a model, and check it against its hash.

        Raises:
            BadInput: The file is missing or damaged.
        """
        card, tensors = read_card(path), safetensors.torch.load(path.read_bytes())
        if _hash(tensors) != card.hash:
            raise BadInput(f"{path} does not match its hash. Restore it from a backup.")
        lineage.note_read(card.ancestry, card.hash)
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
