"""Keeping the ordinary memory layout for a network that cannot take the faster one."""

import torch
from torch import Tensor, nn

from fu_flower.engine.hardware import CONTIGUOUS_ONLY


@torch.no_grad()
def allow_for_layout(network: nn.Module, inputs: Tensor) -> None:
    """Have `network` get contiguous weights and inputs if channels-last ones make it fail.

    That is so where it flattens with `view`, as many hand-written networks do.
    """
    kernels = {own: own.data for own in network.parameters() if own.ndim == 4}
    for kernel in kernels:
        kernel.data = kernel.data.to(memory_format=torch.channels_last)
    try:
        network(inputs.movedim(1, -1).contiguous().movedim(-1, 1))
    except RuntimeError:
        setattr(network, CONTIGUOUS_ONLY, True)
        network.register_forward_pre_hook(_contiguous)
    finally:
        for kernel, data in kernels.items():
            kernel.data = data


def _contiguous(network: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0].clone(memory_format=torch.contiguous_format)
