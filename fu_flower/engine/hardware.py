"""The device, the threads and the random state under which the engine works."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import torch
from torch import nn

from fu_flower.engine.memory import free_bytes
from fu_flower.engine.streams import CudaStream, Stream
from fu_flower.utils.errors import BadInput

M = TypeVar("M", bound=nn.Module)
CPU = torch.device("cpu")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device(wanted: str) -> torch.device:
    """Resolve the setting `device` for this process."""
    if wanted == "auto":
        wanted = "cuda" if torch.cuda.is_available() else "cpu"
    if wanted.startswith("cuda") and not torch.cuda.is_available():
        raise BadInput(
            "device=cuda, but PyTorch sees no GPU in this process. Use device=auto; under plain "
            "`flwr run`, give the clients a GPU with --federation-config federations/gpu.toml."
        )
    return torch.device(wanted)


@dataclass(frozen=True)
class Hardware:
    """Where steps run. At most `workers` clients train at once, on threads or on streams."""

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
        """Return the memory that is still to be had on the device."""
        return free_bytes(self.device)

    def stream(self) -> Stream:
        """Return a new queue of work, with a random state of its own."""
        return CudaStream(self.device, self.graphs) if self.has_streams else Stream()

    def place(self, module: M) -> M:
        """Move `module` to the device, in the memory layout that is fastest there."""
        module.to(self.device)
        if self.device.type == "cpu":
            _keep_freed_memory()
            for parameter in module.parameters():
                if parameter.ndim == 4:
                    parameter.data = parameter.data.to(memory_format=torch.channels_last)
        return module


@cache
def _keep_freed_memory() -> None:
    """glibc hands each step's activations back to the system, and faults them in at the next."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 512 << 20)):
            ctypes.CDLL(None).mallopt(option, size)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Fix the threads of each CPU operation, since their number changes rounding."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw the CPU's random numbers from `seed`, and leave the caller's state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
