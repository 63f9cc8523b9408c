"""Zero-shot knowledge transfer (Micaelli and Storkey, 2019), with losses that a method supplies."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fu_flower.engine import Optimiser, repeat
from fu_flower.zerofu.distillation.generator import NOISE_WIDTH, generator_for
from fu_flower.zerofu.distillation.teacher_student import (
    DistillationBatch,
    TeacherStudent,
)
from fu_flower.zerofu.options import AdversarialOptions

_CLIP = 5.0
_GENERATOR_LR = 1e-3


def distil_adversarially(
    models: TeacherStudent,
    options: AdversarialOptions,
    gap: Callable[[DistillationBatch], Tensor],
    loss: Callable[[DistillationBatch], Tensor],
    seed: int,
    label: str,
) -> None:
    """Train `models.student` against a generator of images.

    In each round the generator takes one step to maximise `gap`. The student then takes
    `options.steps` steps to minimise `loss` on the same images.
    """
    size, device = options.batch_size, models.hardware.device
    generator = generator_for(models.architecture, NOISE_WIDTH, options.generator_width)
    models.hardware.place(generator)
    generator_optimiser = Optimiser(generator.parameters(), "adam", _GENERATOR_LR, clip=_CLIP)
    student_optimiser = Optimiser(models.student.parameters(), "adam", options.lr, clip=_CLIP)
    done = torch.zeros((), device=device)

    def step() -> None:
        decay = (1 + torch.cos(math.pi * done / options.rounds)) / 2
        generator_optimiser.lr.copy_(_GENERATOR_LR * decay)
        student_optimiser.lr.copy_(options.lr * decay)
        client, leaver = models.draw_retained(size), models.draw_leavers(size)
        images = generator(torch.randn(size, NOISE_WIDTH, device=device)).tanh()
        generator_optimiser.step(
            -gap(DistillationBatch(images, *models.run(images), client, leaver))
        )
        for batch in models.repeat_batch(images, client, leaver, options.steps):
            student_optimiser.step(loss(batch))
        done.add_(1)

    state = (models.student, generator, student_optimiser, generator_optimiser, done)
    repeat(step, options.rounds, state=state, hardware=models.hardware, seed=seed, label=label)
