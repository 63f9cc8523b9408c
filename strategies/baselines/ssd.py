"""Selective synaptic dampening: the server's side. The clients' is `clients.baselines.ssd`."""

import torch
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.clients.baselines import ssd
from fu_flower.settings.options import Options, count, positive
from fu_flower.store.model import Model
from fu_flower.strategies.baselines.statistics import pooled_mean
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need


class SSDOptions(Options):
    """The settings that begin with `ssd.`."""

    selection: float = positive(
        10.0, "α: how much more a weight must matter to the data to forget."
    )
    dampening: float = positive(1.0, "λ: the lower, the more such a weight shrinks.")
    batch_size: int = count(64, "Samples behind each gradient.")


class SSD(Method):
    """Shrink the weights that matter far more to the data to forget than to the rest."""

    name = "ssd"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    scopes = EVERY_SCOPE
    citation = (
        "Foster et al., Fast Machine Unlearning Without Retraining Through Selective Synaptic "
        "Dampening, AAAI 2024"
    )
    discloses = (
        "To the server: the mean of the squared gradients of each client, and of the leaver."
    )
    options: SSDOptions

    def forget(self, grid: Grid, original: Model) -> Model:
        options = self.options
        forgotten, retained = (
            pooled_mean(
                self,
                grid,
                ssd.importance,
                clients,
                original,
                self.seed(),
                batch_size=options.batch_size,
            )
            for clients in (self.leavers, self.context.members)
        )
        factors = dampening(forgotten, retained, options.selection, options.dampening)
        dampened = self.vectors.flatten(original.weights) * factors
        return original.replace(weights=self.vectors.unflatten(original.weights, dampened))


def dampening(forgotten: Tensor, retained: Tensor, selection: float, factor: float) -> Tensor:
    """Return what each weight is multiplied by, given its importance to both kinds of data."""
    is_selected = forgotten > selection * retained
    return torch.where(is_selected, (factor * retained / forgotten).clamp(max=1), 1)
