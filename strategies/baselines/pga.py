"""Projected gradient ascent: the server's side. The ascent is `clients.baselines.pga`."""

import torch
from flwr.serverapp import Grid
from pydantic import Field
from torch import Tensor

from fu_flower.clients.baselines import pga
from fu_flower.models import initial_weights
from fu_flower.settings.options import Options, count, positive, recovery
from fu_flower.store.model import Model
from fu_flower.store.records import HistoryKind
from fu_flower.strategies.context import ClientConfig
from fu_flower.strategies.method import Method, Need

_RANDOM_MODELS = 10


class PGAOptions(Options):
    """The settings that begin with `pga.`."""

    epochs: int = count(5, "Epochs of ascent, at most.")
    lr: float = positive(0.03, "Their rate.")
    momentum: float = Field(default=0.9, ge=0, lt=1, description="SGD's momentum.")
    batch_size: int = count(128, "Samples a step.")
    clip: float = positive(5.0, "The gradient's greatest length.")
    distance: float = positive(2.2, "Stop at this squared distance from the leaver's last model.")
    recovery_rounds: int = recovery()


class PGA(Method):
    """The leaver climbs its loss within a ball round the others' mean, and the others train on."""

    name = "pga"
    needs = frozenset({Need.STORED_UPDATES, Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    keeps = frozenset({HistoryKind.LAST_MODELS})
    replays = "any"
    citation = (
        "Halimi et al., Federated Unlearning: How to Efficiently Erase a Client in FL?, "
        "arXiv 2207.05521"
    )
    discloses = "To the leaver: the leavers' last model. To the server: the leaver's update."
    options: PGAOptions

    def forget(self, grid: Grid, original: Model) -> Model:
        trained = self.vectors.flatten(original.weights)
        last = self._last_local_model(trained)
        centre = without(trained, last, self.leavers_share())
        ascent = ClientConfig(
            pga.train,
            self.options.lr,
            self.options.epochs,
            extra_tensors={"last": last, "radius": radius(centre, self._random_models())},
            values=self.options.model_dump(by_alias=False),
        )
        start = original.replace(weights=self.vectors.unflatten(original.weights, centre))
        return self.recover(
            grid, self.at_leavers(grid, start, ascent), self.options.recovery_rounds
        )

    def _last_local_model(self, trained: Tensor) -> Tensor:
        """Return the leavers' mean. One that was never sampled counts as the global model."""
        mean, total = torch.zeros_like(trained), sum(c.examples for c in self.leavers.values())
        for client in self.leavers.values():
            last = self.history.latest(HistoryKind.LAST_MODELS, client.id)
            mean += client.examples / total * (trained if last is None else last)
        return mean

    def _random_models(self) -> list[Tensor]:
        seeds = (self.seed("random model", n) for n in range(_RANDOM_MODELS))
        return [self.vectors.flatten(initial_weights(self.architecture, seed)) for seed in seeds]


def without(mean: Tensor, part: Tensor, share: float) -> Tensor:
    """Return a weighted mean without the part that has `share` of it."""
    return (mean - share * part) / (1 - share)


def radius(centre: Tensor, random_models: list[Tensor]) -> Tensor:
    """Return the ball's radius: the root of a third of the mean squared distance to the models."""
    return (torch.stack([(w - centre).square().sum() for w in random_models]).mean() / 3).sqrt()
