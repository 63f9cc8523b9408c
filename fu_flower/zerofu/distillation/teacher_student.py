"""The teacher and student networks of a distillation, and their outputs for a batch of images."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fu_flower.engine import Hardware, Weights
from fu_flower.models import build, restore
from fu_flower.models.architecture import Architecture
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
        return self.network.classify(
            Features(condition(self.features), self.general(self.features))
        )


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
        self.retained, self.general = self.teacher.modulations(
            label_distribution(self.retained_counts)
        )
        self.leavers, _ = self.teacher.modulations(label_distribution(self.leaver_counts))

    def with_teacher(self, weights: Weights) -> "TeacherStudent":
        """Return a pair for the same clients, whose teacher and student both have `weights`."""
        counts = self.retained_counts, self.leaver_counts
        return TeacherStudent(self.architecture, weights, *counts, self.hardware, None)

    def run_backbone(self, network: Conditioned, images: Tensor) -> BackboneOutput:
        """Return the features of `images` from -1 to 1, and each activation's attention map."""
        maps: list[Tensor] = []

        def collect(layer: nn.Module, inputs: object, output: Tensor) -> None:
            if output.ndim == 4:
                maps.append(attention_map(output))

        layers = (layer for layer in network.backbone.modules() if isinstance(layer, _ACTIVATIONS))
        hooks = [layer.register_forward_hook(collect) for layer in layers]
        try:
            features = network.backbone(network.task.normalise(images))
            return BackboneOutput(network, self.general, features, maps)
        finally:
            for hook in hooks:
                hook.remove()

    def draw_leavers(self, count: int) -> Tensor:
        """Return the index of a random leaver for each of `count` images."""
        return torch.randint(len(self.leaver_counts), (count,), device=self.hardware.device)

    def draw_retained(self, count: int) -> Tensor:
        """Return the index of a random retained client for each of `count` images."""
        return torch.randint(len(self.retained_counts), (count,), device=self.hardware.device)

    def leavers_classes(self, least: float) -> Tensor:
        """Return a mask of the classes that count as a leaver's.

        Those are its commonest class, and any that makes up the fraction `least` of its data.
        """
        distributions = label_distribution(self.leaver_counts)
        return (distributions >= distributions.amax(dim=1, keepdim=True).clamp(max=least)).any(
            dim=0
        )


def label_distribution(counts: Tensor) -> Tensor:
    """Return each row of label counts divided by its sum."""
    return counts / counts.sum(dim=-1, keepdim=True)


def attention_map(activation: Tensor) -> Tensor:
    """Return the channel mean of a layer's squared output, flattened and at unit length."""
    return F.normalize(activation.square().mean(dim=1).flatten(1))
