"""FedRecovery: removing the leaver's gradient residuals, with no further training."""

import math

import torch
from flwr.serverapp import Grid
from pydantic import Field
from torch import Tensor

from fu_flower.settings.options import Options
from fu_flower.store.history import StoredRound
from fu_flower.store.model import Model
from fu_flower.strategies.method import Method, Need
from fu_flower.utils.progress import track


class FedRecoveryOptions(Options):
    """The settings that begin with `fedrecovery.`."""

    sigma: float = Field(default=0.002, ge=0, description="σ of the noise on each weight.")


class FedRecovery(Method):
    """Subtract a weighted mean of what the leaver added to each round, and add noise."""

    name = "fedrecovery"
    needs = frozenset({Need.STORED_UPDATES})
    replays = "linear"
    citation = (
        "Zhang et al., FedRecovery: Differentially Private Machine Unlearning for Federated "
        "Learning Frameworks, IEEE TIFS 2023"
    )
    options: FedRecoveryOptions

    def forget(self, grid: Grid, original: Model) -> Model:
        weights = self.vectors.flatten(original.weights)
        residuals, total = torch.zeros_like(weights), 0.0
        for stored in track(self.name, list(self.history.rounds())):
            step = self._mean(stored, list(stored.shares))
            retained = [client for client in stored.shares if client not in self.context.leavers]
            importance = float(step.square().sum())
            residuals += importance * (step - self._mean(stored, retained))
            total += importance
        random = torch.Generator().manual_seed(self.seed("noise"))
        noise = self.options.sigma * torch.randn(len(weights), generator=random)
        rate, momentum = self.server_optimiser()  # Momentum applies an update 1 / (1 - β) times.
        unlearned = weights - rate / (1 - momentum) * residuals / (total or 1) + noise
        return original.replace(weights=self.vectors.unflatten(original.weights, unlearned))

    def _mean(self, stored: StoredRound, clients: list[str]) -> Tensor:
        """Return the step that the round would have made with `clients` alone."""
        mean, total = torch.zeros(self.vectors.length), math.fsum(stored.shares[c] for c in clients)
        for client in clients:
            mean += stored.shares[client] / total * self.history.update(stored.number, client)
        return mean
