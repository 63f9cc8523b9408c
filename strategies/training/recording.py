"""Training that also stores single clients' updates."""

from flwr.app import MetricRecord
from flwr.serverapp import Grid

from fu_flower.store.history import History
from fu_flower.store.model import Model
from fu_flower.strategies.context import ClientConfig, StrategyContext
from fu_flower.strategies.training.fedavg import FedAvg


class Recording(FedAvg):
    """Gives the same weights as `FedAvg`, and writes each round to `history`."""

    def __init__(self, context: StrategyContext, history: History) -> None:
        super().__init__(context, ClientConfig(each=True))
        self._history = history

    def round(self, grid: Grid, model: Model, server_round: int) -> tuple[Model, MetricRecord]:
        after, metrics = super().round(grid, model, server_round)
        start = self.vectors.flatten(model.weights)
        self._history.record(server_round, start, self.trained, self.shares)
        return after, metrics
