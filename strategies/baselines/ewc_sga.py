"""EWC-SGA: the server's side. The Fisher information and the ascent are `clients.ewc_sga`."""

import torch
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.engine import UpdateSum
from fu_flower.federation import protocol
from fu_flower.settings.baselines import EWCSGASettings
from fu_flower.store.model import Model
from fu_flower.strategies.context import ClientConfig
from fu_flower.strategies.method import Method, Need
from fu_flower.utils.errors import RunFailed


class EWCSGA(Method):
    """The leaver climbs its loss while important weights are held, and the others train on."""

    name = "ewc-sga"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    citation = (
        "Wu et al., Federated Unlearning: Guarantee the Right of Clients to Forget, "
        "IEEE Network 2022"
    )
    options: EWCSGASettings

    def forget(self, grid: Grid, original: Model) -> Model:
        given = {"fisher": self._fisher(grid, original)}
        ascent = ClientConfig(protocol.TRAIN_EWC_SGA, self.options.lr, self.options.epochs, given)
        unlearned = self.at_leavers(grid, original, ascent)
        return self.recover(grid, unlearned, self.options.recovery_rounds)

    def _fisher(self, grid: Grid, original: Model) -> Tensor:
        """Return the mean of the clients' Fisher diagonals, weighted by their samples."""
        clients = self.leavers if self.options.fisher == "leaver" else self.context.members
        work = {client.id: client.examples for client in clients.values()}
        instruction = protocol.Fisher(
            settings=self.settings,
            architecture=original.architecture,
            tensors=original.weights,
            seed=self.seed("fisher"),
            examples=sum(work.values()),
        )
        total = UpdateSum({"fisher": torch.zeros(self.vectors.length)})
        for asked, reply in self.context.router.ask(
            grid, protocol.FISHER, instruction, work
        ).whole():
            try:
                total.merge(reply.tensors["sum"])
            except (KeyError, ValueError):
                names = ", ".join(asked)
                raise RunFailed(f"The Fisher information of {names} is not this model's.") from None
        return total.apply()["fisher"]
