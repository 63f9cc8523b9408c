"""The `guided` recipe: Algorithm 2 with the additions that make its student learn the task.

The manual's page on ZeroFU gives the reason for each addition.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower.engine import Optimiser, State, distillation_loss
from fu_flower.zerofu.distillation.generator import (
    LABEL_GAIN,
    NOISE_WIDTH,
    Sampler,
    generator_for,
    jitter,
)
from fu_flower.zerofu.distillation.losses import Objective
from fu_flower.zerofu.distillation.targets import Targets
from fu_flower.zerofu.distillation.teacher_student import TeacherStudent
from fu_flower.zerofu.options import ZeroFUOptions

_DISAGREEMENT = 0.5
_MOST_STORED = 2**30
"""The numbers in the replay buffer. Beyond them, new samples take the place of the oldest."""


class GuidedRecipe:
    """Trains a generator on the retained clients' classes, and the student on a replay buffer."""

    def __init__(self, models: TeacherStudent, settings: ZeroFUOptions) -> None:
        self._models, self._settings, self._objective = models, settings, Objective(settings)
        shape, device = models.architecture, models.hardware.device
        generator = generator_for(shape, NOISE_WIDTH + shape.classes, settings.generator_width)
        self._generator = models.hardware.place(generator)
        self._targets = Targets(models, settings)
        self._lr = settings.lr or 1e-3
        self._student_optimiser = Optimiser(models.student.parameters(), "adam", self._lr)
        self._generator_optimiser = Optimiser(generator.parameters(), "adam", self._lr)
        self._label_codes = LABEL_GAIN * torch.eye(shape.classes, device=device)
        self._draw_retained = Sampler(models.retained_counts)

        sample, self._total = (
            models.teacher.task.generated_shape,
            settings.rounds * settings.batch_size,
        )
        slots = min(self._total, max(settings.batch_size, _MOST_STORED // math.prod(sample)))
        self._images = torch.zeros(slots, *sample, device=device)
        self._clients = torch.zeros(slots, dtype=torch.int64, device=device)
        self._filled = torch.zeros((), dtype=torch.int64, device=device)
        self.state: list[State] = [
            models.student,
            generator,
            self._student_optimiser,
            self._generator_optimiser,
            self._filled,
        ]

    def round(self) -> None:
        """Take one step of the generator, and `settings.steps` steps of the student."""
        progress = self._filled / self._total
        self._student_optimiser.lr.copy_(self._lr * (1 + torch.cos(math.pi * progress)) / 2)
        self._store(*self._generator_step())
        for _ in range(self._settings.steps):
            self._student_step(*self._replay())

    def _generator_step(self) -> tuple[Tensor, Tensor]:
        """Update the generator, and return its images with the retained client of each."""
        models, size, device = self._models, self._settings.batch_size, self._models.hardware.device
        clients, labels = self._draw_retained(size)
        inputs = torch.cat(
            [torch.randn(size, NOISE_WIDTH, device=device), self._label_codes[labels]], dim=1
        )
        images = self._generator(inputs).tanh()

        seen = jitter(images)
        teacher, student = (
            models.run_backbone(models.teacher, seen),
            models.run_backbone(models.student, seen),
        )
        client, leaver = (
            models.retained.rows(clients),
            models.leavers.rows(models.draw_leavers(size)),
        )
        target = self._targets.as_retained(teacher, client)
        self._generator_optimiser.step(
            F.cross_entropy(teacher.logits(models.general), labels)
            - self._objective.feature_loss(teacher, student, client, leaver)
            - _DISAGREEMENT * distillation_loss(target, student.logits(client), 1.0)
        )
        return images.detach(), clients

    def _student_step(self, images: Tensor, clients: Tensor) -> None:
        models, settings, leavers = (
            self._models,
            self._settings,
            self._models.draw_leavers(len(images)),
        )
        teacher, student = (
            models.run_backbone(models.teacher, images),
            models.run_backbone(models.student, images),
        )
        client, leaver = models.retained.rows(clients), models.leavers.rows(leavers)
        target = self._targets.as_retained(teacher, client)
        as_leaver = distillation_loss(
            self._targets.as_leaver(teacher, leavers), student.logits(leaver), settings.temperature
        )
        self._student_optimiser.step(
            self._objective.student_loss(teacher, student, client, leaver, target)
            + settings.beta * settings.leaver_weight * as_leaver
        )

    def _store(self, images: Tensor, clients: Tensor) -> None:
        """Append images and their clients to the replay buffer."""
        slots = (self._filled + torch.arange(len(images), device=images.device)) % len(self._images)
        self._images.index_copy_(0, slots, images)
        self._clients.index_copy_(0, slots, clients)
        self._filled += len(images)

    def _replay(self) -> tuple[Tensor, Tensor]:
        """Return a jittered batch from the replay buffer, with recent images favoured."""
        draws = torch.rand(self._settings.batch_size, device=self._images.device).sqrt()
        slots = torch.minimum((draws * self._filled).long(), self._filled - 1) % len(self._images)
        return jitter(self._images[slots]), self._clients[slots]
