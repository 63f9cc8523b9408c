"""NoT: unlearning by weight negation."""

from flwr.serverapp import Grid

from fu_flower.engine import Weights
from fu_flower.settings.baselines import NoTSettings
from fu_flower.store.model import Model
from fu_flower.strategies.method import Method, Need


class NoT(Method):
    """Negate the first layer's weights, and train on."""

    name = "not"
    needs = frozenset({Need.RETAINED_DATA})
    citation = "Khalil et al., NoT: Federated Unlearning via Weight Negation, CVPR 2025"
    options: NoTSettings

    def forget(self, grid: Grid, original: Model) -> Model:
        flipped = original.replace(weights=self.negate(original.weights))
        return self.recover(grid, flipped, self.options.recovery_rounds)

    def negate(self, weights: Weights) -> Weights:
        """The flip is its own inverse, so its result is never saved."""
        layers = [name for name, shape in self.vectors.shapes.items() if len(shape) > 1]
        first = next((name for name in layers if name.startswith("backbone.")), layers[0])
        return weights | {first: -weights[first]}
