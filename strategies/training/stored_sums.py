"""Sums over each member's training data, which the run keeps until that data changes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from flwr.serverapp import Grid
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from fu_flower.engine import Weights
from fu_flower.engine.weights import ungroup
from fu_flower.store import lineage
from fu_flower.store.derived import remove
from fu_flower.store.model import Model
from fu_flower.store.records import Client
from fu_flower.strategies.context import StrategyContext
from fu_flower.utils.files import write_bytes
from fu_flower.utils.hashing import fingerprint

_BYTES_A_QUERY = 64e6


@dataclass(frozen=True)
class StoredSums:
    """The sums of one kind.

    Attributes:
        context: Its members give them.
        name: What they are for, and their folder in the run.
        handler: The clients' function that computes them.
        model: What that function is sent.
        zeros: The sums over no sample.
    """

    context: StrategyContext
    name: str
    handler: str
    model: Model
    zeros: Weights

    def collect(self, grid: Grid) -> str:
        """Store the sums that the run lacks, and return which clients sent none, and why."""
        members = self.context.members
        lacking = [client for client in members.values() if not self._stored(client)]
        at_once = max(1, int(_BYTES_A_QUERY // max(own.nbytes for own in self.zeros.values())))
        at_once = len(members) if self.context.settings.is_remote else at_once
        failures: list[str] = []
        for first in range(0, len(lacking), at_once):
            asked = {client.id: client for client in lacking[first : first + at_once]}
            outcome = self.context.query(
                grid, self.handler, asked, self.model, 0, lambda _: {"key": self._key}
            )
            for clients, reply in outcome.replies:
                for client, sums in ungroup(reply.tensors, clients).items():
                    if self._fits(sums):
                        self._store(asked[client], sums)
                    else:
                        outcome.failures[client] = "its sums are not finite, or not this network's"
            failures += filter(None, [outcome.explain()])
        return "; ".join(failures)

    def total(self) -> Weights:
        """Return the sums over all members that have given theirs."""
        total = self.zeros
        for client in self.context.members.values():
            lineage.note_read([client.source or client.id])
            total = total | {name: total[name] + own for name, own in self._stored(client).items()}
        return total

    @cached_property
    def _key(self) -> str:
        return fingerprint(self.model.architecture.model_dump(mode="json"), self.model.hash)

    def _fits(self, sums: Mapping[str, Tensor]) -> bool:
        shapes = {name: zeros.shape for name, zeros in self.zeros.items()}
        is_finite = all(own.isfinite().all() for own in sums.values())
        return is_finite and {name: own.shape for name, own in sums.items()} == shapes

    def _path(self, client: Client) -> Path:
        folder = self.context.run.path / self.name / fingerprint(client.source or client.id)
        return folder / f"{fingerprint(self._key, client.digest)}.safetensors"

    def _stored(self, client: Client) -> Weights:
        """Return a client's sums, or nothing if they are missing, outdated or damaged."""
        try:
            sums = load_file(self._path(client))
        except (FileNotFoundError, SafetensorError):
            return {}
        return sums if self._fits(sums) else {}

    def _store(self, client: Client, sums: Weights) -> None:
        path, sources = self._path(client), [client.source or client.id]
        self.context.run.mark_derived(path.parent, f"sums for {self.name}", sources)
        for outdated in path.parent.glob("*.safetensors"):
            remove(outdated)
        write_bytes(path, save(sums))
