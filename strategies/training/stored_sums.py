"""Sums over each member's training data, which the run keeps, and the scaling that they give."""

from dataclasses import dataclass
from functools import cached_property

import torch
from flwr.serverapp import Grid

from fu_flower.clients import scaling
from fu_flower.engine import Weights
from fu_flower.engine.sums import FixedPoint, Sum
from fu_flower.engine.weights import ungroup
from fu_flower.models.scaling import fitted
from fu_flower.store.model import Model
from fu_flower.store.records import Client
from fu_flower.store.statistics import ClientStatistics
from fu_flower.strategies.context import Handler, StrategyContext
from fu_flower.tasks import task_of
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log

_BYTES_A_QUERY = 64e6
_SQUARES_OF_FLOAT32 = FixedPoint(15)


@dataclass(frozen=True)
class StoredSums:
    """The sums of one kind.

    Attributes:
        context: Its members give them.
        name: What they are for, and their folder in the run.
        handler: The clients' function that computes them.
        model: What that function is sent.
        shapes: The shape of each sum.
        fixed_point: The whole numbers in which they are added up.
    """

    context: StrategyContext
    name: str
    handler: Handler
    model: Model
    shapes: dict[str, tuple[int, ...]]
    fixed_point: FixedPoint

    def collect(self, grid: Grid) -> str:
        """Store the sums that the run lacks, and return which clients sent none, and why."""
        lacking = [client for client in self._members if not self._fits(self._stored.load(client))]
        size = 8 * max(torch.Size(shape).numel() for shape in self.shapes.values())
        at_once = len(self._members) if self.context.settings.is_remote else _BYTES_A_QUERY // size
        at_once, failures = max(1, int(at_once)), []
        for first in range(0, len(lacking), at_once):
            asked = {client.id: client for client in lacking[first : first + at_once]}
            outcome = self.context.query(
                grid, self.handler, asked, self.model, 0, lambda _: {"key": self._key}
            )
            for clients, reply in outcome.replies:
                for client, sums in ungroup(reply.tensors, clients).items():
                    if self._fits(sums):
                        self._stored.save(asked[client], sums)
                    else:
                        outcome.failures[client] = "its sums are not finite, or not this network's"
            failures.append(outcome.explain())
        return "; ".join(filter(None, failures))

    def total(self) -> Weights:
        """Return the float64 sums over all members that have given theirs."""
        total = Sum({name: self.fixed_point.zeros(*shape) for name, shape in self.shapes.items()})
        for client in self._members:
            if self._fits(sums := self._stored.load(client)):
                total.add({name: self.fixed_point.encode(value) for name, value in sums.items()})
        if self.context.lineage:
            self.context.lineage.note([client.version for client in self._members])
        return {name: self.fixed_point.decode(total[name]) for name in self.shapes}

    @cached_property
    def _members(self) -> list[Client]:
        """Those of the context's members that are clients. A part keeps no sums."""
        return [member for member in self.context.members.values() if isinstance(member, Client)]

    @cached_property
    def _key(self) -> str:
        return fingerprint(self.model.architecture.key, self.model.hash)

    @cached_property
    def _stored(self) -> ClientStatistics:
        store, kind = self.context.run.store, f"sums for {self.name}"
        return ClientStatistics(store, self.name, kind, (self._key,))

    def _fits(self, sums: Weights) -> bool:
        shapes = {name: tuple(value.shape) for name, value in sums.items()}
        return shapes == self.shapes and all(map(self.fixed_point.holds, sums.values()))


def with_members_scaling(context: StrategyContext, grid: Grid, model: Model) -> Model:
    """Return `model` with the means and spreads of the members' data, if its task has any.

    So a network is never scaled by a leaver's data.
    """
    architecture = context.run.record.architecture
    if not (width := task_of(architecture).scaled_width):
        return model
    blank, shapes = Model(architecture, {}), {"sums": (3, width)}
    sums = StoredSums(context, "scaling", scaling.sums, blank, dict(shapes), _SQUARES_OF_FLOAT32)
    if failures := sums.collect(grid):
        log.warning("The numbers are scaled without %s.", failures)
    if not (total := sums.total()["sums"]).any() and failures:
        raise RunFailed(
            "No client gave the sums by which its numbers are scaled. Repeat the command."
        )
    sources = context.run.record.sources(context.members)
    scaled = model.updated(fitted(total)).replace(ancestry=model.ancestry.union(sources))
    if lineage := context.lineage:
        lineage.known[scaled.hash] = lineage.ancestry_of(model.hash).union(sources)
    return scaled
