"""The control: what a method must beat to be worth its trouble."""

from flwr.serverapp import Grid

from fu_flower.settings.baselines import ContinueSettings
from fu_flower.store.model import Model
from fu_flower.strategies.method import Method, Need


class Continue(Method):
    """Drop the leaver and keep training."""

    name = "continue"
    needs = frozenset({Need.RETAINED_DATA})
    options: ContinueSettings

    def forget(self, grid: Grid, original: Model) -> Model:
        return self.recover(grid, original, self.options.rounds)
