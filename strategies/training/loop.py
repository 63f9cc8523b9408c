"""The one round loop: checkpoints, metrics and resume."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property

from flwr.app import ArrayRecord, ConfigRecord, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy
from torch import Tensor

from fu_flower.engine import Hardware
from fu_flower.engine.configuration import hardware_for
from fu_flower.models import Vectors, initial_weights
from fu_flower.models.architecture import Architecture
from fu_flower.store import lineage
from fu_flower.store.checkpoints import Checkpoints, inherited_ancestry
from fu_flower.store.metrics import Metrics
from fu_flower.store.model import Model
from fu_flower.store.training_state import BestRound, load_optimiser_state, save_optimiser_state
from fu_flower.strategies.context import StrategyContext
from fu_flower.trackers.delivery import tracking
from fu_flower.utils.progress import log, track

AfterRound = Callable[[Model, MetricRecord], None]


@dataclasses.dataclass(frozen=True)
class RoundResult:
    """What one round gave.

    Attributes:
        model: The model after the round.
        metrics: The round's line in `metrics.jsonl`.
        client_weights: The weight in the average of each client that delivered. They add up to 1.
        client_models: With `ClientConfig.return_models`, each client's trained parameters as one
            vector.
    """

    model: Model
    metrics: MetricRecord
    client_weights: dict[str, float]
    client_models: Mapping[str, Tensor]

    def with_model(self, model: Model) -> "RoundResult":
        """Return the same round with another model as its outcome."""
        return dataclasses.replace(self, model=model)


RoundFunction = Callable[[Grid, Model, int], RoundResult]


class RoundLoop(Strategy):
    """Repeats `round`, and saves each so that an interrupted training goes on where it was."""

    def __init__(self, context: StrategyContext) -> None:
        self.context = context
        self.settings = context.settings
        self.architecture = context.architecture or context.run.record.architecture
        self.train_config = ConfigRecord()
        self.optimiser_state: dict[str, Tensor] = {}
        self.last_metrics = MetricRecord()
        self.schedule_rounds: int | None = (
            self.settings.train.schedule_rounds or self.settings.train.rounds
        )

    @abstractmethod
    def round(self, grid: Grid, model: Model, server_round: int) -> RoundResult:
        """Train `model` for one round."""

    @abstractmethod
    def score(self, grid: Grid, model: Model) -> MetricRecord:
        """Return how `model` does on the clients' validation splits."""

    @abstractmethod
    def keeps_best(self) -> bool:
        """Return whether `train` ends with the round that validated best."""

    @cached_property
    def vectors(self) -> Vectors:
        """Turns this stage's weights into vectors, and back."""
        return Vectors(self.architecture)

    def seed(self, *use: object) -> int:
        """Return this stage's seed for one use, which any JSON values name."""
        return self.context.stage.seed(self.settings.seed, *use)

    def fresh(self, architecture: Architecture) -> Model:
        """Return a model of `architecture` that derives from no client."""
        seed = self.context.stage.weights_seed(self.settings.seed)
        model = Model(
            architecture, initial_weights(architecture, seed), inherited_ancestry(architecture)
        )
        if recorded := lineage.current():
            recorded.known[model.hash] = model.ancestry
        return model

    def hardware(self) -> Hardware:
        """Return the device on which the server's own steps run."""
        return dataclasses.replace(hardware_for(self.settings), workers=1)

    def summary(self) -> None:
        """Log the stage and its number of clients."""
        log.debug("%s with %d clients", self.context.stage.title, len(self.context.members))

    def train(
        self,
        grid: Grid,
        model: Model,
        until: int,
        after_round: AfterRound | None = None,
        run_round: RoundFunction | None = None,
    ) -> Model:
        """Train to round `until`, going on from this stage's last checkpoint if it has one.

        Args:
            grid: Flower's grid.
            model: Where training starts. Its `rounds` count as done.
            until: The number of the last round.
            after_round: Called with each round's model and metrics, once they are saved.
            run_round: Takes the place of `round`. `train.keep` then has no effect.

        Returns:
            The model after the last round.

        Raises:
            RunFailed: Too few clients delivered in a round. Earlier rounds are kept.
        """
        checkpoints, stage = Checkpoints(self.context.folder), self.context.stage
        lines = Metrics(self.context.run.path, self.context.folder)
        if latest := checkpoints.latest():
            model = Model.load(latest)
            self.optimiser_state = load_optimiser_state(self.context.folder, model.rounds)
        if model.rounds >= until:
            return model
        self.summary()
        lines.rewind(model.rounds)
        best = (
            BestRound(self.context.folder, lines) if self.keeps_best() and not run_round else None
        )
        rounds = range(model.rounds + 1, until + 1)
        method = stage.label.partition(" ")[0] if stage.method else None
        with tracking(self.context.run, self.settings, lines, method) as send:
            for server_round in track(stage.title, rounds, model.rounds, lambda: self.last_metrics):
                result = (run_round or self.round)(grid, model, server_round)
                model, metrics = result.model, result.metrics
                clients = self.context.run.record.sources(result.client_weights)
                if best or server_round == until:
                    metrics.update(self.score(grid, model))
                if best:
                    best.offer(model, metrics.get("val_acc"))
                    if server_round == until and (kept := best.instead_of(model)):
                        metrics["kept_round"] = kept.rounds
                        model, self.optimiser_state = model.replace(weights=kept.weights), {}
                where = {"stage": stage.label, "round": server_round, "clients": clients}
                self.last_metrics = metrics
                replicate = {"replicate": stage.replicate} if stage.replicate else {}
                line = lines.append(where | replicate | dict(metrics))
                save_optimiser_state(self.context.folder, model, self.optimiser_state)
                model.save(checkpoints.path(server_round))
                checkpoints.prune()
                if after_round:
                    after_round(model, metrics)
                send(line)
        return model

    def train_unsaved(self, grid: Grid, model: Model, rounds: int) -> Model:
        """Return `model` after `rounds` more rounds, of which nothing is saved."""
        self.optimiser_state = {}
        for server_round in range(1, rounds + 1):
            result = self.round(grid, model, server_round)
            model, self.last_metrics = result.model, result.metrics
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
        """Run `train` through Flower's interface for strategies.

        Args:
            grid: Flower's grid.
            initial_arrays: The first weights. Unless they are those of `fresh`, their origin is
                unknown, so they count as derived from all the run's clients.
            num_rounds: The number of the last round.
            timeout: Takes the place of `train.deadline`.
            train_config: Values that a handler finds in `instruction.config`.
            evaluate_config: Not used, since validation has no options.
            evaluate_fn: Scores each round's weights on the server.

        Returns:
            The last weights, and each round's metrics.
        """
        if timeout is not None:
            train = self.settings.train.model_copy(update={"deadline": timeout})
            self.settings = self.settings.model_copy(update={"train": train})
        self.train_config, result = train_config or ConfigRecord(), Result()

        def record(model: Model, metrics: MetricRecord) -> None:
            result.train_metrics_clientapp[model.rounds] = metrics
            if evaluate_fn and (scores := evaluate_fn(model.rounds, ArrayRecord(model.weights))):
                result.evaluate_metrics_serverapp[model.rounds] = scores

        model = Model(self.architecture, initial_arrays.to_torch_state_dict())
        if model.hash != self.fresh(self.architecture).hash:
            model = model.replace(ancestry=frozenset(c.id for c in self.context.run.record.clients))
        result.arrays = ArrayRecord(self.train(grid, model, num_rounds, record).weights)
        return result
