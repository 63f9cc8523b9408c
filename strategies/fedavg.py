"""The one round loop: sampling, deadlines, failures, aggregation, checkpoints and resume."""

import math
import time
from collections.abc import Callable, Iterable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fu_flower import protocol
from fu_flower.architecture import Architecture
from fu_flower.engine import Hardware, UpdateSum, Weights, choose_device
from fu_flower.errors import RunFailed
from fu_flower.hashing import derive_seed
from fu_flower.models import initial_weights
from fu_flower.nodes import Outcome, exchange
from fu_flower.progress import log, track
from fu_flower.protocol import Kind, ModelQuestion, Tally, Train, Update
from fu_flower.store.checkpoints import Checkpoints
from fu_flower.store.metrics import Metrics
from fu_flower.store.model import Model
from fu_flower.strategies.setup import Setup


class FedAvg(Strategy):
    """Federated averaging (McMahan et al., 2017), and the base of every method.

    With a conditioned model it is Algorithm 1 of ZeroFU. A subclass changes what clients do
    (`local_training`), their weights (`weigh`), or the server's part (`meanwhile`, `combine`).
    """

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.settings = setup.settings
        self.architecture = setup.run.record.architecture
        self.epochs = setup.settings.train.epochs
        self._start: Weights = {}
        self._shares: dict[str, float] = {}
        self._contributors: list[str] = []

    def seed(self, *use: object) -> int:
        """Return this stage's seed for one use."""
        stage = self.setup.stage
        return derive_seed(self.settings.seed, stage.name, stage.request, stage.replicate, *use)

    def fresh(self, architecture: Architecture) -> Model:
        """Return a model that has seen no client."""
        return Model(architecture, initial_weights(architecture, self.seed("weights")))

    def hardware(self) -> Hardware:
        """Return where the server's own steps run."""
        return Hardware(choose_device(self.settings.device), graphs=self.settings.engine.graphs)

    def local_training(self) -> Kind[Train, Update]:
        """Return the message that makes a client train."""
        return protocol.TRAIN_ZEROFU if self.architecture.conditioned else protocol.TRAIN_FEDAVG

    def sample(self, server_round: int) -> list[str]:
        """Draw the clients of a round."""
        members = sorted(self.setup.members)
        count = max(1, round(self.settings.train.fraction * len(members)))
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

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        sampled = self.sample(server_round)
        total = math.fsum(map(self.weigh, sampled))
        self._shares = {client: self.weigh(client) / total for client in sampled}
        self._start = arrays.to_torch_state_dict()

        def question(clients: list[str]) -> Train:
            return Train(
                settings=self.settings,
                architecture=self.architecture,
                tensors=self._start,
                seed=self.seed(server_round),
                lr=self.settings.train.lr * self.decay(server_round),
                epochs=self.epochs,
                shares={client: self._shares[client] for client in clients},
            )

        work = {client: self.setup.members[client].examples for client in sampled}
        return self.setup.nodes.address(grid, self.local_training(), question, work)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        outcome = self.setup.nodes.read(self.local_training(), replies)
        updates, validation = UpdateSum(self._start), Tally()
        losses: dict[str, float] = {}
        for clients, answer in outcome.answers:
            try:
                reported = {client: answer.losses[client] for client in clients}
                updates.merge(answer.tensors["sum"])
            except (KeyError, ValueError):
                outcome.failures |= dict.fromkeys(clients, "its update does not fit this model")
            else:
                losses |= reported
                validation = sum(answer.validation.values(), validation)
        self._contributors = [client for client in self._shares if client in losses]
        self._check_quorum(server_round, outcome)
        delivered = math.fsum(self._shares[client] for client in losses)
        loss = math.fsum(self._shares[client] * losses[client] for client in losses) / delivered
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

    def summary(self) -> None:
        log.debug("%s with %d clients", self.setup.stage.title, len(self.setup.members))

    def train(
        self,
        grid: Grid,
        model: Model,
        until: int,
        after_round: Callable[[Model, MetricRecord], None] | None = None,
    ) -> Model:
        """Train `model` to round `until`, or go on from this stage's last checkpoint."""
        checkpoints = Checkpoints(self.setup.folder)
        lines = Metrics(self.setup.run.path, self.setup.folder)
        if latest := checkpoints.latest():
            model = Model.load(latest)
        if model.rounds >= until:
            return model
        self.architecture = model.architecture
        self.summary()
        lines.rewind(model.rounds)
        stage = self.setup.stage
        for server_round in track(stage.title, range(model.rounds + 1, until + 1), model.rounds):
            model, metrics = self._round(grid, model, server_round, last=server_round == until)
            where = {"stage": stage.label, "round": server_round, "clients": self._contributors}
            lines.append(where | dict(metrics))
            model.save(checkpoints.path(server_round))
            checkpoints.prune()
            if after_round:
                after_round(model, metrics)
        return model

    def try_out(self, grid: Grid, model: Model, rounds: int) -> Model:
        """Return what `rounds` more rounds would make of `model`. Nothing is saved."""
        self.architecture = model.architecture
        for server_round in range(1, rounds + 1):
            model, _ = self._round(grid, model, server_round, last=False)
        return model

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float | None = None,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """`train`, in Flower's terms. The settings take the place of the two configs."""
        if timeout is not None:
            train = self.settings.train.model_copy(update={"deadline": timeout})
            self.settings = self.settings.model_copy(update={"train": train})
        result = Result()

        def record(model: Model, metrics: MetricRecord) -> None:
            result.train_metrics_clientapp[model.rounds] = metrics
            if evaluate_fn and (scores := evaluate_fn(model.rounds, ArrayRecord(model.weights))):
                result.evaluate_metrics_serverapp[model.rounds] = scores

        model = Model(self.architecture, initial_arrays.to_torch_state_dict())
        result.arrays = ArrayRecord(self.train(grid, model, num_rounds, record).weights)
        return result

    def _round(
        self, grid: Grid, model: Model, server_round: int, last: bool
    ) -> tuple[Model, MetricRecord]:
        """Clients score the model that they receive, so only the last needs its own exchange."""
        deadline, config = self.settings.train.deadline, ConfigRecord()
        messages = self.configure_train(server_round, ArrayRecord(model.weights), config, grid)
        began = time.perf_counter()
        replies = exchange(
            grid, messages, deadline, lambda: self.meanwhile(server_round, self._start)
        )
        arrays, metrics = self.aggregate_train(server_round, replies)
        seconds = metrics["seconds"] = time.perf_counter() - began
        if last:
            messages = self.configure_evaluate(server_round, arrays, config, grid)
            metrics.update(
                self.aggregate_evaluate(server_round, exchange(grid, messages, deadline))
            )
        return model.but(
            weights=arrays.to_torch_state_dict(),
            ancestry=model.ancestry | set(self._contributors),
            rounds=server_round,
            seconds=model.seconds + seconds,
        ), metrics

    def _check_quorum(self, server_round: int, outcome: Outcome[Update]) -> None:
        where = f"{self.setup.stage.title}, round {server_round}"
        delivered, sampled = len(self._contributors), len(self._shares)
        if delivered < self.settings.train.quorum * sampled:
            raise RunFailed(
                f"{where}: {delivered} of {sampled} clients delivered, which is below train.quorum "
                f"({outcome.explain()}). Earlier rounds are kept, and the command resumes there."
            )
        if outcome.failures:
            log.warning("%s goes on without %s.", where, outcome.explain())
