"""Algorithm 2 with the additions that make it work. docs/zerofu.md gives the reason for each."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower.engine import Optimiser, State, distillation_loss
from fu_flower.zerofu.distillation.generator import NOISE, Generator, jitter
from fu_flower.zerofu.distillation.objective import Objective
from fu_flower.zerofu.distillation.pair import TeacherStudent
from fu_flower.zerofu.distillation.targets import Targets
from fu_flower.zerofu.options import ZeroFUSettings

_LABEL_GAIN = 4.0
_DISAGREEMENT = 0.5


class Guided:
    """The generator draws the retained clients' classes, and the student replays them."""

    def __init__(self, pair: TeacherStudent, settings: ZeroFUSettings) -> None:
        self._pair, self._settings, self._objective = pair, settings, Objective(settings)
        shape, device = pair.architecture, pair.hardware.device
        generator = Generator(shape, NOISE + shape.classes, settings.generator_width)
        self._generator = pair.hardware.place(generator)
        self._targets = Targets(pair, settings)
        self._lr = settings.lr or 1e-3
        self._learn = Optimiser(pair.student.parameters(), "adam", self._lr)
        self._explore = Optimiser(generator.parameters(), "adam", self._lr)
        self._label_codes = _LABEL_GAIN * torch.eye(shape.classes, device=device)
        self._pair_edges = pair.retained_counts.flatten().cumsum(0) / pair.retained_counts.sum()

        slots = settings.rounds * settings.batch_size
        self._images = torch.zeros(slots, shape.channels, *[shape.image_size] * 2, device=device)
        self._clients = torch.zeros(slots, dtype=torch.int64, device=device)
        self._filled = torch.zeros((), dtype=torch.int64, device=device)
        self.state: list[State] = [
            pair.student,
            generator,
            self._learn,
            self._explore,
            self._filled,
        ]

    def round(self) -> None:
        """One step of the generator, and `steps` of the student."""
        progress = self._filled / len(self._images)
        self._learn.lr.copy_(self._lr * (1 + torch.cos(math.pi * progress)) / 2)
        self._remember(*self._generate())
        for _ in range(self._settings.steps):
            self._teach(*self._recall())

    def _generate(self) -> tuple[Tensor, Tensor]:
        pair, size, device = self._pair, self._settings.batch_size, self._pair.hardware.device
        drawn = torch.searchsorted(
            self._pair_edges[:-1], torch.rand(size, device=device), right=True
        )
        clients, labels = drawn // pair.architecture.classes, drawn % pair.architecture.classes
        inputs = torch.cat(
            [torch.randn(size, NOISE, device=device), self._label_codes[labels]], dim=1
        )
        images = self._generator(inputs).tanh()

        seen = jitter(images)
        teacher, student = pair.look(pair.teacher, seen), pair.look(pair.student, seen)
        client, leaver = pair.retained.rows(clients), pair.leavers.rows(pair.draw_leavers(size))
        target = self._targets.as_retained(teacher, client)
        self._explore.step(
            F.cross_entropy(teacher.logits(pair.general), labels)
            - self._objective.f_loss(teacher, student, client, leaver)
            - _DISAGREEMENT * distillation_loss(target, student.logits(client), 1.0)
        )
        return images.detach(), clients

    def _teach(self, images: Tensor, clients: Tensor) -> None:
        pair, settings, leavers = self._pair, self._settings, self._pair.draw_leavers(len(images))
        teacher, student = pair.look(pair.teacher, images), pair.look(pair.student, images)
        client, leaver = pair.retained.rows(clients), pair.leavers.rows(leavers)
        target = self._targets.as_retained(teacher, client)
        as_leaver = distillation_loss(
            self._targets.as_leaver(teacher, leavers), student.logits(leaver), settings.temperature
        )
        self._learn.step(
            self._objective.student_loss(teacher, student, client, leaver, target)
            + settings.beta * settings.leaver_weight * as_leaver
        )

    def _remember(self, images: Tensor, clients: Tensor) -> None:
        slots = self._filled + torch.arange(len(images), device=images.device)
        self._images.index_copy_(0, slots, images)
        self._clients.index_copy_(0, slots, clients)
        self._filled += len(images)

    def _recall(self) -> tuple[Tensor, Tensor]:
        """Draw a batch from all images so far. The square root favours recent ones."""
        draws = torch.rand(self._settings.batch_size, device=self._images.device).sqrt()
        slots = torch.minimum((draws * self._filled).long(), self._filled - 1)
        return jitter(self._images[slots]), self._clients[slots]
