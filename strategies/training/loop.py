"""The one round loop: checkpoints, metrics and resume."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace

from flwr.app import ArrayRecord, ConfigRecord, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from fu_flower.engine import Hardware
from fu_flower.engine.configuration import hardware_for
from fu_flower.models import initial_weights
from fu_flower.models.architecture import Architecture
from fu_flower.store.checkpoints import Checkpoints
from fu_flower.store.metrics import Metrics
from fu_flower.store.model import Model
from fu_flower.strategies.context import StrategyContext
from fu_flower.utils.hashing import derive_seed
from fu_flower.utils.progress import log, track


class Loop(Strategy):
    """Repeats `round`, and saves each so that an interrupted training goes on where it was."""

    def __init__(self, context: StrategyContext) -> None:
        self.context = context
        self.settings = context.settings
        self.architecture = context.run.record.architecture
        self.contributors: list[str] = []

    @abstractmethod
    def round(self, grid: Grid, model: Model, server_round: int) -> tuple[Model, MetricRecord]:
        """Return `model` after one more round."""

    @abstractmethod
    def score(self, grid: Grid, model: Model) -> MetricRecord:
        """Return the clients' figures for the last round's model."""

    def seed(self, *use: object) -> int:
        """Return this stage's seed for one use."""
        stage = self.context.stage
        return derive_seed(self.settings.seed, stage.name, stage.request, stage.replicate, *use)

    def fresh(self, architecture: Architecture) -> Model:
        """Return a model that has seen no client."""
        return Model(architecture, initial_weights(architecture, self.seed("weights")))

    def hardware(self) -> Hardware:
        """Return where the server's own steps run."""
        return replace(hardware_for(self.settings), workers=1)

    def summary(self) -> None:
        log.debug("%s with %d clients", self.context.stage.title, len(self.context.members))

    def train(
        self,
        grid: Grid,
        model: Model,
        until: int,
        after_round: Callable[[Model, MetricRecord], None] | None = None,
    ) -> Model:
        """Train `model` to round `until`, or go on from this stage's last checkpoint."""
        checkpoints = Checkpoints(self.context.folder)
        lines = Metrics(self.context.run.path, self.context.folder)
        if latest := checkpoints.latest():
            model = Model.load(latest)
        if model.rounds >= until:
            return model
        self.summary()
        lines.rewind(model.rounds)
        stage = self.context.stage
        for server_round in track(stage.title, range(model.rounds + 1, until + 1), model.rounds):
            model, metrics = self.round(grid, model, server_round)
            if server_round == until:
                metrics.update(self.score(grid, model))
            where = {"stage": stage.label, "round": server_round, "clients": self.contributors}
            lines.append(where | dict(metrics))
            model.save(checkpoints.path(server_round))
            checkpoints.prune()
            if after_round:
                after_round(model, metrics)
        return model

    def train_unsaved(self, grid: Grid, model: Model, rounds: int) -> Model:
        """Return what `rounds` more rounds would make of `model`. Nothing is saved."""
        for server_round in range(1, rounds + 1):
            model, _ = self.round(grid, model, server_round)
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
