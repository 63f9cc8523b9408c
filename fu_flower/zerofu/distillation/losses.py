"""The losses of ZeroFU's student and generator, which both recipes use.

The paper's KLoss (Eq. 16) is the engine's `distillation_loss`, which leaves out a stray logarithm.
"""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from fu_flower.engine import distillation_loss
from fu_flower.zerofu.distillation.teacher_student import BackboneOutput
from fu_flower.zerofu.network import Modulation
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
    """Combines FLoss, KLoss and ALoss with the weights in `settings`."""

    settings: ZeroFUOptions
    feature_weight: float = 1.0

    def feature_loss(
        self,
        teacher: BackboneOutput,
        student: BackboneOutput,
        client: Modulation,
        leaver: Modulation,
    ) -> Tensor:
        """Return FLoss between the student as a retained `client` and the teacher as `leaver`."""
        loss = feature_loss(client(student.features), leaver(teacher.features))
        return loss * (self.feature_weight * self.settings.feature_loss)

    def student_loss(
        self,
        teacher: BackboneOutput,
        student: BackboneOutput,
        client: Modulation,
        leaver: Modulation,
        target: Tensor,
    ) -> Tensor:
        """Return the student's loss (Eq. 19), with `target` as the teacher's logits."""
        settings = self.settings
        return (
            self.feature_loss(teacher, student, client, leaver)
            + settings.beta
            * distillation_loss(target, student.logits(client), settings.temperature)
            + settings.gamma * attention_loss(teacher.maps, student.maps)
        )
