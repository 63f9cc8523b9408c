"""One round of federated averaging: sampling, deadlines, failures and aggregation."""

import math
import statistics
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.engine import UpdateSum, Weights
from fu_flower.engine.sums import FIGURES, Sum
from fu_flower.federation import Dispatch, Outcome, protocol
from fu_flower.federation.protocol import ModelInstruction, Reply, Train, Update
from fu_flower.models.networks import frozen_names
from fu_flower.models.scaling import lacks_scaling
from fu_flower.settings import Settings
from fu_flower.store.history import SpooledUpdates
from fu_flower.store.model import Model
from fu_flower.strategies.context import ClientConfig, StrategyContext, handler_name
from fu_flower.strategies.training.learning_rates import rate_factor
from fu_flower.strategies.training.loop import RoundLoop, RoundResult
from fu_flower.strategies.training.scaling import with_members_scaling
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.importing import is_ours
from fu_flower.utils.progress import log

_NO_COUNTS = torch.zeros(2, dtype=torch.int64)
_WEIGHTS_A_REPLY = 8_000_000
"""Single clients' weights come back in replies of this size, to bound the server's memory."""


_MOST_ATTEMPTS = 32


class _GivenUp(RunFailed):
    """Raised when a round's masks cannot cancel, as a site has dropped out."""


class RoundHooks(Protocol):
    """The decisions in a round that a method may take over from its trainer."""

    def sample(self, server_round: int) -> list[str]: ...
    def client_weight(self, client: str) -> float: ...
    def server_step(self, server_round: int, weights: Weights) -> None: ...
    def combine(self, updates: UpdateSum, delivered: float) -> Weights: ...


class Linear(NamedTuple):
    """A server optimiser whose step is `rate` times a sum of updates that decays by `momentum`."""

    rate: float = 1.0
    momentum: float = 0.0


@dataclass
class RoundState:
    """The round in progress.

    Flower's interface parts a round into `configure_train` and `aggregate_train`, which take no
    argument in which the first could hand this to the second.
    """

    start: Weights = field(default_factory=dict)
    client_weights: dict[str, float] = field(default_factory=dict)
    client_models: Mapping[str, Tensor] = field(default_factory=dict)
    training: Dispatch[Train, Update] | None = None
    scoring: Dispatch[ModelInstruction, Reply] | None = None

    @property
    def clients(self) -> list[str]:
        """The clients that take part, and after aggregation those that delivered."""
        return list(self.client_weights)


class FedAvg(RoundLoop):
    """Federated averaging (McMahan et al., 2017), as a Flower strategy.

    A server optimiser is a subclass that overrides `optimise`.

    Args:
        context: The stage of the run that it trains.
        client_config: What the clients do in each round. By default they train as usual.
    """

    def __init__(self, context: StrategyContext, client_config: ClientConfig | None = None) -> None:
        super().__init__(context)
        self.client_config = client_config or ClientConfig()
        self.hooks: RoundHooks = self
        self.state = RoundState()
        self._attempt = 0

    def sample(self, server_round: int) -> list[str]:
        """Return the clients that train in a round: a seeded `train.fraction` of the members."""
        members = sorted(self.context.members)
        fraction = 1 if self.client_config.require_all else self.settings.train.fraction
        count = max(1, round(fraction * len(members)))
        rng = np.random.default_rng(self.seed(server_round, "sample"))
        drawn = {members[position] for position in rng.permutation(len(members))[:count]}
        return [client for client in self.context.members if client in drawn]

    def client_weight(self, client: str) -> float:
        """Return a client's weight in the average: its number of training samples.

        A real site could declare any, so `sites.weight-cap` limits that.
        """
        members = self.context.members
        if not self.settings.is_remote:
            return members[client].examples
        others = [other.examples for name, other in members.items() if name != client]
        cap = self.settings.sites.weight_cap * statistics.median(others or [math.inf])
        return min(members[client].examples, cap or math.inf)

    def decay(self, server_round: int) -> float:
        """Return the factor on the learning rate in a round."""
        train, length = self.settings.train, self.schedule_rounds
        is_ordinary = self.client_config.is_ordinary
        scheduled = rate_factor(train, server_round, length) if length and is_ordinary else 1.0
        return scheduled * float(train.lr_decay ** (server_round - 1))

    def server_step(self, server_round: int, weights: Weights) -> None:
        """Do the server's own work while the clients train from `weights`. FedAvg has none."""

    def combine(self, updates: UpdateSum, delivered: float) -> Weights:
        """Return the next global weights.

        Args:
            updates: The weighted sum of the clients' changes to `updates.start`.
            delivered: The total weight in that sum. It is below 1 if clients failed.
        """
        return self.step_toward(updates.start, updates.apply(1 / delivered))

    def step_toward(self, start: Weights, mean: Weights) -> Weights:
        """Return the weights after the server optimiser's step from `start` toward `mean`.

        Buffers, such as BatchNorm's statistics, are taken from `mean` as they are.
        """
        if self.linear_form(self.settings) == Linear() or not self.client_config.is_ordinary:
            return mean
        before = self.vectors.flatten(start)
        step = self.optimise(self.vectors.flatten(mean) - before)
        return self.vectors.unflatten(mean, before + step)

    def optimise(self, update: Tensor) -> Tensor:
        """Return the server's step. FedAvg's is the update itself.

        Keep what later rounds need as tensors in `self.optimiser_state`. It is checkpointed, and
        is empty in the first round and after a request.

        Args:
            update: The clients' mean change to the trainable parameters, as one vector.
        """
        return update

    @classmethod
    def linear_form(cls, settings: Settings) -> Linear | None:
        """Return the optimiser's rate and momentum, or None if its step is not linear."""
        return Linear() if cls.optimise is FedAvg.optimise else None

    def round(self, grid: Grid, model: Model, server_round: int) -> RoundResult:
        """Have the sampled clients train `model`, and combine their updates.

        Raises:
            RunFailed: Fewer clients delivered than `train.quorum` asks for.
        """
        self.context.note(model)
        if lacks_scaling(model.weights):
            model = with_members_scaling(self.context, grid, model)
        self.architecture, router = model.architecture, self.context.router
        traffic, began = router.traffic, time.perf_counter()
        arrays, metrics = self._exchange(grid, ArrayRecord(model.weights), server_round)
        state = self.state
        seconds = metrics["seconds"] = time.perf_counter() - began
        metrics["bytes"] = router.traffic - traffic
        sources = self.context.run.record.sources(state.client_weights)
        trained = model.replace(
            weights=arrays.to_torch_state_dict(),
            ancestry=model.ancestry.union(sources),
            rounds=server_round,
            seconds=model.seconds + seconds,
        )
        if lineage := self.context.lineage:
            lineage.sources.update(sources)
        if lineage and self._is_unmodified():
            lineage.known[trained.hash] = lineage.ancestry_of(model.hash).union(sources)
        return RoundResult(trained, metrics, state.client_weights, state.client_models)

    def _exchange(
        self, grid: Grid, arrays: ArrayRecord, server_round: int
    ) -> tuple[ArrayRecord, MetricRecord]:
        """Return a round's result. If a site drops out under masks, the others train it anew.

        They get another seed for that, since a site answers each sum for one set of sites only.
        """
        for self._attempt in range(_MOST_ATTEMPTS):
            messages = self.configure_train(server_round, arrays, self.train_config, grid)
            step = partial(self.hooks.server_step, server_round, self.state.start)
            first_step = None if self._attempt else step
            with suppress(_GivenUp):
                replies = self.context.router.send(grid, messages, self.settings, first_step)
                return self.aggregate_train(server_round, replies)
        raise RunFailed(
            f"Round {server_round} was given up {_MOST_ATTEMPTS} times, as sites kept dropping "
            "out. Repeat the command when they are steady."
        )

    def score(self, grid: Grid, model: Model) -> MetricRecord:
        """Return the accuracy of `model` on the members' validation splits, as `val_acc`.

        In a round the clients score the model that they receive, so only the last needs this.
        """
        if not self.client_config.evaluate:
            return MetricRecord()
        self.architecture, arrays = model.architecture, ArrayRecord(model.weights)
        messages = self.configure_evaluate(model.rounds, arrays, ConfigRecord(), grid)
        replies = self.context.router.send(grid, messages, self.settings)
        return self.aggregate_evaluate(model.rounds, replies)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Return the messages of a round. The clients find `config` in `instruction.config`."""
        sampled = self.hooks.sample(server_round)
        local, train, router = self.client_config, self.settings.train, self.context.router
        weights = {client: self.hooks.client_weight(client) for client in sampled}
        start, total = arrays.to_torch_state_dict(), math.fsum(weights.values())
        weights = {client: weight / total for client, weight in weights.items()}

        def instruction(clients: list[str]) -> Train:
            return Train(
                settings=self.settings,
                architecture=self.architecture,
                tensors=start,
                extras=local.extra_tensors,
                seed=self.seed(server_round, *[self._attempt] * bool(self._attempt)),
                lr=(local.lr or train.lr) * self.decay(server_round),
                epochs=local.epochs or train.epochs,
                client_weights=weights if router.masks else {c: weights[c] for c in clients},
                return_models=local.return_models,
                handler=handler_name(local.handler) if local.handler else None,
                config=dict(config) | local.values,
            )

        steps = {c: math.ceil(self.context.members[c].examples / train.batch_size) for c in sampled}
        at_most = max(1, _WEIGHTS_A_REPLY // self.vectors.length) if local.return_models else None
        layout = None if local.return_models else dict[str, tuple[int, ...]]()
        dispatch = router.dispatch(grid, protocol.TRAIN, instruction, steps, at_most, layout)
        if dispatch.cohort:  # Once sites have answered, they would not with another set.
            self._check_quorum(server_round, Outcome(failures=dispatch.left_out), len(sampled))
        self.state = RoundState(start, weights, training=dispatch)
        return dispatch.messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        """Return the next weights and the round's metrics. Updates are summed as they arrive."""
        state, planned = self.state, self.state.client_weights
        assert state.training, "configure_train comes first"
        updates = UpdateSum(state.start, frozen=frozen_names(self.architecture))
        zeros = {"update": updates.total, "loss": FIGURES.zeros(), "validation": _NO_COUNTS}
        models = SpooledUpdates(self.context.run.path)

        def keep_models(clients: list[str], reply: Update) -> None:
            for client in clients if self.client_config.return_models else ():
                models.put(client, reply.extras[f"of {client}"])

        router = self.context.router
        outcome = router.collect(state.training, replies, zeros, self._has_models, keep_models)
        served = outcome.by_client
        self._check_quorum(server_round, outcome.faults or outcome, len(planned))
        where = f"{self.context.stage.title}, round {server_round}"
        if outcome.faults:
            if causes := outcome.faults.explain():
                log.warning("%s is trained anew without %s.", where, causes)
            raise _GivenUp
        if outcome.failures:
            log.warning("%s goes on without %s.", where, outcome.explain())
        delivered = math.fsum(planned[client] for client in served)
        state.client_weights = {c: planned[c] / delivered for c in planned if c in served}
        models.arrange(state.clients)
        state.client_models, state.training, updates.total = models, None, outcome.total["update"]
        metrics = MetricRecord({"loss": float(FIGURES.decode(outcome.total["loss"])) / delivered})
        metrics.update(_accuracy("val_acc_before", outcome.total))
        return ArrayRecord(self.hooks.combine(updates, delivered)), metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Return the messages that ask every member to validate `arrays`."""
        weights = arrays.to_torch_state_dict()
        instruction = ModelInstruction(
            settings=self.settings, architecture=self.architecture, tensors=weights
        )
        work = {client.id: client.examples for client in self.context.members.values()}
        self.state.scoring = self.context.router.dispatch(
            grid, protocol.SCORE, instruction, work, layout={}
        )
        return self.state.scoring.messages

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        """Return `val_acc` over all validation samples, or nothing if there are none."""
        assert self.state.scoring, "configure_evaluate comes first"
        outcome = self.context.router.collect(
            self.state.scoring, replies, {"validation": _NO_COUNTS}
        )
        return _accuracy("val_acc", outcome.total)

    def keeps_best(self) -> bool:
        """Return whether `train` ends with the round that validated best."""
        return self.settings.train.keep == "best" and self.client_config.evaluate

    def _is_unmodified(self) -> bool:
        """Return whether a round depends on nothing but its start and its clients' data."""
        local = self.client_config
        is_stock = is_ours(type(self)) and self.hooks is self
        return is_stock and not (local.handler or local.extra_tensors)

    def _has_models(self, clients: list[str], reply: Update) -> bool:
        """Return whether a reply has each client's own weights, if those were asked for."""
        asked = clients if self.client_config.return_models else ()
        vectors = (reply.extras.get(f"of {client}", torch.empty(0)) for client in asked)
        return all(v.shape == (self.vectors.length,) and bool(v.isfinite().all()) for v in vectors)

    def _check_quorum(self, server_round: int, outcome: Outcome[Update], sampled: int) -> None:
        where = f"{self.context.stage.title}, round {server_round}"
        delivered = sampled - len(outcome.failures)
        if self.client_config.require_all and delivered < sampled:
            raise RunFailed(f"{where} cannot go on without {outcome.explain()}.")
        if delivered < self.settings.train.quorum * sampled:
            raise RunFailed(
                f"{where}: {delivered} of {sampled} clients delivered, which is below train.quorum "
                f"({outcome.explain()}). Earlier rounds are kept, and the command resumes there."
            )


def _accuracy(name: str, total: Sum) -> MetricRecord:
    """Return the validation accuracy under `name`, or nothing if there are no samples."""
    correct, count = total["validation"].tolist()
    return MetricRecord({name: correct / count} if count else {})
