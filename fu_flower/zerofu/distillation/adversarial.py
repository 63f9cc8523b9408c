"""Zero-shot knowledge transfer (Micaelli and Storkey, 2019), with losses that a method supplies."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fu_flower.engine import Optimiser, repeat
from fu_flower.zerofu.distillation.generator import NOISE_WIDTH, generator_for
from fu_flower.zerofu.distillation.teacher_student import BackboneOutput, TeacherStudent
from fu_flower.zerofu.network import Modulation
from fu_flower.zerofu.options import AdversarialOptions

_CLIP = 5.0
_GENERATOR_LR = 1e-3


class DistillationBatch(NamedTuple):
    """Generated images, both networks' outputs for them, and two conditions for each image.

    `client` holds the conditions of retained clients, and `leaver` those of leavers.
    """

    images: Tensor
    teacher: BackboneOutput
    student: BackboneOutput
    client: Modulation
    leaver: Modulation


def distil_adversarially(
    models: TeacherStudent,
    settings: AdversarialOptions,
    gap: Callable[[DistillationBatch], Tensor],
    loss: Callable[[DistillationBatch], Tensor],
    seed: int,
    label: str,
) -> None:
    """Train `models.student` against a generator of images.

    In each round the generator takes one step to maximise `gap`. The student then takes
    `settings.steps` steps to minimise `loss` on the same images.
    """
    size, device = settings.batch_size, models.hardware.device
    generator = models.hardware.place(
        generator_for(models.architecture, NOISE_WIDTH, settings.generator_width)
    )
    generator_optimiser = Optimiser(generator.parameters(), "adam", _GENERATOR_LR, clip=_CLIP)
    student_optimiser = Optimiser(models.student.parameters(), "adam", settings.lr, clip=_CLIP)
    done = torch.zeros((), device=device)

    def step() -> None:
        decay = (1 + torch.cos(math.pi * done / settings.rounds)) / 2
        generator_optimiser.lr.copy_(_GENERATOR_LR * decay)
        student_optimiser.lr.copy_(settings.lr * decay)
        client = models.retained.rows(models.draw_retained(size))
        leaver = models.leavers.rows(models.draw_leavers(size))
        images = generator(torch.randn(size, NOISE_WIDTH, device=device)).tanh()
        seen = (
            models.run_backbone(models.teacher, images),
            models.run_backbone(models.student, images),
        )
        generator_optimiser.step(-gap(DistillationBatch(images, *seen, client, leaver)))
        images = images.detach()
        teacher = models.run_backbone(models.teacher, images)
        for _ in range(settings.steps):
            student = models.run_backbone(models.student, images)
            student_optimiser.step(
                loss(DistillationBatch(images, teacher, student, client, leaver))
            )
        done.add_(1)

    state = (models.student, generator, student_optimiser, generator_optimiser, done)
    repeat(step, settings.rounds, state=state, hardware=models.hardware, seed=seed, label=label)
