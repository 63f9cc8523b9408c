"""Estimating the memory that training needs, and how many clients fit into what is free."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fu_flower.engine.hardware import Hardware

OUT_OF_MEMORY = (
    "Out of memory, even with one client at a time. Free the device, or train anew with a lower "
    "train.batch-size or data.image-size"
)
_USABLE = 0.7
"""The part of the free memory to plan with. The rest is for sums, scoring and estimation error."""


@dataclass(frozen=True)
class MemoryPlan:
    """How many clients train at once, and whether their samples stay on the host (`streamed`)."""

    workers: int
    streamed: bool = False

    @classmethod
    def within(cls, hardware: Hardware, footprint: int, data: int) -> "MemoryPlan":
        """Return the plan for clients that each need `footprint` bytes, and `data` for samples."""
        room = int(_USABLE * hardware.free_bytes())
        streamed = hardware.has_streams and footprint + data > room
        per_client = footprint + data * (hardware.has_streams and not streamed)
        return cls(max(1, min(hardware.workers, room // per_client)), streamed)

    def smaller(self, hardware: Hardware) -> "MemoryPlan | None":
        """Return the next plan to try after running out of memory, or None if there is none."""
        if self.workers > 1:
            return MemoryPlan(self.workers // 2, self.streamed)
        return MemoryPlan(1, True) if hardware.has_streams and not self.streamed else None

    def __str__(self) -> str:
        clients = "one client" if self.workers == 1 else f"{self.workers} clients"
        return f"{clients} at a time" + ", and data that stays on the host" * self.streamed


def saved_for_backward(forward: Callable[[], Tensor]) -> int:
    """Return the bytes that `forward` keeps for its backward pass."""
    sizes: dict[int, int] = {}

    def record(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        sizes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        forward()
    return sum(sizes.values())


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether `error` is a failed allocation.

    The CPU's allocator, CUDA's libraries and its driver raise general errors, so their text counts.
    """
    words = ("can't allocate memory", "out of memory", "_ALLOC_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        type(error) in (RuntimeError, torch.AcceleratorError)
        and any(word in str(error) for word in words)
    )
