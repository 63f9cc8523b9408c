"""One round of federated averaging: sampling, deadlines, failures and aggregation."""

import math
import time
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.engine import UpdateSum, Weights
from fu_flower.federation import Outcome, protocol, stream_replies
from fu_flower.federation.protocol import (
    AccuracyCount,
    MessageSpec,
    ModelInstruction,
    Train,
    Update,
)
from fu_flower.models import Vectors
from fu_flower.store.model import Model
from fu_flower.store.spooled_updates import SpooledUpdates
from fu_flower.strategies.context import ClientConfig, StrategyContext
from fu_flower.strategies.training.loop import Loop
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.importing import reference_to
from fu_flower.utils.progress import log

_WEIGHTS_A_REPLY = 8_000_000
"""Single clients' weights come back in replies of this size, to bound the server's memory."""


class FedAvg(Loop):
    """Federated averaging (McMahan et al., 2017), and the base of every method.

    With a conditioned model it is Algorithm 1 of ZeroFU. A subclass changes what clients do
    (`local`), their weights (`client_weight`), or the server's part (`server_step`, `combine`).
    """

    def __init__(self, context: StrategyContext, local: ClientConfig | None = None) -> None:
        super().__init__(context)
        self.local = local or ClientConfig()
        self.shares: dict[str, float] = {}
        self.trained: Mapping[str, Tensor] = {}
        """With `local.each`, the vector that each client ended the last round with."""
        self._start: Weights = {}

    @cached_property
    def vectors(self) -> Vectors:
        """Turns this stage's weights into vectors, and back."""
        return Vectors(self.architecture)

    def local_training(self) -> MessageSpec[Train, Update]:
        """Return the message that makes a client train."""
        if handler := self.local.handler:
            return protocol.TRAIN_CUSTOM if callable(handler) else handler
        return protocol.TRAIN_ZEROFU if self.architecture.conditioned else protocol.TRAIN_FEDAVG

    def sample(self, server_round: int) -> list[str]:
        """Draw the clients of a round."""
        members = sorted(self.context.members)
        fraction = 1 if self.local.everyone else self.settings.train.fraction
        count = max(1, round(fraction * len(members)))
        rng = np.random.default_rng(self.seed(server_round, "sample"))
        drawn = {members[position] for position in rng.permutation(len(members))[:count]}
        return [client for client in self.context.members if client in drawn]

    def client_weight(self, client: str) -> float:
        """Return a client's weight in the average."""
        return self.context.members[client].examples

    def decay(self, server_round: int) -> float:
        """Return what is left of the learning rate in a round."""
        return float(self.settings.train.lr_decay ** (server_round - 1))

    def server_step(self, server_round: int, weights: Weights) -> None:
        """Do the server's own work while the clients train from `weights`."""

    def combine(self, updates: UpdateSum, delivered: float) -> Weights:
        """Return the next weights. The shares in `updates` add up to `delivered`."""
        return updates.apply(1 / delivered)

    def round(self, grid: Grid, model: Model, server_round: int) -> tuple[Model, MetricRecord]:
        self.architecture, traffic = model.architecture, self.context.router.traffic
        deadline, config = self.settings.train.deadline, ConfigRecord()
        messages = self.configure_train(server_round, ArrayRecord(model.weights), config, grid)
        began = time.perf_counter()
        replies = stream_replies(
            grid, messages, deadline, lambda: self.server_step(server_round, self._start)
        )
        arrays, metrics = self.aggregate_train(server_round, replies)
        seconds = metrics["seconds"] = time.perf_counter() - began
        metrics["bytes"] = self.context.router.traffic - traffic
        return model.replace(
            weights=arrays.to_torch_state_dict(),
            ancestry=model.ancestry | set(self.contributors),
            rounds=server_round,
            seconds=model.seconds + seconds,
        ), metrics

    def score(self, grid: Grid, model: Model) -> MetricRecord:
        """Clients score the model that they receive, so only the last needs its own exchange."""
        if not self.local.scored:
            return MetricRecord()
        self.architecture, arrays = model.architecture, ArrayRecord(model.weights)
        messages = self.configure_evaluate(model.rounds, arrays, ConfigRecord(), grid)
        replies = stream_replies(grid, messages, self.settings.train.deadline)
        return self.aggregate_evaluate(model.rounds, replies)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        sampled, local, train = self.sample(server_round), self.local, self.settings.train
        total = math.fsum(map(self.client_weight, sampled))
        self.shares = {client: self.client_weight(client) / total for client in sampled}
        self._start = arrays.to_torch_state_dict()

        def instruction(clients: list[str]) -> Train:
            return Train(
                settings=self.settings,
                architecture=self.architecture,
                tensors=self._start,
                extras=local.given,
                seed=self.seed(server_round),
                lr=(local.lr or train.lr) * self.decay(server_round),
                epochs=local.epochs or train.epochs,
                shares={client: self.shares[client] for client in clients},
                each=local.each,
                handler=reference_to(local.handler) if callable(local.handler) else None,
            )

        steps = {c: math.ceil(self.context.members[c].examples / train.batch_size) for c in sampled}
        at_most = max(1, _WEIGHTS_A_REPLY // self.vectors.length) if local.each else None
        return self.context.router.address(grid, self.local_training(), instruction, steps, at_most)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        updates, trained = UpdateSum(self._start), SpooledUpdates(self.context.run.path)
        losses: dict[str, float] = {}
        tallies: list[AccuracyCount] = []
        misfits: list[str] = []

        def absorb(clients: list[str], reply: Update) -> None:
            try:
                reported = {client: reply.losses[client] for client in clients}
                own = self._vectors_in(reply, clients) if self.local.each else {}
                updates.merge(reply.tensors["sum"])
            except (KeyError, ValueError):
                return misfits.extend(clients)
            losses.update(reported)
            tallies.extend(reply.validation.values())
            for client, vector in own.items():
                trained.put(client, vector)

        outcome = self.context.router.read(self.local_training(), replies, absorb)
        outcome.failures |= dict.fromkeys(misfits, "its update does not fit this model")
        self.contributors = [client for client in self.shares if client in losses]
        trained.arrange(self.contributors)
        self.trained, validation = trained, sum(tallies, AccuracyCount())
        self._check_quorum(server_round, outcome)
        delivered = math.fsum(self.shares[client] for client in losses)
        loss = math.fsum(self.shares[client] * losses[client] for client in losses) / delivered
        self.shares = {client: self.shares[client] / delivered for client in self.contributors}
        metrics = MetricRecord({"loss": loss})
        if validation.rate is not None:
            metrics["val_acc_before"] = validation.rate
        return ArrayRecord(self.combine(updates, delivered)), metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        weights = arrays.to_torch_state_dict()
        instruction = ModelInstruction(
            settings=self.settings, architecture=self.architecture, tensors=weights
        )
        work = {client.id: client.examples for client in self.context.members.values()}
        return self.context.router.address(grid, protocol.SCORE, lambda clients: instruction, work)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        answers = self.context.router.read(protocol.SCORE, replies).answers
        tally = sum((t for _, reply in answers for t in reply.validation.values()), AccuracyCount())
        return MetricRecord({} if tally.rate is None else {"val_acc": tally.rate})

    def _vectors_in(self, reply: Update, clients: list[str]) -> dict[str, Tensor]:
        own = {client: reply.extras[f"of {client}"].float() for client in clients}
        if any(v.shape != (self.vectors.length,) or not v.isfinite().all() for v in own.values()):
            raise ValueError("not a vector of this model")
        return own

    def _check_quorum(self, server_round: int, outcome: Outcome[Update]) -> None:
        where = f"{self.context.stage.title}, round {server_round}"
        delivered, sampled = len(self.contributors), len(self.shares)
        if self.local.everyone and delivered < sampled:
            raise RunFailed(f"{where} cannot go on without {outcome.explain()}.")
        if delivered < self.settings.train.quorum * sampled:
            raise RunFailed(
                f"{where}: {delivered} of {sampled} clients delivered, which is below train.quorum "
                f"({outcome.explain()}). Earlier rounds are kept, and the command resumes there."
            )
        if outcome.failures:
            log.warning("%s goes on without %s.", where, outcome.explain())
