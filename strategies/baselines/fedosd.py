"""FedOSD: orthogonal steepest descent. The leaver's bounded loss is `clients.fedosd`."""

import torch
from flwr.app import MetricRecord
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.federation import protocol
from fu_flower.models.vectors import rescaled
from fu_flower.settings.baselines import FedOSDSettings
from fu_flower.store.model import Model
from fu_flower.strategies.context import ClientConfig
from fu_flower.strategies.method import Method, Need

_NEGLIGIBLE = 1e-6


class FedOSD(Method):
    """Unlearn in a direction orthogonal to all retained updates, and recover without going back."""

    name = "fedosd"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    citation = (
        "Pan et al., Federated Unlearning with Gradient Descent and Conflict Mitigation, AAAI 2025"
    )
    options: FedOSDSettings

    def forget(self, grid: Grid, original: Model) -> Model:
        self._original = self.vectors.flatten(original.weights)
        rounds = self.options.rounds + self.options.recovery_rounds
        return self.train(grid, original.replace(rounds=0), until=rounds)

    def round(self, grid: Grid, model: Model, server_round: int) -> tuple[Model, MetricRecord]:
        options, weights = self.options, self.vectors.flatten(model.weights)
        unlearning = server_round <= options.rounds
        self.local = ClientConfig(lr=options.lr if unlearning else options.recovery_lr, each=True)
        averaged, metrics = super().round(grid, model, server_round)
        retained = torch.stack(list(self.trained.values())) - weights
        if unlearning:
            leavers = self.on_leavers(ClientConfig(protocol.TRAIN_FEDOSD, options.lr))
            wanted = (
                self.vectors.flatten(leavers.round(grid, model, server_round)[0].weights) - weights
            )
            step = orthogonal(wanted, retained)
        else:
            away = (weights - self._original)[None]
            step = torch.stack([orthogonal(update, away) for update in retained]).mean(dim=0)
        return averaged.replace(
            weights=self.vectors.unflatten(averaged.weights, weights + step)
        ), metrics


def orthogonal(update: Tensor, rows: Tensor) -> Tensor:
    """Return the part of `update` that is orthogonal to all `rows`, at the length of `update`."""
    update, rows = update.double(), rows.double()
    part = update - rows.T @ (torch.linalg.pinv(rows @ rows.T, hermitian=True) @ (rows @ update))
    # What is left of an update within the rows' span is rounding, and has no direction.
    length = update.norm() * (part.norm() > _NEGLIGIBLE * update.norm())
    return rescaled(part, length).float()
