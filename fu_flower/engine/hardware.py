"""The device, threads and random state under which the engine works."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import torch
from torch import nn

from fu_flower.engine.gpus import has_usable_gpu, why_no_gpu
from fu_flower.engine.onednn import outruns_mkl, use_onednn
from fu_flower.engine.streams import CudaStream, Stream
from fu_flower.engine.winograd import use_winograd
from fu_flower.utils.errors import BadInput
from fu_flower.utils.machine import free_memory

CONTIGUOUS_ONLY = "is_contiguous_only"
"""The attribute of a module whose weights must keep the ordinary memory layout."""
M = TypeVar("M", bound=nn.Module)
CPU = torch.device("cpu")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device(wanted: str) -> torch.device:
    """Return the device that a value of the setting `device` means in this process.

    `auto` is a GPU if there is one. Any other value is a name of PyTorch's.

    Raises:
        BadInput: A GPU is asked for, and PyTorch sees none.
    """
    if wanted == "auto":
        wanted = "cuda" if has_usable_gpu() else "cpu"
    if wanted.startswith("cuda") and not has_usable_gpu():
        if cause := why_no_gpu():
            raise BadInput(f"device=cuda, but the GPU cannot be used. {cause}")
        raise BadInput(
            "device=cuda, but PyTorch sees no GPU in this process. Use device=auto; under plain "
            "`flwr run`, give the clients a GPU with --federation-config federations/gpu.toml."
        )
    return torch.device(wanted)


@dataclass(frozen=True)
class Hardware:
    """Where and how the engine runs its steps.

    Attributes:
        device: The device that trains.
        workers: The most clients that train at once, on CPU threads or on CUDA streams.
        graphs: Whether a GPU captures steps as CUDA graphs.
        bfloat16: Whether `LocalTrainer` computes the loss under autocast to bfloat16.
        compiled: Whether `LocalTrainer` puts the loss through `torch.compile`.
    """

    device: torch.device = CPU
    workers: int = 1
    graphs: bool = True
    bfloat16: bool = False
    compiled: bool = False

    @property
    def has_streams(self) -> bool:
        """Whether steps are queued on the device, and not run by the calling thread."""
        return self.device.type == "cuda"

    def free_bytes(self) -> int:
        """Return the bytes that this process could still allocate on the device."""
        if self.device.type != "cuda":
            return free_memory()
        torch.cuda.empty_cache()  # What stays reserved after this belongs to tensors and graphs.
        return torch.cuda.mem_get_info(self.device)[0]

    def stream(self) -> Stream:
        """Return a new stream on the device. On a GPU it has its own random state."""
        return CudaStream(self.device, self.graphs) if self.has_streams else Stream()

    def place(self, module: M) -> M:
        """Move `module` to the device with the fastest layout and kernels there, and return it."""
        module.to(self.device)
        if self.device.type == "cpu":
            _keep_freed_memory()
            if outruns_mkl():
                use_onednn(module)
            if not any(hasattr(layer, CONTIGUOUS_ONLY) for layer in module.modules()):
                use_winograd(module)
                for kernel in (p for p in module.parameters() if p.ndim == 4):
                    kernel.data = kernel.data.to(memory_format=torch.channels_last)
        return module


@cache
def _keep_freed_memory() -> None:
    """Tell glibc to keep freed memory for reuse.

    By default it returns each step's activations to the system, and faults them in at the next.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 512 << 20)):
            ctypes.CDLL(None).mallopt(option, size)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Set the number of threads of each CPU operation within the block.

    The number changes rounding, so results repeat exactly only where it is fixed.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed PyTorch's CPU generator within the block, and restore its state afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
