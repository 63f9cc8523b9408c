"""Two forms of ZeroFU's Algorithm 2. The manual's page on ZeroFU gives their reasons.

Each has a `round` to repeat, and the `state` that it changes.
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
from fu_flower.zerofu.distillation.losses import Objective, Targets
from fu_flower.zerofu.distillation.teacher_student import (
    DistillationBatch,
    TeacherStudent,
    draw_rows,
)
from fu_flower.zerofu.options import ZeroFUOptions

_DISAGREEMENT = 0.5
_MOST_STORED = 2**30
"""The numbers in the replay buffer. Beyond them, new samples take the place of the oldest."""


class LiteralRecipe:
    """Trains as the paper prints it: by SGD, on unbounded images that only maximise FLoss.

    Its student does not learn the task.
    """

    def __init__(self, models: TeacherStudent, options: ZeroFUOptions) -> None:
        self._models, self._options, self._objective = models, options, Objective(options)
        generator = generator_for(models.architecture, NOISE_WIDTH, options.generator_width)
        self._generator, lr = models.hardware.place(generator), options.lr or 0.005
        self._student_optimiser = Optimiser(models.student.parameters(), "sgd", lr)
        self._generator_optimiser = Optimiser(generator.parameters(), "sgd", lr)
        optimisers = self._student_optimiser, self._generator_optimiser
        self.state: list[State] = [models.student, generator, *optimisers]

    def round(self) -> None:
        """Take the student's steps on one batch, and then one of the generator (lines 4 to 15)."""
        models, size = self._models, self._options.batch_size
        images = self._generator(torch.randn(size, NOISE_WIDTH, device=models.hardware.device))
        client, leaver = models.draw_retained(size), models.draw_leavers(size)
        for batch in models.repeat_batch(images, client, leaver, self._options.steps):
            target = batch.teacher.logits(client)
            self._student_optimiser.step(self._objective.student_loss(batch, target))
        batch = DistillationBatch(images, *models.run(images), client, leaver)
        self._generator_optimiser.step(-self._objective.feature_loss(batch))


class GuidedRecipe:
    """Trains a generator on the retained clients' classes, and the student on a replay buffer."""

    def __init__(self, models: TeacherStudent, options: ZeroFUOptions) -> None:
        self._models, self._options, self._objective = models, options, Objective(options)
        shape, device = models.architecture, models.hardware.device
        generator = generator_for(shape, NOISE_WIDTH + shape.classes, options.generator_width)
        self._generator = models.hardware.place(generator)
        self._targets = Targets(models, options)
        self._lr = options.lr or 1e-3
        self._student_optimiser = Optimiser(models.student.parameters(), "adam", self._lr)
        self._generator_optimiser = Optimiser(generator.parameters(), "adam", self._lr)
        self._label_codes = LABEL_GAIN * torch.eye(shape.classes, device=device)
        self._draw_retained = Sampler(models.retained_counts)

        sample = models.teacher.task.generated_shape
        self._total = options.rounds * options.batch_size
        slots = min(self._total, max(options.batch_size, _MOST_STORED // math.prod(sample)))
        self._images = torch.zeros(slots, *sample, device=device)
        self._clients = torch.zeros(slots, dtype=torch.int64, device=device)
        self._filled = torch.zeros((), dtype=torch.int64, device=device)
        optimisers = self._student_optimiser, self._generator_optimiser
        self.state: list[State] = [models.student, generator, *optimisers, self._filled]

    def round(self) -> None:
        """Take one step of the generator, and `options.steps` steps of the student."""
        progress = self._filled / self._total
        self._student_optimiser.lr.copy_(self._lr * (1 + torch.cos(math.pi * progress)) / 2)
        self._store(*self._generator_step())
        for _ in range(self._options.steps):
            self._student_step(*self._replay())

    def _generator_step(self) -> tuple[Tensor, Tensor]:
        """Update the generator, and return its images with the retained client of each."""
        models, size = self._models, self._options.batch_size
        clients, labels = self._draw_retained(size)
        noise = torch.randn(size, NOISE_WIDTH, device=models.hardware.device)
        images = self._generator(torch.cat([noise, self._label_codes[labels]], dim=1)).tanh()

        teacher, student = models.run(jittered := jitter(images))
        client, leaver = models.retained.rows(clients), models.draw_leavers(size)
        target = self._targets.as_retained(teacher, client)
        batch = DistillationBatch(jittered, teacher, student, client, leaver)
        self._generator_optimiser.step(
            F.cross_entropy(teacher.logits(models.general), labels)
            - self._objective.feature_loss(batch)
            - _DISAGREEMENT * distillation_loss(target, student.logits(client), 1.0)
        )
        return images.detach(), clients

    def _student_step(self, images: Tensor, clients: Tensor) -> None:
        models, options = self._models, self._options
        leavers = draw_rows(models.leaver_counts, len(images))
        teacher, student = models.run(images)
        client, leaver = models.retained.rows(clients), models.leavers.rows(leavers)
        target = self._targets.as_retained(teacher, client)
        as_leaver = distillation_loss(
            self._targets.as_leaver(teacher, leavers), student.logits(leaver), options.temperature
        )
        batch = DistillationBatch(images, teacher, student, client, leaver)
        loss = self._objective.student_loss(batch, target)
        self._student_optimiser.step(loss + options.beta * options.leaver_weight * as_leaver)

    def _store(self, images: Tensor, clients: Tensor) -> None:
        """Append images and their clients to the replay buffer."""
        slots = (self._filled + torch.arange(len(images), device=images.device)) % len(self._images)
        self._images.index_copy_(0, slots, images)
        self._clients.index_copy_(0, slots, clients)
        self._filled += len(images)

    def _replay(self) -> tuple[Tensor, Tensor]:
        """Return a jittered batch from the replay buffer, with recent images favoured."""
        draws = torch.rand(self._options.batch_size, device=self._images.device).sqrt()
        slots = torch.minimum((draws * self._filled).long(), self._filled - 1) % len(self._images)
        return jitter(self._images[slots]), self._clients[slots]
