"""How much memory is free, and how much a training needs."""

from collections.abc import Callable

import torch
from torch import Tensor

from fu_flower.utils.machine import free_memory


def free_bytes(device: torch.device) -> int:
    """Return what this process could still take on `device`."""
    if device.type != "cuda":
        return free_memory()
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def saved_for_backward(forward: Callable[[], Tensor]) -> int:
    """Return the bytes that `forward` keeps for its backward pass."""
    sizes: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        sizes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward()
    return sum(sizes.values())


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether an allocation failed. The CPU's allocator and CUDA's libraries say so in words."""
    words = ("can't allocate memory", "out of memory", "_ALLOC_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        type(error) is RuntimeError and any(word in str(error) for word in words)
    )
