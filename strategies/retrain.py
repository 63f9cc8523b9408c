"""Retraining: exact unlearning, and the standard by which every other method is judged."""

from flwr.serverapp import Grid

from fu_flower.store.model import Model
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need


class Retrain(Method):
    """Train the run's own network again from fresh weights, without the leaver."""

    name = "retrain"
    needs = frozenset({Need.RETAINED_DATA})
    scopes = EVERY_SCOPE
    starts_afresh = True

    def forget(self, grid: Grid, original: Model) -> Model:
        return self.train_original(grid, self.context.run.record.architecture, original.rounds)
