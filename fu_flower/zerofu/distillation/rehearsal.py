"""The `rehearsal` recipe: Algorithm 2, for a student that first repeats the federated training.

The manual's page on ZeroFU gives the reason for each step.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower.engine import Optimiser, State, distillation_loss
from fu_flower.zerofu.distillation.generator import Sampler, jitter
from fu_flower.zerofu.distillation.losses import Objective
from fu_flower.zerofu.distillation.moment_generator import MomentGenerator
from fu_flower.zerofu.distillation.targets import class_damping
from fu_flower.zerofu.distillation.teacher_student import BackboneOutput, TeacherStudent
from fu_flower.zerofu.options import ZeroFUOptions

_LR = 3e-4
_ADVERSARY = 0.1
"""The weight of FLoss and KLoss for the generator, beside that of the moments."""
_MOST_MIXING, _JITTER, _LEAVER_JITTER = 0.5, 0.1, 0.05
_LOGIT_DRIFT, _FEATURE_DRIFT = 3.0, 200.0
"""The weights that hold the student to the rehearsal on the leavers' classes."""
_FEATURE_WEIGHT = 0.2
"""At its full weight FLoss passes on features from which a refitted head restores the leaver."""


class RehearsalRecipe:
    """Distils the original into the rehearsal, but for what the leavers taught it.

    Args:
        original: Its teacher is the original.
        rehearsed: Its teacher is the rehearsal, and its student starts as a copy of that.
        generator: The generator that made the rehearsal's images.
        settings: ZeroFU's options.
    """

    def __init__(
        self,
        original: TeacherStudent,
        rehearsed: TeacherStudent,
        generator: MomentGenerator,
        settings: ZeroFUOptions,
    ) -> None:
        self._original, self._rehearsed, self._generator = original, rehearsed, generator
        self._settings, self._objective = settings, Objective(settings, _FEATURE_WEIGHT)
        retained, leavers = original.retained_counts, original.leaver_counts
        self._leavers_share = leavers.sum(0) / (leavers.sum(0) + retained.sum(0)).clamp(min=1)
        self._damping = settings.damping * class_damping(retained, leavers)
        self._draw_retained = Sampler(retained)
        self._draw_leavers = Sampler(leavers * self._leavers_share)

        rehearsed.student.eval()  # Mixed images would spoil BatchNorm's statistics.
        self._lr = settings.lr or _LR
        self._optimiser = Optimiser(rehearsed.student.parameters(), "adam", self._lr)
        self._done = retained.new_zeros(())
        self.state: list[State] = [self._optimiser, rehearsed.student, self._done, *generator.state]

    def round(self) -> None:
        """Take one step of the generator, and `settings.steps` steps of the student."""
        decay = (1 + torch.cos(math.pi * self._done / self._settings.rounds)) / 2
        self._optimiser.lr.copy_(self._lr * decay)
        self._generator.step(self._disagreement)
        of_leavers = max(1, self._settings.batch_size // 4)
        for _ in range(self._settings.steps):
            self._optimiser.step(
                self._imitation(self._settings.batch_size - of_leavers) + self._drift(of_leavers)
            )
        self._done += 1

    def _disagreement(self, images: Tensor) -> Tensor:
        """Return FLoss and KLoss on every third image, which the generator maximises."""
        original, rehearsed, images = self._original, self._rehearsed, images[::3]
        teacher, student, target = self._outputs(images)
        client = rehearsed.retained.rows(original.draw_retained(len(images)))
        leaver = original.leavers.rows(original.draw_leavers(len(images)))
        general = self._target(teacher.logits(original.general), target.logits(rehearsed.general))
        return _ADVERSARY * (
            self._objective.feature_loss(teacher, student, client, leaver)
            + distillation_loss(general, student.logits(rehearsed.general), 1.0)
        )

    def _imitation(self, size: int) -> Tensor:
        """Return Eq. 19 on mixed images of the retained clients, and KLoss with no condition."""
        original, rehearsed, settings = self._original, self._rehearsed, self._settings
        clients, labels = self._draw_retained(size)
        images = self._pooled(labels)
        mixing = _MOST_MIXING * torch.rand(size, 1, 1, 1, device=images.device)
        teacher, student, rehearsal = self._outputs(
            jitter(images.lerp(images.roll(1, 0), mixing), _JITTER)
        )
        client = rehearsed.retained.rows(clients)
        leaver = original.leavers.rows(original.draw_leavers(size))
        own = self._target(
            teacher.logits(original.retained.rows(clients)), rehearsal.logits(client)
        )
        general = self._target(
            teacher.logits(original.general), rehearsal.logits(rehearsed.general)
        )
        unconditioned = student.logits(rehearsed.general)
        return self._objective.student_loss(
            teacher, student, client, leaver, own
        ) + settings.beta * distillation_loss(general, unconditioned, settings.temperature)

    def _drift(self, size: int) -> Tensor:
        """Return how far the student has moved from the rehearsal on the leavers' classes."""
        models = self._rehearsed
        leavers, labels = self._draw_leavers(size)
        images = jitter(self._pooled(labels), _LEAVER_JITTER)
        before, now = (
            models.run_backbone(each, images) for each in (models.teacher, models.student)
        )
        conditions = models.leavers.rows(leavers), models.general
        change = torch.stack([now.logits(each) - before.logits(each) for each in conditions])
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

    def _pooled(self, labels: Tensor) -> Tensor:
        slots = torch.randint(self._generator.slots, labels.shape, device=labels.device)
        return self._generator.images(labels, slots)
