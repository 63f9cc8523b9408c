"""The control: ordinary training without the leaver, which a method must beat to be of use."""

from flwr.serverapp import Grid

from fu_flower.settings.options import Options, count
from fu_flower.store.model import Model
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need


class ContinueOptions(Options):
    """The settings that begin with `continue.`."""

    rounds: int = count(10, "Rounds on the retained clients.")


class Continue(Method):
    """Drop the leaver and keep training."""

    name = "continue"
    needs = frozenset({Need.RETAINED_DATA})
    scopes = EVERY_SCOPE
    options: ContinueOptions

    def forget(self, grid: Grid, original: Model) -> Model:
        return self.recover(grid, original, self.options.rounds)
