"""What ZeroFU's three data-free baselines have in common."""

from abc import abstractmethod

import torch
from flwr.serverapp import Grid

from fu_flower.engine import seeded, snapshot, threads
from fu_flower.store.model import Model
from fu_flower.strategies.method import CLIENTS_AND_CLASSES, Method, Need
from fu_flower.zerofu.distillation.teacher_student import TeacherStudent


class DataFree(Method):
    """Trains a student on the server, from the conditioned model and the label counts alone."""

    needs = frozenset({Need.CONDITIONED_MODEL})
    scopes = CLIENTS_AND_CLASSES
    tasks = frozenset({"image", "video", "table", "text"})
    fresh_student = False

    @abstractmethod
    def train_student(self, models: TeacherStudent) -> None:
        """Train `models.student` in place."""

    def forget(self, grid: Grid, original: Model) -> Model:
        counts = self.context.run.label_counts()
        with threads(self.settings.engine.server_threads), seeded(self.seed("generator")):
            models = TeacherStudent(
                original.architecture,
                original.weights,
                torch.tensor([counts[client] for client in self.context.members]),
                torch.tensor([counts[client] for client in self.context.leavers]),
                self.hardware(),
                self.seed("student") if self.fresh_student else None,
            )
            self.train_student(models)
        return original.replace(weights={k: v.cpu() for k, v in snapshot(models.student).items()})
