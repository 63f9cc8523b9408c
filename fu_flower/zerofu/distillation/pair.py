"""The teacher and the student, and how the two see a batch of images."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fu_flower.engine import Hardware, Weights
from fu_flower.models import build, restore
from fu_flower.models.architecture import Architecture
from fu_flower.zerofu.distillation.losses import attention
from fu_flower.zerofu.network import Conditioned, Features, Modulation

_ACTIVATIONS = (nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.ELU, nn.Hardswish, nn.Tanh)


class View(NamedTuple):
    """What one network's backbone made of a batch, before any condition."""

    network: Conditioned
    general: Modulation
    features: Tensor
    maps: list[Tensor]

    def logits(self, condition: Modulation) -> Tensor:
        """Return the prediction under `condition`."""
        return self.network.classify(
            Features(condition(self.features), self.general(self.features))
        )


class TeacherStudent:
    """A frozen teacher, and a fresh student with its embeddings and condition module (lines 1, 2).

    The paper's retained and forgotten models are the one teacher under two conditions. `retained`
    and `leavers` hold label counts, a row for each client. Without a `seed`, the student is a copy.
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
        self.retained, self.general = self.teacher.modulations(shares(self.retained_counts))
        self.leavers, _ = self.teacher.modulations(shares(self.leaver_counts))

    def look(self, network: Conditioned, images: Tensor) -> View:
        """Run a backbone, and collect the attention map of each of its activation layers."""
        maps: list[Tensor] = []

        def collect(layer: nn.Module, inputs: object, output: Tensor) -> None:
            if output.ndim == 4:
                maps.append(attention(output))

        layers = (layer for layer in network.backbone.modules() if isinstance(layer, _ACTIVATIONS))
        hooks = [layer.register_forward_hook(collect) for layer in layers]
        try:
            return View(network, self.general, network.backbone(images), maps)
        finally:
            for hook in hooks:
                hook.remove()

    def draw_leavers(self, count: int) -> Tensor:
        """Pick the leaver that each of `count` images is set against."""
        return torch.randint(len(self.leaver_counts), (count,), device=self.hardware.device)

    def draw_retained(self, count: int) -> Tensor:
        """Pick the retained client under whose condition each of `count` images is seen."""
        return torch.randint(len(self.retained_counts), (count,), device=self.hardware.device)

    def leavers_classes(self, least: float) -> Tensor:
        """Mark each leaver's commonest class, and those that have the share `least` of its data."""
        held = shares(self.leaver_counts)
        return (held >= held.amax(dim=1, keepdim=True).clamp(max=least)).any(dim=0)


def shares(counts: Tensor) -> Tensor:
    """Turn rows of label counts into label distributions."""
    return counts / counts.sum(dim=-1, keepdim=True)
