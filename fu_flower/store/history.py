"""What training stores of single clients' updates, for the methods that read them afterwards.

Each update is one vector in a file of its own, so nothing holds more than a round in memory.
"""

import weakref
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import ClassVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from fu_flower.requests.versions import DataVersion
from fu_flower.store.layout import HISTORY
from fu_flower.store.records import HistoryKind, JsonFile
from fu_flower.store.run import Run
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import size_of, write_bytes, write_json
from fu_flower.utils.hashing import fingerprint

_LATEST = 2
"""How many of a client's sums and last models are kept: one for each checkpoint that is kept."""


class StoredRound(JsonFile):
    """The record of one round of training.

    Attributes:
        number: The round, from 1.
        shares: Each participant's weight in the round's average. They add up to 1.
        norms: The length of each participant's update.
    """

    number: int
    shares: dict[str, float]
    norms: dict[str, float]

    REMEDY: ClassVar[str] = "Choose a method that needs no stored updates, or restore it"


def vectors_stored(kinds: Collection[HistoryKind], clients: int, a_round: int, rounds: int) -> int:
    """Return how many vectors a training leaves on disk, at most."""
    latest = min(_LATEST * clients, rounds * a_round)
    counts = {
        HistoryKind.UPDATES: rounds * a_round,
        HistoryKind.FIRST_ROUND: a_round + 1,
        HistoryKind.SUMS: 2 * latest,  # With the server's momentum, each has a velocity.
        HistoryKind.LAST_MODELS: latest,
    }
    return sum(counts[kind] for kind in kinds)


class History:
    """Writes and reads the `kinds` of update that a run's training stores, up to round `rounds`.

    `momentum` is the server optimiser's.
    """

    def __init__(
        self, run: Run, kinds: Collection[HistoryKind], rounds: int, momentum: float = 0.0
    ) -> None:
        run.note_use([DataVersion(client.id) for client in run.record.clients])
        self._momentum = momentum
        self._run, self._kinds, self._rounds = run, kinds, rounds
        self._folder = run.path / HISTORY

    def record(
        self, number: int, start: Tensor, trained: Mapping[str, Tensor], shares: dict[str, float]
    ) -> None:
        """Add the round that led from `start` to each client's `trained`, before its checkpoint."""
        everyone = (DataVersion(client.id) for client in self._run.record.clients)
        self._run.store.record(self._folder, "stored updates", everyone)
        for kind in self._kinds:
            for stale in (self._folder / kind).glob(f"*/{_name(number)}"):
                stale.unlink()
        if number == 1 and HistoryKind.FIRST_ROUND in self._kinds:
            _write(self._folder / HistoryKind.FIRST_ROUND / "start.safetensors", start)
        norms, self._rounds = {}, number
        for client, local in trained.items():
            update = local - start
            norms[client] = float(update.norm())
            kept = {HistoryKind.UPDATES: update, HistoryKind.LAST_MODELS: local}
            if number == 1:
                kept[HistoryKind.FIRST_ROUND] = update
            if HistoryKind.SUMS in self._kinds:
                self._add_to_sum(client, shares[client] * update)
            for kind in kept.keys() & self._kinds:
                _write(self._of(kind, client) / _name(number), kept[kind])
        content = StoredRound(number=number, shares=shares, norms=norms)
        write_json(self._round_file(number), content.model_dump())

    def prune(self) -> None:
        """Remove the sums and last models that no checkpoint needs any more."""
        for kind in (HistoryKind.SUMS, HistoryKind.LAST_MODELS):
            for client in (self._folder / kind).glob("*"):
                for path in sorted(client.glob("round-*"))[:-_LATEST]:
                    path.unlink()

    def rounds(self) -> Iterator[StoredRound]:
        """Yield the rounds in order."""
        for number in range(1, self._rounds + 1):
            yield StoredRound.read(self._round_file(number))

    def is_complete(self) -> bool:
        """Return whether every round has its record."""
        return all(self._round_file(n).exists() for n in range(1, self._rounds + 1))

    def start(self) -> Tensor:
        """Return the weights before the first round."""
        return _read(self._kind(HistoryKind.FIRST_ROUND) / "start.safetensors")

    def update(self, number: int, client: str, kind: HistoryKind = HistoryKind.UPDATES) -> Tensor:
        """Return a client's weights after a round, less those that it was sent."""
        return _read(self._of(kind, client) / _name(number))

    def latest(self, kind: HistoryKind, client: str) -> Tensor | None:
        """Return a client's running sum or last model, unless it never took part."""
        path = self._latest_file(kind, client)
        return _read(path) if path else None

    def contribution(self, client: str) -> Tensor | None:
        """Return all that a client's updates added to the weights, at a server rate of 1.

        With momentum, an update goes on adding in every later round. It needs `SUMS`.
        """
        total = self.latest(HistoryKind.SUMS, client)
        if total is None or not self._momentum:
            return total
        return (total - self._momentum * self._velocity(client)) / (1 - self._momentum)

    def size(self) -> int:
        """Return the bytes on disk."""
        return sum(size_of(self._folder / kind) for kind in self._kinds)

    def _add_to_sum(self, client: str, update: Tensor) -> None:
        before = self.latest(HistoryKind.SUMS, client)
        vectors = {"vector": update + (0 if before is None else before)}
        if self._momentum:
            vectors["velocity"] = update + (0 if before is None else self._velocity(client))
        write_bytes(self._of(HistoryKind.SUMS, client) / _name(self._rounds), save(vectors))

    def _velocity(self, client: str) -> Tensor:
        """Return a client's part of the server's momentum, decayed to the last round."""
        path = Path(str(self._latest_file(HistoryKind.SUMS, client)))
        since = self._rounds - int(path.stem.removeprefix("round-"))
        return self._momentum**since * _read(path, "velocity")

    def _latest_file(self, kind: HistoryKind, client: str) -> Path | None:
        paths = self._of(kind, client).glob("round-*")
        return max((path for path in paths if path.name <= _name(self._rounds)), default=None)

    def _kind(self, kind: HistoryKind) -> Path:
        if kind not in self._kinds:
            raise BadInput(f"The method reads {kind}, which its `keeps` does not declare.")
        return self._folder / kind

    def _of(self, kind: HistoryKind, client: str) -> Path:
        return self._kind(kind) / fingerprint(client)

    def _round_file(self, number: int) -> Path:
        return self._folder / "rounds" / f"{number:06d}.json"


def _name(number: int) -> str:
    return f"round-{number:06d}.safetensors"


def _write(path: Path, vector: Tensor) -> None:
    write_bytes(path, save({"vector": vector}))


def _read(path: Path, name: str = "vector") -> Tensor:
    try:
        return load_file(path)[name]
    except (OSError, SafetensorError) as error:
        raise BadInput(
            f"{path} is missing or cut short. Restore it from a backup, or choose another method."
        ) from error


_IN_MEMORY = 64 << 20


class SpooledUpdates(Mapping[str, Tensor]):
    """Maps each client to a float32 vector. Past 64 MB they go to a temporary file in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY, dir=str(folder))  # noqa: SIM115
        self._places: dict[str, tuple[int, int]] = {}
        weakref.finalize(self, self._file.close)

    def put(self, client: str, vector: Tensor) -> None:
        """Add a vector."""
        self._places[client] = self._file.seek(0, 2), len(vector)
        self._file.write(vector.float().contiguous().numpy().data)

    def arrange(self, clients: list[str]) -> None:
        """Keep those of `clients` that are here, in that order."""
        self._places = {
            client: self._places[client] for client in clients if client in self._places
        }

    def __getitem__(self, client: str) -> Tensor:
        offset, length = self._places[client]
        vector = torch.empty(length)
        self._file.seek(offset)
        self._file.readinto(vector.numpy().data)
        return vector

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
