"""The training algorithms beside FedAvg, and the one place that chooses a run's.

Each has the meaning of Flower's strategy of its name.
"""

import inspect
import math
from collections.abc import Iterable

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.settings import Settings
from fu_flower.strategies.context import ClientConfig, StrategyContext
from fu_flower.strategies.training.closed_form import ClosedForm
from fu_flower.strategies.training.fedavg import FedAvg, Linear
from fu_flower.utils import importing
from fu_flower.utils.errors import BadInput, unknown


class FedProx(FedAvg):
    """FedAvg whose clients are pulled toward the global weights (Li et al., 2020)."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Return the messages of a round, with `proximal-mu` in their config."""
        if self.client_config.is_ordinary:
            config = ConfigRecord({**config, "proximal-mu": self.settings.train.proximal_mu})
        return super().configure_train(server_round, arrays, config, grid)


class FedAvgM(FedAvg):
    """FedAvg with momentum on the server (Hsu et al., 2019)."""

    @classmethod
    def linear_form(cls, settings: Settings) -> Linear | None:
        form = Linear(settings.train.server_learning_rate, settings.train.server_momentum)
        return form if cls.optimise is FedAvgM.optimise else None

    def optimise(self, update: Tensor) -> Tensor:
        state, train = self.optimiser_state, self.settings.train
        state["momentum"] = train.server_momentum * state.get("momentum", 0) + update
        return train.server_learning_rate * state["momentum"]


class FedAdam(FedAvg):
    """Adam on the server, over the clients' mean update (Reddi et al., 2021)."""

    def optimise(self, update: Tensor) -> Tensor:
        state, train = self.optimiser_state, self.settings.train
        state["steps"] = state.get("steps", torch.tensor(0)) + 1
        state["m"] = train.beta_1 * state.get("m", 0) + (1 - train.beta_1) * update
        state["v"] = self.second_moment(state.get("v", torch.zeros_like(update)), update.square())
        return self.rate(int(state["steps"])) * state["m"] / (state["v"].sqrt() + train.tau)

    def second_moment(self, moment: Tensor, squares: Tensor) -> Tensor:
        """Return the second moment after a round whose update has these `squares`."""
        return self.settings.train.beta_2 * moment + (1 - self.settings.train.beta_2) * squares

    def rate(self, steps: int) -> float:
        """Return η with Adam's bias correction, which Flower takes one step ahead."""
        train = self.settings.train
        correction = math.sqrt(1 - train.beta_2 ** (steps + 1)) / (1 - train.beta_1 ** (steps + 1))
        return train.eta * correction


class FedYogi(FedAdam):
    """FedAdam whose second moment changes by addition, with no bias correction."""

    def second_moment(self, moment: Tensor, squares: Tensor) -> Tensor:
        return moment - (1 - self.settings.train.beta_2) * squares * (moment - squares).sign()

    def rate(self, steps: int) -> float:
        return self.settings.train.eta


ALGORITHMS: dict[str, type[FedAvg]] = {
    "fedavg": FedAvg,
    "fedavgm": FedAvgM,
    "fedprox": FedProx,
    "fedadam": FedAdam,
    "fedyogi": FedYogi,
    "ridge": ClosedForm,
}


def find_algorithm(settings: Settings) -> type[FedAvg]:
    """Return the class that `train.algorithm` names.

    Raises:
        BadInput: It names nothing, or no subclass of `FedAvg`.
    """
    name = settings.train.algorithm
    if not importing.is_reference(name):
        if name.lower() not in ALGORITHMS:
            raise unknown("training algorithm", name, [*ALGORITHMS, "module:Class"])
        return ALGORITHMS[name.lower()]
    loaded = importing.load(name)
    if not (inspect.isclass(loaded) and issubclass(loaded, FedAvg)):
        raise BadInput(
            f"train.algorithm={name} is not a subclass of fu_flower.FedAvg. Subclass that, and "
            "override `optimise`. Flower's own strategies cannot checkpoint or resume."
        )
    return loaded


def make_trainer(
    context: StrategyContext, client_config: ClientConfig | None = None, rounds: int | None = None
) -> FedAvg:
    """Return the trainer for one stage of a run.

    The original, the references, every method, recovery and relearning all get theirs here, so
    they cannot differ in how they train. A network of fixed features is always solved for.

    Args:
        context: The stage that it trains.
        client_config: What the clients do in each round. By default they train as usual.
        rounds: The rounds over which the learning rate's schedule runs. Default: the run's.
    """
    is_closed_form = (context.architecture or context.run.record.architecture).features
    algorithm = ClosedForm if is_closed_form else find_algorithm(context.settings)
    trainer = algorithm(context, client_config)
    trainer.schedule_rounds = rounds or trainer.schedule_rounds
    return trainer


def momentum_of(settings: Settings) -> float:
    """Return the share of an update that the server applies again in each later round."""
    return (find_algorithm(settings).linear_form(settings) or Linear()).momentum
