"""MoDe: momentum degradation and memory guidance."""

import math

from flwr.serverapp import Grid
from pydantic import Field

from fu_flower.clients.baselines import mode
from fu_flower.engine import UpdateSum
from fu_flower.settings.options import Options, count, positive
from fu_flower.store.model import Model
from fu_flower.strategies.context import ClientConfig
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need
from fu_flower.strategies.training.loop import RoundResult
from fu_flower.utils.errors import RunFailed


class MoDeOptions(Options):
    """The settings that begin with `mode.`."""

    rounds: int | None = count(None, "Default: as many as the model has.")
    momentum: float = Field(
        default=0.5, ge=0, le=1, description="λ: what each degradation keeps of the model."
    )
    degradation: float = Field(
        default=0.93, gt=0, le=1, description="The share of the rounds that degrade."
    )
    lr: float | None = positive(None, "The leaver's rate. Default: `train.lr`.")
    retained_rate: float = positive(0.005, "The retained clients', relative to `train.lr`.")


class MoDe(Method):
    """Blend the model into a second one that never saw the leaver, which also relabels its data."""

    name = "mode"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    scopes = EVERY_SCOPE
    citation = (
        "Zhao et al., Federated Unlearning With Momentum Degradation, "
        "IEEE Internet of Things Journal 2023"
    )
    discloses = "To the leaver: a model of the retained clients. To the server: its update."
    options: MoDeOptions

    def forget(self, grid: Grid, original: Model) -> Model:
        rounds = self.options.rounds or original.rounds
        self._degrading = math.ceil(self.options.degradation * rounds)
        self._second = self.phase(
            "second model", self.context.members, ClientConfig(evaluate=False)
        )
        fresh = self._second.fresh(original.architecture)
        self._untrained = fresh.updated(original.base)
        self.trainer.client_config = ClientConfig(
            lr=self.options.retained_rate * self.settings.train.lr
        )
        return self.train(grid, original.replace(rounds=0), until=rounds)

    def round(self, grid: Grid, model: Model, server_round: int) -> RoundResult:
        second = self._second.train(grid, self._untrained, min(server_round, self._degrading))
        if server_round <= self._degrading:
            model = blend(model, second, 1 - self.options.momentum)
        guidance = ClientConfig(mode.train, self.options.lr, extra_tensors=second.weights)
        guided = self.on_leavers(guidance).round(grid, model, server_round).model
        result = super().round(grid, model, server_round)
        return result.with_model(blend(result.model, guided, self.leavers_share()))


def blend(model: Model, other: Model, share: float) -> Model:
    """Move `model` by `share` of the way to `other`."""
    mixed = UpdateSum(model.weights)
    if not mixed.add(other.weights, share):
        raise RunFailed("MoDe's two models have diverged. Lower mode.lr.")
    return model.replace(weights=mixed.apply(), ancestry=model.ancestry | other.ancestry)
