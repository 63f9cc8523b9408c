"""FedBadT: the bad teacher, on generated images as ZeroFU adapts it."""

import torch
from torch import Tensor

from fu_flower.settings.baselines import FedBadTSettings
from fu_flower.strategies.baselines.datafree import DataFree
from fu_flower.zerofu.distillation.adversarial import Lesson, transfer
from fu_flower.zerofu.distillation.losses import divergences
from fu_flower.zerofu.distillation.pair import Pair


class FedBadT(DataFree):
    """Imitate an untrained network on the leaver's classes, and the old model on the rest."""

    name = "fedbadt"
    citation = (
        "Chundawat et al., Can Bad Teaching Induce Forgetting? Unlearning in Deep Networks Using "
        "an Incompetent Teacher, AAAI 2023"
    )
    options: FedBadTSettings

    def teach(self, pair: Pair) -> None:
        forgotten = pair.leavers_classes(self.options.class_share)
        untrained = build(pair.architecture, self.seed("bad teacher")).eval().requires_grad_(False)
        bad_teacher = pair.hardware.place(untrained)

        def loss(lesson: Lesson) -> Tensor:
            good, student = lesson.teacher.logits(lesson.client), lesson.student
            leaves = forgotten[lesson.teacher.logits(pair.general).argmax(dim=1)]
            bad = bad_teacher(lesson.images)
            as_retained = two_teachers(good, bad, student.logits(lesson.client), leaves)
            return as_retained + (leaves * divergences(bad, student.logits(lesson.leaver))).mean()

        transfer(pair, self.options, loss, loss, self.seed(), self.name)


def two_teachers(good: Tensor, bad: Tensor, student: Tensor, leaves: Tensor) -> Tensor:
    """Return the mean divergence from `bad` on the images that `leaves` marks, else from `good`."""
    return divergences(torch.where(leaves[:, None], bad, good), student).mean()
