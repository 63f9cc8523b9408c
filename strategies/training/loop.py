"""The one round loop: checkpoints, metrics and resume."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial

from flwr.app import ArrayRecord, ConfigRecord, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy
from torch import Tensor

from fu_flower.engine import Hardware, Weights
from fu_flower.engine.configuration import hardware_for
from fu_flower.models import Vectors, initial_weights
from fu_flower.models.architecture import Architecture
from fu_flower.store.checkpoints import Checkpoints
from fu_flower.store.layout import BEST_ROUND, OPTIMISER_STATE
from fu_flower.store.metrics import Line, Metrics
from fu_flower.store.model import Model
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
        weights = initial_weights(architecture, seed)
        model = Model(architecture, weights, self.context.run.inherited, start=seed)
        self.context.note(model, is_exact=True)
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
        context, stage = self.context, self.context.stage
        saved, lines = _SavedRounds(context), Metrics(context.run.path, context.folder)
        context.note(model)
        if latest := saved.latest():
            model, self.optimiser_state = latest
        if model.rounds >= until:
            return model
        self.summary()
        lines.rewind(model.rounds)
        keeps_best = self.keeps_best() and not run_round
        best = saved.best_of(lines.read()) if keeps_best else None
        method = stage.label.partition(" ")[0] if stage.method else None
        with tracking(context.run, self.settings, lines, method) as send:
            numbers = range(model.rounds + 1, until + 1)
            shown = track(stage.title, numbers, model.rounds, lambda: self.last_metrics)
            for number, result in self.rounds(model, shown, partial(run_round or self.round, grid)):
                model, metrics = result.model, result.metrics
                if keeps_best or number == until:
                    metrics.update(self.score(grid, model))
                accuracy = metrics.get("val_acc")
                if keeps_best and isinstance(accuracy, float) and accuracy >= (best or (0,))[0]:
                    best = accuracy, number
                    saved.save(model, BEST_ROUND)
                if best and number == until != best[1]:
                    metrics["kept_round"], self.optimiser_state = best[1], {}
                    model = model.replace(weights=saved.load(best[1], BEST_ROUND).weights)
                clients = context.run.record.sources(result.client_weights)
                line = {"stage": stage.label, "round": number, "clients": clients}
                line |= {"replicate": stage.replicate} if stage.replicate else {}
                line = lines.append(line | dict(metrics))
                saved.save_round(model, number, self.optimiser_state)
                if after_round:
                    after_round(model, metrics)
                send(line)
        return model

    def train_unsaved(self, grid: Grid, model: Model, rounds: int) -> Model:
        """Return `model` after `rounds` more rounds, of which nothing is saved."""
        self.optimiser_state = {}
        for _, result in self.rounds(model, range(1, rounds + 1), partial(self.round, grid)):
            model = result.model
        return model

    def rounds(
        self, model: Model, numbers: Iterable[int], run_round: Callable[[Model, int], RoundResult]
    ) -> Iterator[tuple[int, RoundResult]]:
        """Yield each round's number and result, and start the next round from its model."""
        for number in numbers:
            result = run_round(model, number)
            model, self.last_metrics = result.model, result.metrics
            yield number, result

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
        if model.hash == (fresh := self.fresh(self.architecture)).hash:
            model = fresh
        elif not self.context.lineage:
            model = model.replace(ancestry=frozenset(c.id for c in self.context.run.record.clients))
        result.arrays = ArrayRecord(self.train(grid, model, num_rounds, record).weights)
        return result


class _SavedRounds:
    """A stage's checkpoints, with the optimiser's state and the best round beside them.

    Each is a model file with the recorded ancestry, so that a purge finds it.
    """

    def __init__(self, context: StrategyContext) -> None:
        self._context = context

    def latest(self) -> tuple[Model, Weights] | None:
        """Return the last round's model and optimiser state. A request drops that state."""
        if not (path := self._of().latest()):
            return None
        self._context.note(model := Model.load(path), is_exact=True)
        has_state = self._of(OPTIMISER_STATE).path(model.rounds).exists()
        return model, self.load(model.rounds, OPTIMISER_STATE).weights if has_state else {}

    def best_of(self, lines: list[Line]) -> tuple[float, int] | None:
        """Return the accuracy and number of the best round that is kept. The later wins ties."""
        kept = (line for line in lines if self._of(BEST_ROUND).path(line["round"]).exists())
        return max(((x["val_acc"], x["round"]) for x in kept if "val_acc" in x), default=None)

    def load(self, number: int, kind: str) -> Model:
        return Model.load(self._of(kind).path(number))

    def save(self, model: Model, kind: str) -> None:
        self._write(self._context.traced(model), model.rounds, kind)

    def save_round(self, model: Model, number: int, optimiser_state: Weights) -> None:
        """Save a round's optimiser state, and then its model."""
        model = self._context.traced(model)
        if optimiser_state:
            self._write(model.replace(weights=optimiser_state), number, OPTIMISER_STATE)
        else:
            self._of(OPTIMISER_STATE).path(number).unlink(missing_ok=True)
        self._write(model, number)

    def _write(self, model: Model, number: int, kind: str = "") -> None:
        model.save(self._of(kind).path(number), store=self._context.run.store)
        self._of(kind).prune()

    def _of(self, kind: str = "") -> Checkpoints:
        return Checkpoints(self._context.folder / kind)
