"""Loss functions that several methods share, and how a training step evaluates a loss."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower.engine.batches import Batch
from fu_flower.engine.hardware import Hardware
from fu_flower.engine.memory import is_out_of_memory
from fu_flower.utils.errors import describe
from fu_flower.utils.progress import log

Loss = Callable[[Any, Batch], Tensor]
"""A function from a model and a batch to the batch's mean loss."""


def distillation_loss(teacher: Tensor, student: Tensor, temperature: float) -> Tensor:
    """Return the knowledge distillation loss of Hinton et al. (2015).

    It is τ² KL(teacher ‖ student) between the softmaxes at temperature τ, averaged over the batch.
    Both logits are (samples, classes). A higher τ softens both distributions.
    """
    target, guess = (F.log_softmax(logits / temperature, dim=1) for logits in (teacher, student))
    return temperature**2 * F.kl_div(guess, target, reduction="batchmean", log_target=True)


def kl_divergences(teacher: Tensor, student: Tensor) -> Tensor:
    """Return KL(teacher ‖ student) for each row of logits."""
    target, guess = F.log_softmax(teacher, dim=1), F.log_softmax(student, dim=1)
    return F.kl_div(guess, target, reduction="none", log_target=True).sum(dim=1)


class StepLoss:
    """Evaluates a loss with the precision and compilation that `hardware` asks for.

    Weights, gradients and the optimiser stay in float32.
    """

    def __init__(self, loss: Loss, hardware: Hardware) -> None:
        self._loss, self._hardware = loss, hardware
        self._compiled: Loss | None = None
        if hardware.compiled:
            # With PyTorch's own random numbers, dropout drops what it would in an eager step.
            options: dict[str, Any] = {"fallback_random": True}
            self._compiled = torch.compile(loss, fullgraph=True, dynamic=False, options=options)

    def __call__(self, model: Any, batch: Batch, is_full: bool) -> Tensor:
        """Return the loss of `batch`, where `is_full` says that it has the full batch size.

        Only full batches use the compiled loss, as each other size would be compiled anew.
        """
        if not self._hardware.bfloat16:
            return self._evaluate(model, batch, is_full)
        # A graph cannot use cached casts, since the weights change between its replays.
        with torch.autocast(self._hardware.device.type, torch.bfloat16, cache_enabled=False):
            return self._evaluate(model, batch, is_full).float()

    def _evaluate(self, model: Any, batch: Batch, is_full: bool) -> Tensor:
        if not (is_full and self._compiled):
            return self._loss(model, batch)
        try:
            return self._compiled(model, batch)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            cause = describe(error).splitlines()[0]
        loss, self._compiled = self._loss(model, batch), None
        log.warning("A step cannot be compiled, so it runs as written (%s).", cause)
        return loss
