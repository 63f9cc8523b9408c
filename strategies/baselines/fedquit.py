"""FedQUIT: the server's side. The virtual teacher is `clients.baselines.fedquit`."""

from flwr.serverapp import Grid

from fu_flower.clients.baselines import fedquit
from fu_flower.settings.options import Options, count, positive, recovery
from fu_flower.store.model import Model
from fu_flower.strategies.context import ClientConfig
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need


class FedQUITOptions(Options):
    """The settings that begin with `fedquit.`."""

    epochs: int = count(1, "Epochs of distillation.")
    lr: float = positive(1e-3, "Their rate, for Adam.")
    batch_size: int = count(32, "Samples a step.")
    recovery_rounds: int = recovery()


class FedQUIT(Method):
    """The leaver distils a teacher that has lost its true classes, and the others train on."""

    name = "fedquit"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    scopes = EVERY_SCOPE
    citation = (
        "Mora et al., FedQUIT: On-Device Federated Unlearning via a Quasi-Competent Virtual "
        "Teacher, 2024"
    )
    discloses = "To the server: the leaver's update."
    options: FedQUITOptions

    def forget(self, grid: Grid, original: Model) -> Model:
        distillation = ClientConfig(
            fedquit.train,
            self.options.lr,
            self.options.epochs,
            values={"batch_size": self.options.batch_size},
        )
        unlearned = self.at_leavers(grid, original, distillation)
        return self.recover(grid, unlearned, self.options.recovery_rounds)
