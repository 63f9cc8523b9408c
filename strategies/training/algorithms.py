"""The training algorithms beside FedAvg. Each has the meaning of Flower's strategy of its name."""

import math
from collections.abc import Iterable

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.settings import Settings
from fu_flower.strategies.training.fedavg import FedAvg, Linear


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
