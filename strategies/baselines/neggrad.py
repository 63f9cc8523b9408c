"""NegGrad+: the server's side. The ascent is in `clients.baselines.neggrad`."""

from flwr.serverapp import Grid
from pydantic import Field

from fu_flower.clients.baselines import neggrad
from fu_flower.settings.options import Options, count
from fu_flower.store.model import Model
from fu_flower.strategies.baselines.statistics import pooled_mean
from fu_flower.strategies.context import ClientConfig
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need
from fu_flower.strategies.training.loop import RoundResult


class NegGradOptions(Options):
    """The settings that begin with `neggrad.`."""

    rounds: int = count(10, "Rounds.")
    beta: float = Field(
        default=0.95,
        gt=0,
        lt=1,
        description="β: the weight of the descent. The ascent has the rest.",
    )


class NegGrad(Method):
    """Descend the loss on the retained data, and ascend it on the data to forget."""

    name = "neggrad"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    scopes = EVERY_SCOPE
    citation = "NegGrad+, in Kurmanji et al., Towards Unbounded Machine Unlearning, NeurIPS 2023"
    discloses = "To the server: the leaver's updates, and for groups and samples their accuracy."
    options: NegGradOptions

    def forget(self, grid: Grid, original: Model) -> Model:
        self.trainer.schedule_rounds = self.options.rounds
        return self.train(grid, original.replace(rounds=0), until=self.options.rounds)

    def round(self, grid: Grid, model: Model, server_round: int) -> RoundResult:
        result = super().round(grid, model, server_round)
        if self._is_as_unseen(grid, model, result):
            return result
        lr = self.settings.train.lr * self.trainer.decay(server_round)
        leavers = self.on_leavers(ClientConfig(neggrad.ascend, lr))
        ascended = self.vectors.flatten(leavers.round(grid, model, server_round).model.weights)
        both = ascended.lerp(self.vectors.flatten(result.model.weights), self.options.beta)
        weights = self.vectors.unflatten(result.model.weights, both)
        return result.with_model(result.model.replace(weights=weights))

    def _is_as_unseen(self, grid: Grid, model: Model, result: RoundResult) -> bool:
        """Return whether erased groups and samples fare no better than validation data does."""
        held_out = result.metrics.get("val_acc_before")
        if self.request.scopes & {"all", "class"} or not isinstance(held_out, float):
            return False
        handler = neggrad.accuracy
        return (
            float(pooled_mean(self, grid, handler, self.leavers, model, self.seed(), 1)) <= held_out
        )
