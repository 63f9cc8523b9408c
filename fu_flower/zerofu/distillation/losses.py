"""The losses of ZeroFU's student and generator, and the logits that the student imitates.

The paper's KLoss (Eq. 16) is the engine's `distillation_loss`, which leaves out a stray logarithm.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower.engine import distillation_loss
from fu_flower.zerofu.distillation.teacher_student import (
    BackboneOutput,
    DistillationBatch,
    TeacherStudent,
)
from fu_flower.zerofu.network import Features, Modulation
from fu_flower.zerofu.options import ZeroFUOptions


def feature_loss(student: Tensor, leaver: Tensor) -> Tensor:
    """Return FLoss (Eq. 15): the mean cosine distance between two sets of personal features."""
    return 1 - F.cosine_similarity(student, leaver).mean()


def attention_loss(teacher: list[Tensor], student: list[Tensor]) -> Tensor | float:
    """Return ALoss (Eq. 17): the distance between attention maps, averaged over the layers."""
    distances = [(t - s).norm(dim=1).mean() for t, s in zip(teacher, student, strict=True)]
    return sum(distances) / max(len(distances), 1)


@dataclass(frozen=True)
class Objective:
    """Combines FLoss, KLoss and ALoss with the weights in `options`."""

    options: ZeroFUOptions
    feature_weight: float = 1.0

    def feature_loss(self, batch: DistillationBatch) -> Tensor:
        """Return FLoss between the student as a retained client and the teacher as a leaver."""
        student, leaver = batch.client(batch.student.features), batch.leaver(batch.teacher.features)
        return feature_loss(student, leaver) * (self.feature_weight * self.options.feature_loss)

    def student_loss(self, batch: DistillationBatch, target: Tensor) -> Tensor:
        """Return the student's loss (Eq. 19), with `target` as the teacher's logits."""
        options, student = self.options, batch.student
        return (
            self.feature_loss(batch)
            + options.beta
            * distillation_loss(target, student.logits(batch.client), options.temperature)
            + options.gamma * attention_loss(batch.teacher.maps, student.maps)
        )


def class_damping(retained: Tensor, leavers: Tensor) -> Tensor:
    """Return an offset for each class's logit: the log of the share of its samples that stays.

    Half a sample is added to both counts, so a class that only a leaver had gets a finite offset.
    """
    kept = retained.sum(dim=0) + 0.5
    return torch.log(kept / (kept + leavers.sum(dim=0)))


def condition_weights(retained: Tensor, leavers: Tensor) -> Tensor:
    """Return each leaver's weights for the retained conditions and, last, for the general one.

    A retrained model never met the leaver's condition, and treats it like those that it resembles.
    """
    similarity = (F.normalize(leavers) @ F.normalize(retained).T).square()
    weights = similarity / similarity.sum(dim=1, keepdim=True).clamp(min=1)
    return torch.cat([weights, 1 - weights.sum(dim=1, keepdim=True)], dim=1)


class Targets:
    """Corrects the teacher's logits for the leaver's part in them, by label counts alone.

    Where a retained client holds a little of the leaver's main class, plain distillation passes on
    all that the leaver taught about it. No target uses a leaver's condition.
    """

    def __init__(self, models: TeacherStudent, options: ZeroFUOptions) -> None:
        damping = class_damping(models.retained_counts, models.leaver_counts)
        is_gone = models.retained_counts.sum(dim=0) == 0
        self._damping = options.damping * damping
        self._leaver_damping = torch.where(is_gone, options.leaver_damping * damping, self._damping)
        self._condition_weights = condition_weights(models.retained_counts, models.leaver_counts)
        self._known = Modulation(*map(torch.cat, zip(models.retained, models.general, strict=True)))

    def as_retained(self, teacher: BackboneOutput, client: Modulation) -> Tensor:
        """Return the target for the student under a retained client's condition."""
        return teacher.logits(client) + self._damping

    def as_leaver(self, teacher: BackboneOutput, leavers: Tensor) -> Tensor:
        """Return the target for the student under the condition of each image's leaver."""
        under_each = self._known(teacher.features[:, None])
        personal = (self._condition_weights[leavers, :, None] * under_each).sum(dim=1)
        logits = teacher.network.classify(Features(personal, teacher.general(teacher.features)))
        return logits + self._leaver_damping
