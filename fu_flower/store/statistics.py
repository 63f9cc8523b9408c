"""Statistics of each client's data, such as moments, which a run keeps until that data changes."""

from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from fu_flower.engine.weights import Weights
from fu_flower.store.artifacts import Store, remove
from fu_flower.store.records import Client
from fu_flower.utils.files import write_bytes
from fu_flower.utils.hashing import fingerprint

MOMENTS, SCALES = "moments", "scaling"


@dataclass(frozen=True)
class ClientStatistics:
    """The statistics of one kind.

    Attributes:
        store: The run's store.
        name: Their folder there.
        kind: What a purge calls them.
        key: JSON values that determine them, beside a client's data.
    """

    store: Store
    name: str
    kind: str
    key: tuple[object, ...] = ()

    def path(self, client: Client) -> Path:
        """Return the file for a client's. It is another one once the client's data changes."""
        folder = self.store.path(self.name, client.version)
        return folder / f"{fingerprint(*self.key, client.digest)}.safetensors"

    def load(self, client: Client) -> Weights:
        """Return a client's tensors, or none if they are missing, outdated or damaged."""
        try:
            return load_file(self.path(client))
        except (FileNotFoundError, SafetensorError):
            return {}

    def save(self, client: Client, tensors: Weights) -> None:
        """Replace a client's tensors."""
        path = self.path(client)
        for outdated in self.store.record(path.parent, self.kind, [client.version]).glob(
            "*.safetensors"
        ):
            remove(outdated)
        write_bytes(path, save(tensors))


def class_moments(store: Store) -> ClientStatistics:
    """Return the clients' class moments."""
    return ClientStatistics(store, MOMENTS, "class moments")


def column_scales(store: Store, width: int) -> ClientStatistics:
    """Return the clients' coarse scales of `width` columns."""
    return ClientStatistics(store, SCALES, "columns' scales", (width,))
