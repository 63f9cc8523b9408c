"""Algorithm 2 as the paper prints it. Its student does not learn the task; see docs/zerofu.md."""

import torch

from fu_flower.engine import Optimiser, State
from fu_flower.zerofu.distillation.generator import NOISE, Generator
from fu_flower.zerofu.distillation.objective import Objective
from fu_flower.zerofu.distillation.pair import TeacherStudent
from fu_flower.zerofu.options import ZeroFUSettings


class Literal:
    """Plain SGD on one batch of unbounded images, from a generator that only maximises FLoss."""

    def __init__(self, pair: TeacherStudent, settings: ZeroFUSettings) -> None:
        self._pair, self._settings, self._objective = pair, settings, Objective(settings)
        generator = Generator(pair.architecture, NOISE, settings.generator_width)
        self._generator = pair.hardware.place(generator)
        self._learn = Optimiser(pair.student.parameters(), "sgd", settings.lr or 0.005)
        self._explore = Optimiser(generator.parameters(), "sgd", settings.lr or 0.005)
        self.state: list[State] = [pair.student, generator, self._learn, self._explore]

    def round(self) -> None:
        """Lines 4 to 15."""
        pair, size, device = self._pair, self._settings.batch_size, self._pair.hardware.device
        images = self._generator(torch.randn(size, NOISE, device=device))
        client = pair.retained.rows(pair.draw_retained(size))
        leaver = pair.leavers.rows(pair.draw_leavers(size))

        teacher = pair.look(pair.teacher, images.detach())
        target = teacher.logits(client)
        for _ in range(self._settings.steps):
            student = pair.look(pair.student, images.detach())
            self._learn.step(self._objective.student_loss(teacher, student, client, leaver, target))

        teacher, student = pair.look(pair.teacher, images), pair.look(pair.student, images)
        self._explore.step(-self._objective.f_loss(teacher, student, client, leaver))
