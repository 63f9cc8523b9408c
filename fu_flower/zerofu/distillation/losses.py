"""The losses of distillation. The equations are ZeroFU's."""

import torch.nn.functional as F
from torch import Tensor


def f_loss(student: Tensor, leaver: Tensor) -> Tensor:
    """Eq. 15: how far the student's personal features point from the leaver's."""
    return 1 - F.cosine_similarity(student, leaver).mean()


def a_loss(teacher: list[Tensor], student: list[Tensor]) -> Tensor | float:
    """Eq. 17: the distance between attention maps, averaged over the layers."""
    distances = [(t - s).norm(dim=1).mean() for t, s in zip(teacher, student, strict=True)]
    return sum(distances) / max(len(distances), 1)


def attention(activation: Tensor) -> Tensor:
    """Where a layer looks: the channel mean of its squared output, at unit length."""
    return F.normalize(activation.square().mean(dim=1).flatten(1))
