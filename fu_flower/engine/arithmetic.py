"""The choices in how a step is computed: its precision, compilation and determinism."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from fu_flower.engine.hardware import Hardware
from fu_flower.engine.memory import is_out_of_memory
from fu_flower.utils.errors import describe
from fu_flower.utils.progress import log

Function = Callable[[Any, Any], Tensor]


class StepLoss:
    """A loss as `hardware` computes it. Weights, gradients and the optimiser stay in float32."""

    def __init__(self, loss: Function, hardware: Hardware) -> None:
        self._loss, self._hardware = loss, hardware
        self._compiled: Function | None = None
        if hardware.compiled:
            # With PyTorch's own random numbers, dropout drops what it would in an eager step.
            options: dict[str, Any] = {"fallback_random": True}
            self._compiled = torch.compile(loss, fullgraph=True, dynamic=False, options=options)

    def __call__(self, model: Any, batch: Any, is_whole: bool) -> Tensor:
        """Only whole batches are compiled, as each other size would be compiled anew."""
        if not self._hardware.bfloat16:
            return self._evaluate(model, batch, is_whole)
        # A graph cannot use cached casts, since the weights change between its replays.
        with torch.autocast(self._hardware.device.type, torch.bfloat16, cache_enabled=False):
            return self._evaluate(model, batch, is_whole).float()

    def _evaluate(self, model: Any, batch: Any, is_whole: bool) -> Tensor:
        if not (is_whole and self._compiled):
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


@contextmanager
def deterministic(wanted: bool) -> Iterator[None]:
    """If `wanted`, make a GPU use only kernels that repeat exactly. A CPU's always do."""
    if not (wanted and torch.cuda.is_available()) or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
