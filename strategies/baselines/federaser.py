"""FedEraser: replaying training with calibrated updates."""

import math
from collections.abc import Mapping

import torch
from flwr.serverapp import Grid
from pydantic import Field
from torch import Tensor

from fu_flower.engine import UpdateSum, Weights
from fu_flower.models.vectors import rescaled
from fu_flower.settings.options import Options, count
from fu_flower.store.history import StoredRound
from fu_flower.store.model import Model
from fu_flower.store.records import HistoryKind
from fu_flower.strategies.context import ClientConfig
from fu_flower.strategies.method import Method, Need
from fu_flower.strategies.training.loop import RoundResult


class FedEraserOptions(Options):
    """The settings that begin with `federaser.`."""

    interval: int = count(1, "Δt: one round in this many is replayed.")
    ratio: float = Field(default=0.5, gt=0, le=1, description="r: the share of `train.epochs`.")


class FedEraser(Method):
    """Replay training without the leaver: short local runs give each stored update a direction."""

    name = "federaser"
    needs = frozenset({Need.STORED_UPDATES, Need.RETAINED_DATA})
    keeps = frozenset({HistoryKind.FIRST_ROUND})
    replays = "any"
    citation = (
        "Liu et al., FedEraser: Enabling Efficient Client-Level Data Removal from Federated "
        "Learning Models, IWQoS 2021"
    )
    options: FedEraserOptions

    def forget(self, grid: Grid, original: Model) -> Model:
        first, *later = list(self.history.rounds())[:: self.options.interval]
        self._replayed = [stored for stored in later if self._retained(stored)]
        epochs = math.ceil(self.options.ratio * self.settings.train.epochs)
        self.trainer.client_config = ClientConfig(epochs=epochs, return_models=True)
        self.trainer.schedule_rounds = None  # The stored lengths carry the schedule.
        fresh = self.vectors.unflatten(self.fresh(self.architecture).weights, self.history.start())
        start = self.trainer.step_toward(fresh, self.vectors.unflatten(fresh, self._after(first)))
        return self.train(
            grid, original.replace(weights=start, rounds=0), until=len(self._replayed)
        )

    def sample(self, server_round: int) -> list[str]:
        return self._retained(self._replayed[server_round - 1])

    def combine(self, updates: UpdateSum, delivered: float) -> Weights:
        """Return the server's step toward the mean of the calibrated updates."""
        state, weights = self.trainer.state, self.vectors.flatten(updates.start)
        step = torch.zeros_like(weights)
        for client, trained in state.client_models.items():
            step += calibrated({client: trained - weights}, self._lengths, state.client_weights)
        mean = self.vectors.unflatten(updates.apply(1 / delivered), weights + step)
        return self.trainer.step_toward(updates.start, mean)

    def round(self, grid: Grid, model: Model, server_round: int) -> RoundResult:
        self._lengths = self._replayed[server_round - 1].norms
        return super().round(grid, model, server_round)

    def _after(self, first: StoredRound) -> Tensor:
        """Return the weights after the retained updates of round 1, which need no calibration."""
        weights, retained = self.history.start(), self._retained(first)
        total = math.fsum(first.shares[client] for client in retained)
        for client in retained:
            update = self.history.update(1, client, HistoryKind.FIRST_ROUND)
            weights = weights + first.shares[client] / total * update
        return weights

    def _retained(self, stored: StoredRound) -> list[str]:
        return [client for client in self.context.members if client in stored.shares]


def calibrated(
    updates: Mapping[str, Tensor], lengths: Mapping[str, float], client_weights: Mapping[str, float]
) -> Tensor:
    """Return the mean of the new `updates`, each at the length of its client's old one."""
    return torch.stack([client_weights[c] * rescaled(updates[c], lengths[c]) for c in updates]).sum(
        dim=0
    )
