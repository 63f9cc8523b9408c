"""FedQUIT: the server's side. The virtual teacher is `clients.fedquit`."""

from flwr.serverapp import Grid

from fu_flower.federation import protocol
from fu_flower.settings.baselines import FedQUITSettings
from fu_flower.store.model import Model
from fu_flower.strategies.context import ClientConfig
from fu_flower.strategies.method import Method, Need


class FedQUIT(Method):
    """The leaver distils a teacher that has lost its true classes, and the others train on."""

    name = "fedquit"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    citation = (
        "Mora et al., FedQUIT: On-Device Federated Unlearning via a Quasi-Competent Virtual "
        "Teacher, 2024"
    )
    options: FedQUITSettings

    def forget(self, grid: Grid, original: Model) -> Model:
        local = ClientConfig(protocol.TRAIN_FEDQUIT, self.options.lr, self.options.epochs)
        unlearned = self.at_leavers(grid, original, local)
        return self.recover(grid, unlearned, self.options.recovery_rounds)
