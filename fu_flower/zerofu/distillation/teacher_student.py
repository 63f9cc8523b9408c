"""The teacher and student networks of a distillation, and their outputs for a batch of images."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fu_flower.engine import Hardware, Weights
from fu_flower.models import build, restore
from fu_flower.models.architecture import Architecture
from fu_flower.models.layers import forward_hooks
from fu_flower.zerofu.network import Conditioned, Features, Modulation

_ACTIVATIONS = (nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.ELU, nn.Hardswish, nn.Tanh)


class BackboneOutput(NamedTuple):
    """One network's features and attention maps for a batch, before any condition is applied."""

    network: Conditioned
    general: Modulation
    features: Tensor
    maps: list[Tensor]

    def logits(self, condition: Modulation) -> Tensor:
        """Return the network's logits under `condition`."""
        features = Features(condition(self.features), self.general(self.features))
        return self.network.classify(features)

    def parted_at(self, row: int) -> list["BackboneOutput"]:
        """Return the outputs for the samples before `row`, and for the rest."""
        return [
            self._replace(features=self.features[rows], maps=[m[rows] for m in self.maps])
            for rows in (slice(row), slice(row, None))
        ]


class DistillationBatch(NamedTuple):
    """Generated images, both networks' outputs for them, and two conditions for each image.

    `client` holds the conditions of retained clients, and `leaver` those of leavers.
    """

    images: Tensor
    teacher: BackboneOutput
    student: BackboneOutput
    client: Modulation
    leaver: Modulation


class TeacherStudent:
    """A frozen teacher and a trainable student, with the clients' conditions.

    The student gets frozen copies of the teacher's embeddings and condition module (lines 1 and 2
    of Algorithm 2). The paper's retained and forgotten models are the one teacher under two
    conditions. The student also gets the teacher's layers in `model.freeze`.

    Args:
        architecture: The architecture of both networks, which must be conditioned.
        weights: The teacher's weights.
        retained: The label counts of the clients that stay, with a row for each.
        leavers: The label counts of the clients that leave, with a row for each.
        hardware: Where the networks are placed.
        seed: The seed of a fresh student, or None to start it as a copy of the teacher.
    """

    def __init__(
        self,
        architecture: Architecture,
        weights: Weights,
        retained: Tensor,
        leavers: Tensor,
        hardware: Hardware,
        seed: int | None,
    ) -> None:
        teacher, student = restore(architecture, weights), build(architecture, seed or 0)
        if seed is None:
            student.load_state_dict(weights)
        student.load_state_dict({name: weights[name] for name in student.frozen}, strict=False)
        assert isinstance(teacher, Conditioned)
        assert isinstance(student, Conditioned)
        student.condition.load_state_dict(teacher.condition.state_dict())
        student.condition.requires_grad_(False)
        student.embeddings.requires_grad_(False).copy_(teacher.embeddings.detach())
        self.teacher = hardware.place(teacher).requires_grad_(False)
        self.student = hardware.place(student)
        self.architecture, self.hardware = architecture, hardware
        self.retained_counts = retained.float().to(hardware.device)
        self.leaver_counts = leavers.float().to(hardware.device)
        self.retained, self.general = teacher.modulations(label_distribution(self.retained_counts))
        self.leavers, _ = teacher.modulations(label_distribution(self.leaver_counts))

    def with_teacher(self, weights: Weights) -> "TeacherStudent":
        """Return a pair for the same clients, whose teacher and student both have `weights`."""
        counts = self.retained_counts, self.leaver_counts
        return TeacherStudent(self.architecture, weights, *counts, self.hardware, None)

    def run_backbone(self, network: Conditioned, images: Tensor) -> BackboneOutput:
        """Return the features of `images` from -1 to 1, and each activation's attention map."""
        return self.run_prepared(network, network.task.normalise(images))

    def run_prepared(self, network: Conditioned, inputs: Tensor) -> BackboneOutput:
        """Return the same for `inputs` that the backbone takes as they are."""
        maps: list[Tensor] = []

        def collect(layer: nn.Module, inputs: object, output: Tensor) -> None:
            if output.ndim == 4:
                maps.append(attention_map(output))

        with forward_hooks(network.backbone, _ACTIVATIONS, collect):
            features = network.backbone(inputs)
        return BackboneOutput(network, self.general, features, maps)

    def run(self, images: Tensor) -> tuple[BackboneOutput, BackboneOutput]:
        """Return the teacher's and the student's outputs for `images`."""
        return self.run_backbone(self.teacher, images), self.run_backbone(self.student, images)

    def repeat_batch(
        self, images: Tensor, client: Modulation, leaver: Modulation, steps: int
    ) -> Iterator[DistillationBatch]:
        """Yield the same images for several of the student's steps. The teacher runs only once."""
        images = images.detach()
        teacher = self.run_backbone(self.teacher, images)
        for _ in range(steps):
            student = self.run_backbone(self.student, images)
            yield DistillationBatch(images, teacher, student, client, leaver)

    def draw_leavers(self, count: int) -> Modulation:
        """Return the condition of a random leaver for each of `count` images."""
        return self.leavers.rows(draw_rows(self.leaver_counts, count))

    def draw_retained(self, count: int) -> Modulation:
        """Return the condition of a random retained client for each of `count` images."""
        return self.retained.rows(draw_rows(self.retained_counts, count))

    def leavers_classes(self, least: float) -> Tensor:
        """Return a mask of the classes that count as a leaver's.

        Those are its commonest class, and any that makes up the fraction `least` of its data.
        """
        distributions = label_distribution(self.leaver_counts)
        thresholds = distributions.amax(dim=1, keepdim=True).clamp(max=least)
        return (distributions >= thresholds).any(dim=0)


def draw_rows(table: Tensor, count: int) -> Tensor:
    """Return `count` random indices of the rows of `table`."""
    return torch.randint(len(table), (count,), device=table.device)


def label_distribution(counts: Tensor) -> Tensor:
    """Return each row of label counts divided by its sum."""
    return counts / counts.sum(dim=-1, keepdim=True)


def attention_map(activation: Tensor) -> Tensor:
    """Return the channel mean of a layer's squared output, flattened and at unit length."""
    return F.normalize(activation.square().mean(dim=1).flatten(1))
