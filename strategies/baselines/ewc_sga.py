"""EWC-SGA: the server's side. The clients' is `clients.baselines.ewc_sga`."""

from typing import Literal

from flwr.serverapp import Grid
from pydantic import Field
from torch import Tensor

from fu_flower.clients.baselines import ewc_sga
from fu_flower.settings.options import Options, count, positive, recovery
from fu_flower.store.model import Model
from fu_flower.strategies.baselines.statistics import pooled_mean
from fu_flower.strategies.context import ClientConfig
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need


class EWCSGAOptions(Options):
    """The settings that begin with `ewc-sga.`."""

    penalty: float = Field(default=0.5, ge=0, description="λ, on moving important weights.")
    fisher: Literal["retained", "leaver"] = Field(
        default="leaver", description="Whose data says which weights are important."
    )
    fisher_samples: int = count(128, "Samples a client for that, at most.")
    clip: float = positive(5.0, "The gradient's greatest length.")
    epochs: int | None = count(None, "Epochs of ascent. Default: `train.epochs`.")
    lr: float | None = positive(0.03, "Their rate. If empty, `train.lr`.")
    recovery_rounds: int = recovery()


class EWCSGA(Method):
    """The leaver climbs its loss while important weights are held, and the others train on."""

    name = "ewc-sga"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    scopes = EVERY_SCOPE
    citation = (
        "Wu et al., Federated Unlearning: Guarantee the Right of Clients to Forget, "
        "IEEE Network 2022"
    )
    discloses = (
        "To the server: the mean of the clients' squared gradients, and the leaver's update. "
        "To the leaver: that mean."
    )
    options: EWCSGAOptions

    def forget(self, grid: Grid, original: Model) -> Model:
        ascent = ClientConfig(
            ewc_sga.train,
            self.options.lr,
            self.options.epochs,
            extra_tensors={"fisher": self._fisher(grid, original)},
            values={"penalty": self.options.penalty, "clip": self.options.clip},
        )
        unlearned = self.at_leavers(grid, original, ascent)
        return self.recover(grid, unlearned, self.options.recovery_rounds)

    def _fisher(self, grid: Grid, original: Model) -> Tensor:
        """Return the mean of the clients' Fisher diagonals, weighted by their samples."""
        clients = self.leavers if self.options.fisher == "leaver" else self.context.members
        handler, seed = ewc_sga.fisher, self.seed("fisher")
        return pooled_mean(
            self, grid, handler, clients, original, seed, samples=self.options.fisher_samples
        )
