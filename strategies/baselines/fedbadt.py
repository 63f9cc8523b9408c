"""FedBadT: the bad teacher, on generated images as ZeroFU adapts it."""

import torch
from torch import Tensor

from fu_flower.engine.losses import kl_divergences
from fu_flower.models import build
from fu_flower.settings.options import positive
from fu_flower.strategies.baselines.datafree import DataFree
from fu_flower.zerofu.distillation.adversarial import distil_adversarially
from fu_flower.zerofu.distillation.teacher_student import DistillationBatch, TeacherStudent
from fu_flower.zerofu.options import AdversarialOptions


class FedBadTOptions(AdversarialOptions):
    """The settings that begin with `fedbadt.`."""

    lr: float = positive(1e-5, "The student's, for Adam.")


class FedBadT(DataFree):
    """Imitate an untrained network on the leaver's classes, and the old model on the rest."""

    name = "fedbadt"
    citation = (
        "Chundawat et al., Can Bad Teaching Induce Forgetting? Unlearning in Deep Networks Using "
        "an Incompetent Teacher, AAAI 2023"
    )
    options: FedBadTOptions

    def train_student(self, models: TeacherStudent) -> None:
        forgotten = models.leavers_classes(self.options.class_share)
        untrained = (
            build(models.architecture, self.seed("bad teacher")).eval().requires_grad_(False)
        )
        bad_teacher = models.hardware.place(untrained)

        def loss(batch: DistillationBatch) -> Tensor:
            good, student = batch.teacher.logits(batch.client), batch.student
            leaves = forgotten[batch.teacher.logits(models.general).argmax(dim=1)]
            bad = bad_teacher(bad_teacher.task.normalise(batch.images))
            as_retained = two_teachers(good, bad, student.logits(batch.client), leaves)
            return as_retained + (leaves * kl_divergences(bad, student.logits(batch.leaver))).mean()

        distil_adversarially(models, self.options, loss, loss, self.seed(), self.name)


def two_teachers(good: Tensor, bad: Tensor, student: Tensor, leaves: Tensor) -> Tensor:
    """Return the mean divergence from `bad` on the images that `leaves` marks, else from `good`."""
    return kl_divergences(torch.where(leaves[:, None], bad, good), student).mean()
