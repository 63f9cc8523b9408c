"""MoDe: momentum degradation and memory guidance."""

import math

from flwr.app import MetricRecord
from flwr.serverapp import Grid

from fu_flower.engine import UpdateSum
from fu_flower.federation import protocol
from fu_flower.settings.baselines import MoDeSettings
from fu_flower.store.model import Model
from fu_flower.strategies.context import ClientConfig
from fu_flower.strategies.method import Method, Need
from fu_flower.utils.errors import RunFailed


class MoDe(Method):
    """Blend the model into a second one that never saw the leaver, which also relabels its data."""

    name = "mode"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    citation = (
        "Zhao et al., Federated Unlearning With Momentum Degradation, "
        "IEEE Internet of Things Journal 2023"
    )
    options: MoDeSettings

    def forget(self, grid: Grid, original: Model) -> Model:
        rounds = self.options.rounds or original.rounds
        self._degrading = math.ceil(self.options.degradation * rounds)
        self._second = self.phase("second model", self.context.members, ClientConfig(scored=False))
        self._untrained = self._second.fresh(original.architecture)
        self.local = ClientConfig(lr=self.options.retained_rate * self.settings.train.lr)
        return self.train(grid, original.replace(rounds=0), until=rounds)

    def round(self, grid: Grid, model: Model, server_round: int) -> tuple[Model, MetricRecord]:
        second = self._second.train(grid, self._untrained, min(server_round, self._degrading))
        if server_round <= self._degrading:
            model = blend(model, second, 1 - self.options.momentum)
        guidance = ClientConfig(protocol.TRAIN_MODE, self.options.lr, given=second.weights)
        guided, _ = self.on_leavers(guidance).round(grid, model, server_round)
        kept, metrics = super().round(grid, model, server_round)
        return blend(kept, guided, self.leavers_share()), metrics


def blend(model: Model, other: Model, share: float) -> Model:
    """Move `model` by `share` of the way to `other`."""
    mixed = UpdateSum(model.weights)
    if not mixed.add(other.weights, share):
        raise RunFailed("MoDe's two models have diverged. Lower mode.lr.")
    return model.replace(weights=mixed.apply(), ancestry=model.ancestry | other.ancestry)
