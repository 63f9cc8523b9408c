"""Retraining: exact unlearning, and the standard by which every other method is judged."""

from flwr.serverapp import Grid

from fu_flower.engine import LocalTrainer, UpdateSum, Weights
from fu_flower.engine.configuration import local_schedule
from fu_flower.models import build
from fu_flower.models.architecture import Architecture
from fu_flower.models.extension import extension_of
from fu_flower.models.losses import label_corrections
from fu_flower.store.model import Model
from fu_flower.strategies.method import EVERY_SCOPE, Method, Need
from fu_flower.strategies.training.server_data import ServerTraining
from fu_flower.tasks import task_of


class Retrain(Method):
    """Train the run's own network again from fresh weights, without the leaver."""

    name = "retrain"
    needs = frozenset({Need.RETAINED_DATA})
    scopes = EVERY_SCOPE
    starts_afresh = True

    def forget(self, grid: Grid, original: Model) -> Model:
        return self.train_original(grid, self.context.run.record.architecture, original.rounds)


class RetrainWithServerData(Retrain):
    """Retrain with the server's samples as one more client's. This only makes references."""

    def train_original(self, grid: Grid, architecture: Architecture, rounds: int) -> Model:
        assert self.context.server_data
        (inputs, labels), record = self.context.server_data(), self.context.run.record
        extension, settings = extension_of(architecture), self.settings
        shares = labels.bincount(minlength=architecture.classes) / len(labels)
        corrections = label_corrections(settings, labels, record.classes, record.erased_classes)
        constants = {**extension.client_constants(shares), **corrections}
        schedule = local_schedule(settings, settings.train.epochs)
        local = LocalTrainer(
            build(architecture), extension.loss(settings), schedule, self.hardware()
        )
        held = sum(client.examples for client in self.context.members.values())
        samples = {task_of(architecture).key: inputs, "label": labels}
        self._server = ServerTraining(local, samples, constants, held / (held + len(labels)))
        return self.train(grid, self.fresh(architecture), until=rounds)

    def server_step(self, server_round: int, weights: Weights) -> None:
        lr = self.settings.train.lr * self.trainer.decay(server_round)
        self._server.step(weights, lr, self.seed(server_round, "server"))

    def combine(self, updates: UpdateSum, delivered: float) -> Weights:
        return self._server.mixed(updates.start, super().combine(updates, delivered))
