"""NoT: unlearning by weight negation."""

from flwr.serverapp import Grid

from fu_flower.engine import Weights
from fu_flower.settings.options import Options, recovery
from fu_flower.store.model import Model
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need


class NoTOptions(Options):
    """The settings that begin with `not.`."""

    recovery_rounds: int = recovery(least=1)


class NoT(Method):
    """Negate the first layer's weights, and train on."""

    name = "not"
    needs = frozenset({Need.RETAINED_DATA})
    scopes = EVERY_SCOPE
    citation = "Khalil et al., NoT: Federated Unlearning via Weight Negation, CVPR 2025"
    options: NoTOptions

    def forget(self, grid: Grid, original: Model) -> Model:
        flipped = original.replace(weights=self.negate(original.weights))
        return self.recover(grid, flipped, self.options.recovery_rounds)

    def negate(self, weights: Weights) -> Weights:
        """Return `weights` with the first layer's weight negated.

        Negating again gives the original back, so this is never saved.
        """
        layers = [name for name, shape in self.vectors.shapes.items() if len(shape) > 1]
        first = next((name for name in layers if name.startswith("backbone.")), layers[0])
        return self.vectors.update(weights, {first: -weights[first]})
