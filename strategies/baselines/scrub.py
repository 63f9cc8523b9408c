"""SCRUB: the server's side. The two losses are in `clients.baselines.scrub`."""

from flwr.serverapp import Grid
from pydantic import Field

from fu_flower.clients.baselines import scrub
from fu_flower.settings.options import Options, count, positive
from fu_flower.store.model import Model
from fu_flower.strategies.context import ClientConfig
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need
from fu_flower.strategies.training.loop import RoundResult


class SCRUBOptions(Options):
    """The settings that begin with `scrub.`."""

    rounds: int = count(10, "Rounds on the retained data.")
    ascents: int = count(
        3, "m: the first rounds, which begin with an ascent on the data to forget."
    )
    lr: float = positive(5e-4, "The ascent's rate, for Adam. The descent has `train.lr`.")
    alpha: float = Field(default=0.5, ge=0, description="α, the weight of distillation.")
    gamma: float = Field(default=1.0, ge=0, description="γ, the weight of the run's own loss.")
    temperature: float = positive(2.0, "T.")


class SCRUB(Method):
    """Move away from the original on the data to forget, and stay near it on the rest."""

    name = "scrub"
    needs = frozenset({Need.LEAVER_ONLINE, Need.RETAINED_DATA})
    scopes = EVERY_SCOPE
    citation = "Kurmanji et al., Towards Unbounded Machine Unlearning, NeurIPS 2023"
    discloses = "To every client: the original, in each round. To the server: the leaver's updates."
    options: SCRUBOptions

    def forget(self, grid: Grid, original: Model) -> Model:
        options, teacher = self.options, original.weights
        values = options.model_dump(include={"alpha", "gamma", "temperature"})
        self._ascent = ClientConfig(scrub.ascend, options.lr, 1, teacher, values=values)
        self.trainer.client_config = ClientConfig(scrub.descend, None, 1, teacher, values=values)
        return self.train(grid, original.replace(rounds=0), until=options.rounds)

    def round(self, grid: Grid, model: Model, server_round: int) -> RoundResult:
        if server_round <= self.options.ascents:
            model = self.on_leavers(self._ascent).round(grid, model, server_round).model
        return super().round(grid, model, server_round)
