"""A stand-in for CUDA streams and graphs that runs on the CPU.

As with a graph, a capture keeps only the operations and the tensors that they touched. A replay
runs none of the step's Python, and reading a value during a capture is an error.
"""

from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fu_flower.engine import Hardware
from fu_flower.engine.streams import Stream


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = operation(*args, **(kwargs or {}))
        if operation.namespace == "aten":
            self.operations.append((operation, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, args, kwargs, result in self.operations:
            if operation.is_view:
                continue
            again = operation(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if isinstance(old, torch.Tensor) and new is not None and old is not new:
                    old.data.copy_(new)


class RecordedStream(Stream):
    can_capture = True

    def __init__(self, captures):
        self._captures = captures
        self._random = torch.Generator()

    @contextmanager
    def active(self):
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self._random.get_state())
            yield
            self._random.set_state(torch.get_rng_state())

    def seed(self, seed):
        self._random.manual_seed(seed)

    def capture(self, step):
        with Recorder() as recorder:
            step()
        self._captures.append(recorder)
        return recorder.replay


@dataclass(frozen=True)
class RecordedHardware(Hardware):
    captures: list = field(default_factory=list)
    free: int = 1 << 40

    @property
    def has_streams(self):
        return True

    def free_bytes(self):
        return self.free

    def stream(self):
        return RecordedStream(self.captures)
