"""How a GPU computes during a job: in true float32, and deterministically if that is asked."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch.backends import cuda, cudnn
from torch.nn.attention import SDPBackend, sdpa_kernel

from fu_flower.engine.gpus import has_usable_gpu
from fu_flower.engine.hardware import CPU, choose_device
from fu_flower.utils.progress import log

_UNORDERED = re.compile(
    "(.*) (does not have a deterministic implementation|defaults to a non-deterministic)"
)
_wanted = ContextVar("device", default="cpu")


@contextmanager
def computing(device: str, is_deterministic: bool = False) -> Iterator[None]:
    """Turn TF32 off in the block, make `device` the current one, and perhaps be `deterministic`."""
    token = _wanted.set(device)
    try:
        with _without_tf32(), deterministic(is_deterministic):
            yield
    finally:
        _wanted.reset(token)


def current_device() -> torch.device:
    """Return the device of the `computing` block, for work that has no `Hardware`."""
    return choose_device(_wanted.get()) if has_usable_gpu() else CPU


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Keep all 24 bits of float32. PyTorch otherwise lets cuDNN round its inputs to 11."""
    before = [part.fp32_precision == "tf32" for part in (cudnn.conv, cuda.matmul)]  # type: ignore[attr-defined]
    cudnn.allow_tf32 = cuda.matmul.allow_tf32 = False
    try:
        yield
    finally:
        cudnn.allow_tf32, cuda.matmul.allow_tf32 = before


@contextmanager
def deterministic(wanted: bool) -> Iterator[None]:
    """If `wanted`, make a GPU use deterministic kernels within the block. A CPU's always are.

    An operation that has no such kernel is named in a warning.
    """
    if not (wanted and torch.cuda.is_available()) or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    show = warnings.showwarning

    def show_in_log(message: Warning | str, *rest: Any, **named: Any) -> None:
        if not (found := _UNORDERED.match(str(message))):
            return show(message, *rest, **named)
        log.warning(
            "%s has no deterministic GPU kernel, so this run will not repeat exactly. Change the "
            "model, or use device=cpu.",
            found[1],
        )

    try:
        # Under `warn_only`, the fused kernels of attention keep their unordered backward pass.
        with warnings.catch_warnings(), sdpa_kernel(SDPBackend.MATH):
            warnings.filterwarnings("default", _UNORDERED.pattern)
            warnings.showwarning = show_in_log
            yield
    finally:
        torch.use_deterministic_algorithms(False)
