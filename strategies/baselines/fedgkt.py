"""FedGKT: gated knowledge transfer, as ZeroFU adapts it to a federation."""

import torch
from torch import Tensor

from fu_flower.settings.baselines import FedGKTSettings
from fu_flower.strategies.baselines.datafree import DataFree
from fu_flower.zerofu.distillation.adversarial import Lesson, transfer
from fu_flower.zerofu.distillation.losses import divergences
from fu_flower.zerofu.distillation.pair import Pair

_ATTENTION = 250.0


class FedGKT(DataFree):
    """Distil into a fresh student, on those generated images that show no class of the leaver."""

    name = "fedgkt"
    citation = "Chundawat et al., Zero-Shot Machine Unlearning, IEEE TIFS 2023"
    fresh_student = True
    options: FedGKTSettings

    def teach(self, pair: Pair) -> None:
        forgotten = pair.leavers_classes(self.options.class_share)

        def loss(lesson: Lesson) -> Tensor:
            teacher, student = lesson.teacher, lesson.student
            passed = gate(teacher.logits(pair.general), forgotten, self.options.threshold)
            maps = zip(teacher.maps, student.maps, strict=True)
            attention = sum((t - s).square().mean(dim=1) for t, s in maps)
            each = _disagreement(lesson) + _ATTENTION * attention
            return (passed * each).sum() / passed.sum().clamp(min=1)

        def gap(lesson: Lesson) -> Tensor:
            return _disagreement(lesson).mean()

        transfer(pair, self.options, gap, loss, self.seed(), self.name)


def gate(logits: Tensor, forgotten: Tensor, threshold: float) -> Tensor:
    """Return 1 for each image to which the teacher gives no forgotten class above `threshold`."""
    return (torch.amax(logits.softmax(dim=1) * forgotten, dim=1) <= threshold).float()


def _disagreement(lesson: Lesson) -> Tensor:
    """The authors average the divergence over the classes too."""
    teacher = lesson.teacher.logits(lesson.client)
    return divergences(teacher, lesson.student.logits(lesson.client)) / teacher.shape[1]
