"""A model with its card, as a safetensors file."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError

from fu_flower.engine.weights import Weights, group, hash_of, ungroup
from fu_flower.models.architecture import Architecture
from fu_flower.models.networks import frozen_part
from fu_flower.requests.versions import DataVersion
from fu_flower.store.artifacts import Store
from fu_flower.store.checkpoints import read_card, tensors_hash
from fu_flower.store.records import ModelCard
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import PRIVATE, write_bytes
from fu_flower.utils.tensor_files import base_path, files_of


@dataclass(frozen=True)
class Model:
    """A network's weights, with what is known of their training.

    The weights are a `base`, which `model.freeze` holds fixed, and the state that trains. Rounds
    and checkpoints carry the state alone, and name the base by its hash.

    Attributes:
        architecture: The network that the weights fit.
        weights: The whole state dict that all clients share. It is empty if there are `students`.
        ancestry: The versions of the clients' data that the weights derive from. Each is a string,
            and that of a client's whole data is its id. The framework adds to a method's result
            all that it recorded itself.
        rounds: The rounds of training behind the weights.
        seconds: The time that it took to make them.
        students: A state dict for each client, in the place of one for all.
        start: The seed of the random weights from which its training began, if that is known.
        solved_for: For a closed-form model, a keyed hash of the sums that its head was solved for.
    """

    architecture: Architecture
    weights: Weights
    ancestry: frozenset[DataVersion] = frozenset()
    rounds: int = 0
    seconds: float = 0.0
    students: dict[str, Weights] = field(default_factory=dict)
    start: int | None = None
    solved_for: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "ancestry", frozenset(map(DataVersion.of, self.ancestry)))

    def replace(self, **changes: Any) -> "Model":
        """Return a copy with the fields in `changes` replaced."""
        return replace(self, **changes)

    @property
    def base(self) -> Weights:
        """The frozen tensors among `weights`."""
        return frozen_part(self.architecture, self.weights)

    @property
    def networks(self) -> dict[str | None, Weights]:
        """Each state dict, by the client that uses it. One that all clients share is under None."""
        return dict(self.students.items()) or {None: self.weights}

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

    def used_by(self, client: str | None) -> "Model":
        """Return the model with `weights_for(client)` as its only weights."""
        return self.replace(weights=self.weights_for(client), students={})

    def updated(self, tensors: Weights) -> "Model":
        """Return the model with `tensors` in the place of their namesakes, in each network."""
        students = {client: weights | tensors for client, weights in self.students.items()}
        return self.replace(weights=self.weights and self.weights | tensors, students=students)

    @property
    def hash(self) -> str:
        """The SHA-256 of the tensors' names, types, shapes and values."""
        return hash_of(self._tensors())

    def is_finite(self) -> bool:
        """Whether no tensor holds NaN or infinity."""
        return all(bool(tensor.isfinite().all()) for tensor in self._tensors().values())

    def save(self, path: Path, mode: int = PRIVATE, store: Store | None = None) -> None:
        """Write the model atomically.

        Args:
            path: The file.
            mode: Its permissions.
            store: The store that `path` lies in. It then keeps the base, once for all its models.
        """
        card = ModelCard(
            architecture=self.architecture,
            ancestry=sorted(self.ancestry),
            rounds=self.rounds,
            seconds=self.seconds,
            students=list(self.students),
            start=self.start,
            solved_for=self.solved_for,
            hash=self.hash,
        )
        metadata, base = {"fu": card.model_dump_json()}, self.base if store else {}
        if store and base:
            metadata["base"] = save_base(store, base)
        state = {name: value for name, value in self._tensors().items() if name not in base}
        write_bytes(store.claim(path) if store else path, _serialised(state, metadata), mode)

    @classmethod
    def load(cls, path: Path) -> "Model":
        """Read a model, and check it against its hash.

        Raises:
            BadInput: The file or its base is missing or damaged.
        """
        card = read_card(path)
        try:
            files = [safetensors.torch.load(file.read_bytes()) for file in files_of(path)]
        except (FileNotFoundError, SafetensorError) as error:
            raise BadInput(f"Cannot read {path} ({error}). Restore that from a backup.") from error
        tensors = {name: value for file in files for name, value in file.items()}
        if hash_of(tensors) != card.hash:
            raise BadInput(f"{path} does not match its hash. Restore it from a backup.")
        students = ungroup(tensors, card.students)
        shared, ancestry = {} if students else tensors, frozenset(card.ancestry)
        training = card.rounds, card.seconds, students, card.start, card.solved_for
        return cls(card.architecture, shared, ancestry, *training)

    def _tensors(self) -> Weights:
        return self.weights | group(list(self.students.values()))


def save_base(store: Store, base: Weights) -> str:
    """Keep frozen tensors in `store`, unless it has them, and return their hash."""
    if not has_base(store, base_hash := hash_of(base)):
        write_bytes(store.claim(base_path(store.root, base_hash)), _serialised(base))
    return base_hash


def has_base(store: Store, base_hash: str) -> bool:
    """Return whether `store` has the frozen tensors with this hash, and they are intact."""
    try:
        return tensors_hash(base_path(store.root, base_hash)) == base_hash
    except BadInput:
        return False


def _serialised(tensors: Weights, metadata: dict[str, str] | None = None) -> bytes:
    apart = {name: value.contiguous().cpu().clone() for name, value in tensors.items()}
    return safetensors.torch.save(apart, metadata)  # It refuses tied layers, hence the copies.
