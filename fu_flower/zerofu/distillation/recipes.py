"""The three forms of ZeroFU's Algorithm 2. The manual's page on ZeroFU gives their reasons.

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
from fu_flower.zerofu.distillation.losses import Objective, Targets, class_damping
from fu_flower.zerofu.distillation.moment_generator import MomentGenerator
from fu_flower.zerofu.distillation.teacher_student import (
    BackboneOutput,
    DistillationBatch,
    TeacherStudent,
    draw_rows,
)
from fu_flower.zerofu.options import ZeroFUOptions

_DISAGREEMENT = 0.5
_MOST_STORED = 2**30
"""The numbers in the replay buffer. Beyond them, new samples take the place of the oldest."""

_REHEARSAL_LR = 3e-4
_ADVERSARY = 0.1
"""The weight of FLoss and KLoss for the generator, beside that of the moments."""
_MOST_MIXING, _JITTER, _LEAVER_JITTER = 0.5, 0.1, 0.05
_LOGIT_DRIFT, _FEATURE_DRIFT = 3.0, 200.0
"""The weights that hold the student to the rehearsal on the leavers' classes."""
_FEATURE_WEIGHT = 0.2
"""At its full weight FLoss passes on features from which a refitted head restores the leaver."""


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


class RehearsalRecipe:
    """Distils the original into the rehearsal, but for what the leavers taught it.

    Args:
        original: Its teacher is the original.
        rehearsed: Its teacher is the rehearsal, and its student starts as a copy of that.
        generator: The generator that made the rehearsal's images.
        options: ZeroFU's options.
    """

    def __init__(
        self,
        original: TeacherStudent,
        rehearsed: TeacherStudent,
        generator: MomentGenerator,
        options: ZeroFUOptions,
    ) -> None:
        self._original, self._rehearsed, self._generator = original, rehearsed, generator
        self._options, self._objective = options, Objective(options, _FEATURE_WEIGHT)
        retained, leavers = original.retained_counts, original.leaver_counts
        self._leavers_share = leavers.sum(0) / (leavers.sum(0) + retained.sum(0)).clamp(min=1)
        self._damping = options.damping * class_damping(retained, leavers)
        self._draw_retained = Sampler(retained)
        self._draw_leavers = Sampler(leavers * self._leavers_share)

        rehearsed.student.eval()  # Mixed images would spoil BatchNorm's statistics.
        self._lr = options.lr or _REHEARSAL_LR
        self._optimiser = Optimiser(rehearsed.student.parameters(), "adam", self._lr)
        self._done = retained.new_zeros(())
        self.state: list[State] = [self._optimiser, rehearsed.student, self._done, *generator.state]

    def round(self) -> None:
        """Take one step of the generator, and `options.steps` steps of the student."""
        decay = (1 + torch.cos(math.pi * self._done / self._options.rounds)) / 2
        self._optimiser.lr.copy_(self._lr * decay)
        self._generator.step(self._disagreement)
        of_leavers = max(1, self._options.batch_size // 4)
        of_retained = self._options.batch_size - of_leavers
        for _ in range(self._options.steps):
            self._optimiser.step(self._imitation(of_retained) + self._drift(of_leavers))
        self._done += 1

    def _disagreement(self, images: Tensor) -> Tensor:
        """Return FLoss and KLoss on every third image, which the generator maximises."""
        original, rehearsed, images = self._original, self._rehearsed, images[::3]
        teacher, student, rehearsal = self._outputs(images)
        client, leaver = rehearsed.draw_retained(len(images)), original.draw_leavers(len(images))
        general = self._target(
            teacher.logits(original.general), rehearsal.logits(rehearsed.general)
        )
        return _ADVERSARY * (
            self._objective.feature_loss(
                DistillationBatch(images, teacher, student, client, leaver)
            )
            + distillation_loss(general, student.logits(rehearsed.general), 1.0)
        )

    def _imitation(self, size: int) -> Tensor:
        """Return Eq. 19 on mixed images of the retained clients, and KLoss with no condition."""
        original, rehearsed, options = self._original, self._rehearsed, self._options
        clients, labels = self._draw_retained(size)
        images = self._draw_images(labels)
        mixing = _MOST_MIXING * torch.rand(size, 1, 1, 1, device=images.device)
        images = jitter(images.lerp(images.roll(1, 0), mixing), _JITTER)
        teacher, student, rehearsal = self._outputs(images)
        client, leaver = rehearsed.retained.rows(clients), original.draw_leavers(size)
        as_client = teacher.logits(original.retained.rows(clients))
        personal = self._target(as_client, rehearsal.logits(client))
        general = self._target(
            teacher.logits(original.general), rehearsal.logits(rehearsed.general)
        )
        unconditioned = student.logits(rehearsed.general)
        batch = DistillationBatch(images, teacher, student, client, leaver)
        loss = self._objective.student_loss(batch, personal)
        return loss + options.beta * distillation_loss(general, unconditioned, options.temperature)

    def _drift(self, size: int) -> Tensor:
        """Return how far the student has moved from the rehearsal on the leavers' classes."""
        models = self._rehearsed
        leavers, labels = self._draw_leavers(size)
        before, now = models.run(jitter(self._draw_images(labels), _LEAVER_JITTER))
        conditions = models.leavers.rows(leavers), models.general
        change = torch.stack([now.logits(rows) - before.logits(rows) for rows in conditions])
        turned = 1 - F.cosine_similarity(now.features, before.features)
        drift = _LOGIT_DRIFT * change.var(dim=2, correction=0).mean(dim=0) + _FEATURE_DRIFT * turned
        return (drift * self._leavers_share[labels]).mean()

    def _target(self, original: Tensor, rehearsal: Tensor) -> Tensor:
        """Return logits that follow the rehearsal as far as each class was the leavers'."""
        damped = F.log_softmax(original + self._damping, dim=1)
        return damped.lerp(F.log_softmax(rehearsal, dim=1), self._leavers_share)

    def _outputs(self, images: Tensor) -> tuple[BackboneOutput, BackboneOutput, BackboneOutput]:
        """Return the outputs of the original, the student and the rehearsal."""
        original, rehearsed = self._original, self._rehearsed
        return (
            original.run_backbone(original.teacher, images),
            rehearsed.run_backbone(rehearsed.student, images),
            rehearsed.run_backbone(rehearsed.teacher, images),
        )

    def _draw_images(self, labels: Tensor) -> Tensor:
        slots = torch.randint(self._generator.slots, labels.shape, device=labels.device)
        return self._generator.images(labels, slots)
