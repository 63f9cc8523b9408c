"""Linear layers through oneDNN, for the CPUs on which it multiplies twice as fast as MKL."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

_LEAST_WEIGHTS = 1 << 17
"""A smaller product is over before oneDNN has set it up."""


@cache
def outruns_mkl() -> bool:
    """Return whether this is an AMD CPU with AVX-512, which oneDNN uses and MKL does not."""
    cpu = torch.cpu.get_capabilities()
    is_wide = cpu.get("avx512_f") and "AMD" in cpu.get("cpu_name", "")
    return bool(is_wide and torch.backends.mkldnn.is_available())


def is_eager_float32(inputs: Tensor) -> bool:
    """Return whether a layer runs eagerly on `inputs`, in float32 on a CPU."""
    is_transformed = torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
    is_cast = inputs.dtype != torch.float32 or torch.is_autocast_enabled("cpu")
    return inputs.is_cpu and not (is_transformed or is_cast)


class OneDnnLinear(nn.Linear):
    """A linear layer whose products go to oneDNN."""

    def forward(self, input: Tensor) -> Tensor:
        if not (is_eager_float32(input) and input.numel() and self.weight.is_contiguous()):
            return super().forward(input)
        rows = input.reshape(-1, input.shape[-1]).contiguous()
        return _linear(rows, self.weight, self.bias).view(*input.shape[:-1], -1)


def use_onednn(network: nn.Module) -> None:
    """Make each large linear layer of `network` a `OneDnnLinear`. Its weights stay."""
    for layer in network.modules():
        if type(layer) is nn.Linear and layer.weight.numel() >= _LEAST_WEIGHTS:
            layer.__class__ = OneDnnLinear


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    outputs: Tensor = (
        _Linear.apply(rows, weight, bias)
        if torch.is_grad_enabled()
        else torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    )
    return outputs


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows, weight)
        return _linear(rows, weight, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), gradient = context.saved_tensors, gradients[0].contiguous()
        of_rows, of_weight, of_bias = context.needs_input_grad
        return (
            _linear(gradient, weight.T) if of_rows else None,
            _linear(gradient.T, rows.T) if of_weight else None,
            gradient.sum(0) if of_bias else None,
        )
