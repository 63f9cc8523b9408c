"""FedOSD: orthogonal steepest descent. The leaver's bounded loss is `clients.baselines.fedosd`."""

import torch
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.clients.baselines import fedosd
from fu_flower.federation.disclosures import Disclosure
from fu_flower.models.vectors import rescaled
from fu_flower.settings.options import Options, count, positive, recovery
from fu_flower.store.model import Model
from fu_flower.strategies.context import ClientConfig
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need
from fu_flower.strategies.training.loop import RoundResult

_NEGLIGIBLE = 1e-6


class FedOSDOptions(Options):
    """The settings that begin with `fedosd.`."""

    rounds: int = count(10, "Rounds of unlearning.")
    lr: float = positive(0.01, "Their rate.")
    recovery_rounds: int = recovery()
    recovery_lr: float = positive(1e-6, "Their rate.")


class FedOSD(Method):
    """Unlearn in a direction orthogonal to all retained updates, and recover without going back."""

    name = "fedosd"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    disclosures = frozenset({Disclosure.UPDATES})
    scopes = EVERY_SCOPE
    citation = (
        "Pan et al., Federated Unlearning with Gradient Descent and Conflict Mitigation, AAAI 2025"
    )
    discloses = "To the server: each client's own update, the leaver's too."
    options: FedOSDOptions

    def forget(self, grid: Grid, original: Model) -> Model:
        self._original = self.vectors.flatten(original.weights)
        rounds = self.options.rounds + self.options.recovery_rounds
        return self.train(grid, original.replace(rounds=0), until=rounds)

    def round(self, grid: Grid, model: Model, server_round: int) -> RoundResult:
        options, weights = self.options, self.vectors.flatten(model.weights)
        unlearning = server_round <= options.rounds
        lr = options.lr if unlearning else options.recovery_lr
        self.trainer.client_config = ClientConfig(lr=lr, return_models=True)
        result = super().round(grid, model, server_round)
        retained = torch.stack(list(result.client_models.values())) - weights
        if unlearning:
            leavers = self.on_leavers(ClientConfig(fedosd.train, options.lr))
            unlearned = leavers.round(grid, model, server_round).model
            step = orthogonal(self.vectors.flatten(unlearned.weights) - weights, retained)
        else:
            away = (weights - self._original)[None]
            step = torch.stack([orthogonal(update, away) for update in retained]).mean(dim=0)
        moved = self.vectors.unflatten(result.model.weights, weights + step)
        return result.with_model(result.model.replace(weights=moved))


def orthogonal(update: Tensor, rows: Tensor) -> Tensor:
    """Return the part of `update` that is orthogonal to all `rows`, at the length of `update`."""
    update, rows = update.double(), rows.double()
    part = update - rows.T @ (torch.linalg.pinv(rows @ rows.T, hermitian=True) @ (rows @ update))
    # What is left of an update within the rows' span is rounding, and has no direction.
    length = update.norm() * (part.norm() > _NEGLIGIBLE * update.norm())
    return rescaled(part, length).float()
