"""FedEraser: replaying training with calibrated updates."""

import math
from collections.abc import Mapping

import torch
from flwr.app import MetricRecord
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.models.vectors import rescaled
from fu_flower.settings.baselines import FedEraserSettings
from fu_flower.store.history import Round
from fu_flower.store.model import Model
from fu_flower.store.records import HistoryKind
from fu_flower.strategies.context import ClientConfig
from fu_flower.strategies.method import Method, Need


class FedEraser(Method):
    """Replay training without the leaver: short local runs give each stored update a direction."""

    name = "federaser"
    needs = frozenset({Need.STORED_UPDATES, Need.RETAINED_DATA})
    keeps = frozenset({HistoryKind.FIRST_ROUND})
    citation = (
        "Liu et al., FedEraser: Enabling Efficient Client-Level Data Removal from Federated "
        "Learning Models, IWQoS 2021"
    )
    options: FedEraserSettings

    def forget(self, grid: Grid, original: Model) -> Model:
        first, *later = list(self.history.rounds())[:: self.options.interval]
        self._replayed = [stored for stored in later if self._retained(stored)]
        epochs = math.ceil(self.options.ratio * self.settings.train.epochs)
        self.local = ClientConfig(epochs=epochs, each=True)
        start = self.vectors.unflatten(self.fresh(self.architecture).weights, self._after(first))
        # The stored lengths come from models that the leaver trained, so it stays in the ancestry.
        return self.train(
            grid, original.replace(weights=start, rounds=0), until=len(self._replayed)
        )

    def sample(self, server_round: int) -> list[str]:
        return self._retained(self._replayed[server_round - 1])

    def round(self, grid: Grid, model: Model, server_round: int) -> tuple[Model, MetricRecord]:
        averaged, metrics = super().round(grid, model, server_round)
        weights = self.vectors.flatten(model.weights)
        lengths, step = self._replayed[server_round - 1].norms, torch.zeros_like(weights)
        for client, trained in self.trained.items():
            step += calibrated({client: trained - weights}, lengths, self.shares)
        return averaged.replace(
            weights=self.vectors.unflatten(averaged.weights, weights + step)
        ), metrics

    def _after(self, first: Round) -> Tensor:
        """The first round's updates owe nothing to the leaver, so they are used as they are."""
        weights, retained = self.history.start(), self._retained(first)
        total = math.fsum(first.shares[client] for client in retained)
        for client in retained:
            update = self.history.update(1, client, HistoryKind.FIRST_ROUND)
            weights = weights + first.shares[client] / total * update
        return weights

    def _retained(self, stored: Round) -> list[str]:
        return [client for client in self.context.members if client in stored.shares]


def calibrated(
    updates: Mapping[str, Tensor], lengths: Mapping[str, float], shares: Mapping[str, float]
) -> Tensor:
    """Return the mean of the new `updates`, each at the length of its client's old one."""
    return torch.stack([shares[c] * rescaled(updates[c], lengths[c]) for c in updates]).sum(dim=0)
