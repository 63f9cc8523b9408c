"""What ZeroFU's three data-free baselines have in common."""

from abc import abstractmethod

import torch
from flwr.serverapp import Grid

from fu_flower.engine import seeded, snapshot, threads
from fu_flower.store.model import Model
from fu_flower.strategies.method import Method, Need
from fu_flower.zerofu.distillation.pair import Pair


class DataFree(Method):
    """Teaches a student on the server, from the conditioned model and the label counts alone."""

    needs = frozenset({Need.CONDITIONED_MODEL})
    fresh_student = False

    @abstractmethod
    def teach(self, pair: Pair) -> None:
        """Change `pair.student`."""

    def forget(self, grid: Grid, original: Model) -> Model:
        counts = self.setup.run.label_counts()
        with threads(self.settings.engine.server_threads), seeded(self.seed("generator")):
            pair = Pair(
                original.architecture,
                original.weights,
                torch.tensor([counts[client] for client in self.setup.members]),
                torch.tensor([counts[client] for client in self.setup.leavers]),
                self.hardware(),
                self.seed("student") if self.fresh_student else None,
            )
            self.teach(pair)
        return original.but(weights={k: v.cpu() for k, v in snapshot(pair.student).items()})
