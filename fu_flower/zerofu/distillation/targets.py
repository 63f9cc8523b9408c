"""The student's targets: the teacher's logits, corrected for the leaver's part in them.

Where a retained client holds a little of the leaver's main class, plain distillation passes on all
that the leaver taught about it. Both corrections here use label counts alone.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower.zerofu.distillation.teacher_student import BackboneOutput, TeacherStudent
from fu_flower.zerofu.network import Features, Modulation
from fu_flower.zerofu.options import ZeroFUOptions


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
    """Computes the logits that the student imitates, without using a leaver's condition."""

    def __init__(self, models: TeacherStudent, settings: ZeroFUOptions) -> None:
        damping = class_damping(models.retained_counts, models.leaver_counts)
        is_gone = models.retained_counts.sum(dim=0) == 0
        self._damping = settings.damping * damping
        self._leaver_damping = torch.where(
            is_gone, settings.leaver_damping * damping, self._damping
        )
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
