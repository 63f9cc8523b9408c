"""The `literal` recipe: Algorithm 2 as the paper prints it.

Its student does not learn the task. The manual's page on ZeroFU says why.
"""

import torch

from fu_flower.engine import Optimiser, State
from fu_flower.zerofu.distillation.generator import NOISE_WIDTH, generator_for
from fu_flower.zerofu.distillation.losses import Objective
from fu_flower.zerofu.distillation.teacher_student import TeacherStudent
from fu_flower.zerofu.options import ZeroFUOptions


class LiteralRecipe:
    """Trains by plain SGD on unbounded images, from a generator that only maximises FLoss."""

    def __init__(self, models: TeacherStudent, settings: ZeroFUOptions) -> None:
        self._models, self._settings, self._objective = models, settings, Objective(settings)
        generator = generator_for(models.architecture, NOISE_WIDTH, settings.generator_width)
        self._generator = models.hardware.place(generator)
        self._student_optimiser = Optimiser(
            models.student.parameters(), "sgd", settings.lr or 0.005
        )
        self._generator_optimiser = Optimiser(generator.parameters(), "sgd", settings.lr or 0.005)
        self.state: list[State] = [
            models.student,
            generator,
            self._student_optimiser,
            self._generator_optimiser,
        ]

    def round(self) -> None:
        """Take the student's steps on one batch, and then one of the generator (lines 4 to 15)."""
        models, size, device = self._models, self._settings.batch_size, self._models.hardware.device
        images = self._generator(torch.randn(size, NOISE_WIDTH, device=device))
        client = models.retained.rows(models.draw_retained(size))
        leaver = models.leavers.rows(models.draw_leavers(size))

        teacher = models.run_backbone(models.teacher, images.detach())
        target = teacher.logits(client)
        for _ in range(self._settings.steps):
            student = models.run_backbone(models.student, images.detach())
            self._student_optimiser.step(
                self._objective.student_loss(teacher, student, client, leaver, target)
            )

        teacher, student = (
            models.run_backbone(models.teacher, images),
            models.run_backbone(models.student, images),
        )
        self._generator_optimiser.step(
            -self._objective.feature_loss(teacher, student, client, leaver)
        )
