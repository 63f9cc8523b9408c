"""Zero-shot knowledge transfer (Micaelli and Storkey, 2019), for any pair of losses."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fu_flower.engine import Optimiser, repeat
from fu_flower.settings.baselines import AdversarialSettings
from fu_flower.zerofu.distillation.generator import NOISE, Generator
from fu_flower.zerofu.distillation.pair import TeacherStudent, View
from fu_flower.zerofu.network import Modulation

_CLIP = 5.0
_GENERATOR_LR = 1e-3


class DistillationBatch(NamedTuple):
    """Generated images as both networks see them, each with a retained client and a leaver."""

    images: Tensor
    teacher: View
    student: View
    client: Modulation
    leaver: Modulation


def transfer(
    pair: TeacherStudent,
    settings: AdversarialSettings,
    gap: Callable[[DistillationBatch], Tensor],
    loss: Callable[[DistillationBatch], Tensor],
    seed: int,
    label: str,
) -> None:
    """In each round the generator widens `gap`, and the student descends `loss` on its images."""
    size, device = settings.batch_size, pair.hardware.device
    generator = pair.hardware.place(Generator(pair.architecture, NOISE, settings.generator_width))
    explore = Optimiser(generator.parameters(), "adam", _GENERATOR_LR, clip=_CLIP)
    learn = Optimiser(pair.student.parameters(), "adam", settings.lr, clip=_CLIP)
    done = torch.zeros((), device=device)

    def step() -> None:
        left = (1 + torch.cos(math.pi * done / settings.rounds)) / 2
        explore.lr.copy_(_GENERATOR_LR * left)
        learn.lr.copy_(settings.lr * left)
        client = pair.retained.rows(pair.draw_retained(size))
        leaver = pair.leavers.rows(pair.draw_leavers(size))
        images = generator(torch.randn(size, NOISE, device=device)).tanh()
        seen = pair.look(pair.teacher, images), pair.look(pair.student, images)
        explore.step(-gap(DistillationBatch(images, *seen, client, leaver)))
        images = images.detach()
        teacher = pair.look(pair.teacher, images)
        for _ in range(settings.steps):
            student = pair.look(pair.student, images)
            learn.step(loss(DistillationBatch(images, teacher, student, client, leaver)))
        done.add_(1)

    state = (pair.student, generator, explore, learn, done)
    repeat(step, settings.rounds, state=state, hardware=pair.hardware, seed=seed, label=label)
