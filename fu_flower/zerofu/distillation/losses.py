"""The losses of distillation. The equations are ZeroFU's."""

import torch.nn.functional as F
from torch import Tensor


def f_loss(student: Tensor, leaver: Tensor) -> Tensor:
    """Eq. 15: how far the student's personal features point from the leaver's."""
    return 1 - F.cosine_similarity(student, leaver).mean()


def k_loss(teacher: Tensor, student: Tensor, temperature: float) -> Tensor:
    """Eq. 16, without its stray logarithm: τ² KL(teacher ‖ student) of the softened logits."""
    target, guess = (F.log_softmax(logits / temperature, dim=1) for logits in (teacher, student))
    return temperature**2 * F.kl_div(guess, target, reduction="batchmean", log_target=True)


def divergences(teacher: Tensor, student: Tensor) -> Tensor:
    """Return KL(teacher ‖ student) for each row of logits."""
    target, guess = F.log_softmax(teacher, dim=1), F.log_softmax(student, dim=1)
    return F.kl_div(guess, target, reduction="none", log_target=True).sum(dim=1)


def a_loss(teacher: list[Tensor], student: list[Tensor]) -> Tensor | float:
    """Eq. 17: the distance between attention maps, averaged over the layers."""
    distances = [(t - s).norm(dim=1).mean() for t, s in zip(teacher, student, strict=True)]
    return sum(distances) / max(len(distances), 1)


def attention(activation: Tensor) -> Tensor:
    """Where a layer looks: the channel mean of its squared output, at unit length."""
    return F.normalize(activation.square().mean(dim=1).flatten(1))
