"""Running a function over many samples without gradients."""

from collections.abc import Callable

import torch
from torch import Tensor

from fu_flower.engine.feed import Batch


@torch.no_grad()
def infer(
    function: Callable[[Batch], Tensor], samples: Batch, device: torch.device, batch_size: int = 128
) -> Tensor:
    """Apply `function` to at least one sample, a batch at a time, and join the rows on the CPU."""
    frames = max(rows.shape[1] if rows.ndim == 5 else 1 for rows in samples.values())
    batch_size = max(1, batch_size // frames)  # A clip takes the memory of all its frames.
    pieces = zip(*(rows.split(batch_size) for rows in samples.values()), strict=True)
    batches = (
        {name: rows.to(device) for name, rows in zip(samples, piece, strict=True)}
        for piece in pieces
    )
    return torch.cat([function(batch) for batch in batches]).cpu()
