"""FedGKT: gated knowledge transfer, as ZeroFU adapts it to a federation."""

import torch
from pydantic import Field
from torch import Tensor

from fu_flower.engine.losses import kl_divergences
from fu_flower.strategies.baselines.datafree import DataFree
from fu_flower.zerofu.distillation.adversarial import distil_adversarially
from fu_flower.zerofu.distillation.teacher_student import DistillationBatch, TeacherStudent
from fu_flower.zerofu.options import AdversarialOptions

_ATTENTION = 250.0


class FedGKTOptions(AdversarialOptions):
    """The settings that begin with `fedgkt.`."""

    threshold: float = Field(
        default=0.5, gt=0, le=1, description="The most probability that a leaver's class may get."
    )


class FedGKT(DataFree):
    """Distil into a fresh student, on those generated images that show no class of the leaver."""

    name = "fedgkt"
    citation = "Chundawat et al., Zero-Shot Machine Unlearning, IEEE TIFS 2023"
    fresh_student = True
    options: FedGKTOptions

    def train_student(self, models: TeacherStudent) -> None:
        forgotten = models.leavers_classes(self.options.class_share)

        def loss(batch: DistillationBatch) -> Tensor:
            teacher, student = batch.teacher, batch.student
            passed = gate(teacher.logits(models.general), forgotten, self.options.threshold)
            maps = zip(teacher.maps, student.maps, strict=True)
            attention = sum((t - s).square().mean(dim=1) for t, s in maps)
            sample_losses = _disagreement(batch) + _ATTENTION * attention
            return (passed * sample_losses).sum() / passed.sum().clamp(min=1)

        def gap(batch: DistillationBatch) -> Tensor:
            return _disagreement(batch).mean()

        distil_adversarially(models, self.options, gap, loss, self.seed(), self.name)


def gate(logits: Tensor, forgotten: Tensor, threshold: float) -> Tensor:
    """Return 1 for each image to which the teacher gives no forgotten class above `threshold`."""
    return (torch.amax(logits.softmax(dim=1) * forgotten, dim=1) <= threshold).float()


def _disagreement(batch: DistillationBatch) -> Tensor:
    """Return each image's divergence, averaged over the classes as the authors do."""
    teacher = batch.teacher.logits(batch.client)
    return kl_divergences(teacher, batch.student.logits(batch.client)) / teacher.shape[1]
