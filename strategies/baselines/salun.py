"""SalUn: the server's side. The clients' is `clients.baselines.salun`."""

import torch
from flwr.serverapp import Grid
from pydantic import Field
from torch import Tensor

from fu_flower.clients.baselines import salun
from fu_flower.settings.options import Options, count, positive
from fu_flower.store.model import Model
from fu_flower.strategies.baselines.statistics import pooled_mean
from fu_flower.strategies.context import ClientConfig
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need
from fu_flower.strategies.training.loop import RoundResult


class SalUnOptions(Options):
    """The settings that begin with `salun.`."""

    share: float = Field(default=0.5, gt=0, le=1, description="The share of weights that train.")
    rounds: int = count(10, "Rounds, each on the data to forget and then on the rest.")
    lr: float = positive(0.013, "The rate on the data to forget. The rest has `train.lr`.")


class SalUn(Method):
    """Train the most salient weights on random labels for the data to forget, and on the rest."""

    name = "salun"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    scopes = EVERY_SCOPE
    citation = (
        "Fan et al., SalUn: Empowering Machine Unlearning via Gradient-based Weight Saliency in "
        "Both Image Classification and Generation, ICLR 2024"
    )
    discloses = (
        "To the server: the leaver's mean gradient, and its updates. To every client: which of "
        "that gradient's entries are the largest."
    )
    options: SalUnOptions

    def forget(self, grid: Grid, original: Model) -> Model:
        gradient = pooled_mean(self, grid, salun.saliency, self.leavers, original, self.seed())
        mask = {"mask": salient(gradient, self.options.share)}
        self._relabelling = ClientConfig(salun.mislabel, self.options.lr, 1, mask)
        self.trainer.client_config = ClientConfig(salun.retain, None, 1, mask)
        return self.train(grid, original.replace(rounds=0), until=self.options.rounds)

    def round(self, grid: Grid, model: Model, server_round: int) -> RoundResult:
        mislabelled = self.on_leavers(self._relabelling).round(grid, model, server_round).model
        return super().round(grid, mislabelled, server_round)


def salient(gradient: Tensor, share: float) -> Tensor:
    """Return a mask of the `share` of all weights whose gradient is the largest."""
    order = gradient.abs().argsort(descending=True, stable=True)
    chosen = order[: max(1, round(share * len(order)))]
    return torch.zeros_like(gradient, dtype=torch.bool).index_fill(0, chosen, True)
