"""FedMM: error-minimising and error-maximising noise, as ZeroFU adapts it to a federation."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from fu_flower.engine import Optimiser, State, repeat
from fu_flower.models import Classifier
from fu_flower.settings.options import MOST_GENERATED, Options, count, positive
from fu_flower.strategies.baselines.datafree import DataFree
from fu_flower.zerofu.distillation.teacher_student import TeacherStudent, label_distribution


class FedMMOptions(Options):
    """The settings that begin with `fedmm.`."""

    batch_size: int = count(256, "Noise images of each kind.", 2, MOST_GENERATED)
    noise_steps: int = count(40, "Steps that learn the noise.")
    noise_lr: float = positive(0.1, "Their rate, for Adam.")
    penalty: float = Field(default=0.1, ge=0, description="λ, on the noise's squared length.")
    steps: int = count(20, "Steps that impair, and steps that repair.")
    lr: float = positive(6e-4, "The rate of impairing, for Adam.")
    repair_rate: float = positive(0.5, "The rate of repairing, relative to that.")


class Noise(NamedTuple):
    """Learnt images that stand in for some clients' data, with each one's label and condition."""

    images: Tensor
    labels: Tensor
    label_distributions: Tensor

    def error(self, network: Classifier) -> Tensor:
        """Return the cross-entropy of `network` on them."""
        inputs = network.task.normalise(self.images)
        return F.cross_entropy(network(inputs, self.label_distributions), self.labels)


class FedMM(DataFree):
    """Impair the model on noise that it gets wrong, and repair it on noise that it gets right."""

    name = "fedmm"
    citation = (
        "Tarun et al., Fast Yet Effective Machine Unlearning, IEEE TNNLS 2023; Chundawat et al., "
        "Zero-Shot Machine Unlearning, IEEE TIFS 2023"
    )
    options: FedMMOptions

    def train_student(self, models: TeacherStudent) -> None:
        forget = self._learn_noise(models, models.leaver_counts, -1, "maximising")
        retain = self._learn_noise(models, models.retained_counts, +1, "minimising")
        both = Noise(*map(torch.cat, zip(forget, retain, strict=True)))
        self._fit(models, both, self.options.lr, "impair")
        self._fit(models, retain, self.options.lr * self.options.repair_rate, "repair")

    def _learn_noise(self, models: TeacherStudent, counts: Tensor, sign: int, title: str) -> Noise:
        options, shape, device = self.options, models.architecture, models.hardware.device
        drawn = counts.flatten().cpu().multinomial(options.batch_size, replacement=True).to(device)
        size = (options.batch_size, *models.teacher.task.generated_shape)
        images = nn.Parameter(torch.randn(size).to(device))
        noise = Noise(
            images, drawn % shape.classes, label_distribution(counts)[drawn // shape.classes]
        )
        optimiser = Optimiser([images], "adam", options.noise_lr)

        def step() -> None:
            optimiser.step(noise_loss(noise.error(models.teacher), images, sign, options.penalty))

        self._repeat(models, step, options.noise_steps, [images.detach(), optimiser], title)
        return noise._replace(images=images.detach())

    def _fit(self, models: TeacherStudent, noise: Noise, lr: float, title: str) -> None:
        optimiser = Optimiser(models.student.parameters(), "adam", lr)

        def step() -> None:
            optimiser.step(noise.error(models.student))

        self._repeat(models, step, self.options.steps, [models.student, optimiser], title)

    def _repeat(
        self,
        models: TeacherStudent,
        step: Callable[[], None],
        times: int,
        state: list[State],
        title: str,
    ) -> None:
        label, seed = f"{self.name} {title}", self.seed(title)
        repeat(step, times, state=state, hardware=models.hardware, seed=seed, label=label)


def noise_loss(error: Tensor, images: Tensor, sign: int, penalty: float) -> Tensor:
    """Return `sign` times the error, and a penalty on the images' mean squared length."""
    return sign * error + penalty * images.square().flatten(1).sum(dim=1).mean()
