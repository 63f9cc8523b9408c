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
from fu_flower.federation import Outcome, arrivals, protocol
from fu_flower.federation.protocol import Kind, ModelQuestion, Tally, Train, Update
from fu_flower.models import Vectors
from fu_flower.store.model import Model
from fu_flower.store.spooled_updates import Shelf
from fu_flower.strategies.context import Local, Setup
from fu_flower.strategies.training.loop import Loop
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.importing import reference_to
from fu_flower.utils.progress import log

_WEIGHTS_A_REPLY = 8_000_000
"""Single clients' weights come back in replies of this size, to bound the server's memory."""


class FedAvg(Loop):
    """Federated averaging (McMahan et al., 2017), and the base of every method.

    With a conditioned model it is Algorithm 1 of ZeroFU. A subclass changes what clients do
    (`local`), their weights (`weigh`), or the server's part (`meanwhile`, `combine`).
    """

    def __init__(self, setup: Setup, local: Local | None = None) -> None:
        super().__init__(setup)
        self.local = local or Local()
        self.shares: dict[str, float] = {}
        self.trained: Mapping[str, Tensor] = {}
        """With `local.each`, the vector that each client ended the last round with."""
        self._start: Weights = {}

    @cached_property
    def vectors(self) -> Vectors:
        """Turns this stage's weights into vectors, and back."""
        return Vectors(self.architecture)

    def local_training(self) -> Kind[Train, Update]:
        """Return the message that makes a client train."""
        if handler := self.local.handler:
            return protocol.TRAIN_CUSTOM if callable(handler) else handler
        return protocol.TRAIN_ZEROFU if self.architecture.conditioned else protocol.TRAIN_FEDAVG

    def sample(self, server_round: int) -> list[str]:
        """Draw the clients of a round."""
        members = sorted(self.setup.members)
        fraction = 1 if self.local.everyone else self.settings.train.fraction
        count = max(1, round(fraction * len(members)))
        rng = np.random.default_rng(self.seed(server_round, "sample"))
        drawn = {members[position] for position in rng.permutation(len(members))[:count]}
        return [client for client in self.setup.members if client in drawn]

    def weigh(self, client: str) -> float:
        """Return a client's weight in the average."""
        return self.setup.members[client].examples

    def decay(self, server_round: int) -> float:
        """Return what is left of the learning rate in a round."""
        return float(self.settings.train.lr_decay ** (server_round - 1))

    def meanwhile(self, server_round: int, weights: Weights) -> None:
        """Do the server's own work while the clients train from `weights`."""

    def combine(self, updates: UpdateSum, delivered: float) -> Weights:
        """Return the next weights. The shares in `updates` add up to `delivered`."""
        return updates.apply(1 / delivered)

    def round(self, grid: Grid, model: Model, server_round: int) -> tuple[Model, MetricRecord]:
        self.architecture, traffic = model.architecture, self.setup.nodes.traffic
        deadline, config = self.settings.train.deadline, ConfigRecord()
        messages = self.configure_train(server_round, ArrayRecord(model.weights), config, grid)
        began = time.perf_counter()
        replies = arrivals(
            grid, messages, deadline, lambda: self.meanwhile(server_round, self._start)
        )
        arrays, metrics = self.aggregate_train(server_round, replies)
        seconds = metrics["seconds"] = time.perf_counter() - began
        metrics["bytes"] = self.setup.nodes.traffic - traffic
        return model.but(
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
        replies = arrivals(grid, messages, self.settings.train.deadline)
        return self.aggregate_evaluate(model.rounds, replies)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        sampled, local, train = self.sample(server_round), self.local, self.settings.train
        total = math.fsum(map(self.weigh, sampled))
        self.shares = {client: self.weigh(client) / total for client in sampled}
        self._start = arrays.to_torch_state_dict()

        def question(clients: list[str]) -> Train:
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

        steps = {c: math.ceil(self.setup.members[c].examples / train.batch_size) for c in sampled}
        at_most = max(1, _WEIGHTS_A_REPLY // self.vectors.length) if local.each else None
        return self.setup.nodes.address(grid, self.local_training(), question, steps, at_most)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        updates, trained = UpdateSum(self._start), Shelf(self.setup.run.path)
        losses: dict[str, float] = {}
        tallies: list[Tally] = []
        misfits: list[str] = []

        def absorb(clients: list[str], answer: Update) -> None:
            try:
                reported = {client: answer.losses[client] for client in clients}
                own = self._vectors_in(answer, clients) if self.local.each else {}
                updates.merge(answer.tensors["sum"])
            except (KeyError, ValueError):
                return misfits.extend(clients)
            losses.update(reported)
            tallies.extend(answer.validation.values())
            for client, vector in own.items():
                trained.put(client, vector)

        outcome = self.setup.nodes.read(self.local_training(), replies, absorb)
        outcome.failures |= dict.fromkeys(misfits, "its update does not fit this model")
        self.contributors = [client for client in self.shares if client in losses]
        trained.arrange(self.contributors)
        self.trained, validation = trained, sum(tallies, Tally())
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
        question = ModelQuestion(
            settings=self.settings, architecture=self.architecture, tensors=weights
        )
        work = {client.id: client.examples for client in self.setup.members.values()}
        return self.setup.nodes.address(grid, protocol.SCORE, lambda clients: question, work)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        answers = self.setup.nodes.read(protocol.SCORE, replies).answers
        tally = sum((t for _, answer in answers for t in answer.validation.values()), Tally())
        return MetricRecord({} if tally.rate is None else {"val_acc": tally.rate})

    def _vectors_in(self, answer: Update, clients: list[str]) -> dict[str, Tensor]:
        own = {client: answer.extras[f"of {client}"].float() for client in clients}
        if any(v.shape != (self.vectors.length,) or not v.isfinite().all() for v in own.values()):
            raise ValueError("not a vector of this model")
        return own

    def _check_quorum(self, server_round: int, outcome: Outcome[Update]) -> None:
        where = f"{self.setup.stage.title}, round {server_round}"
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
