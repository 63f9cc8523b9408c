"""What `torch.cuda` offers: streams, graphs, random states, memory, and cuBLAS's workspaces."""

import gc
import itertools
import traceback
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

_POOLED_STREAMS = 32


class Runtime:
    def __init__(self, count):
        self.count, self.device, self.free = count, 0, 1 << 40
        self.faults, self.used = [], set()
        self.captures = self.replays = 0
        self.graphs = weakref.WeakSet()
        self.capturing = None
        self.stream = SimpleNamespace(key="default", wait_stream=lambda other: None)
        self.workspaces = {}
        self.random = RandomState(self)
        self.stream_numbers = itertools.count()

    def note(self, fault):
        """Record a fault that CUDA would pass over in silence."""
        frames = [f for f in traceback.extract_stack() if "site-packages" not in f.filename]
        frames = [f for f in frames if "pretend_gpu" not in f.filename]
        self.faults.append(f"{fault} at {frames[-1].filename}:{frames[-1].lineno}")

    def fail(self, fault):
        self.note(fault)
        raise RuntimeError(f"CUDA error: {fault}")

    def use_workspace(self):
        """A stream keeps its first product's workspace, in the memory of the graph that made it."""
        key, graph = self.stream.key, self.capturing
        workspace = self.workspaces.setdefault(key, SimpleNamespace(owner=graph and graph.number))
        if graph:
            graph.borrowed += [(key, workspace)] * (workspace.owner != graph.number)
        elif workspace.owner:
            self.note("a product outside a graph uses that graph's workspace")

    def replacements(self):
        default = SimpleNamespace(
            clone_state=lambda: self.random.clone_state(),
            graphsafe_get_state=lambda: self.random,
            graphsafe_set_state=self._switch_random_state,
        )
        cuda = {
            "init": lambda: None,
            "is_available": lambda: True,
            "is_current_stream_capturing": lambda: self.capturing is not None,
            "device_count": lambda: self.count,
            "get_device_name": lambda *_: "pretend GPU",
            "get_device_capability": lambda *_: (9, 0),
            "get_arch_list": lambda: ["sm_75", "sm_90"],
            "empty_cache": lambda: None,
            "mem_get_info": lambda *_: (self.free, 1 << 40),
            "default_generators": [default] * self.count,
            "Stream": type("Stream", (Stream,), {"runtime": self}),
            "current_stream": lambda *_: self.stream,
            "stream": self._on_stream,
            "CUDAGraph": type("CUDAGraph", (Graph,), {"runtime": self}),
            "graph": self._capture,
        }
        autocast, grouped = torch.autocast, torch._C._group_tensors_by_device_and_dtype

        def regrouped(lists, *rest):  # This reads the tensors' devices in C++, and finds the CPU.
            groups = grouped(lists, *rest).items()
            return {(group[0][0][0].device, dtype): group for (_, dtype), group in groups}

        class Autocast(autocast):
            def __init__(self, device_type, *arguments, **named):
                super().__init__("cpu", *arguments, **named)

        private = {"_cuda_clearCublasWorkspaces": self.workspaces.clear}
        private["_group_tensors_by_device_and_dtype"] = regrouped
        return [
            (torch.cuda, cuda),
            (torch._C, private),
            (torch, {"autocast": Autocast}),
            (torch.accelerator, {"current_accelerator": lambda *_, **__: None}),
        ]

    def _switch_random_state(self, other):
        self.random.saved = torch.get_rng_state()
        torch.set_rng_state(other.saved)
        self.random = other

    @contextmanager
    def _on_stream(self, stream):
        before, self.stream = self.stream, stream
        try:
            yield
        finally:
            self.stream = before

    @contextmanager
    def _capture(self, graph, stream, capture_error_mode):
        if gc.isenabled():
            self.note("the garbage collector can destroy a graph during this capture")
        self.captures += 1
        self.capturing, graph.number = graph, self.captures
        weakref.finalize(graph, self._destroy, stream.key)
        try:
            with self._on_stream(stream):
                yield
        finally:
            self.capturing = None

    def _destroy(self, stream):
        self.workspaces.pop(stream, None)
        if self.capturing:
            self.note("a graph is destroyed during a capture")


class Stream:
    def __init__(self, device):
        self.device, self.device_index = device, self.runtime.device
        self.key = self.device_index, next(self.runtime.stream_numbers) % _POOLED_STREAMS

    def wait_stream(self, other):
        pass


class RandomState:
    """The one that is in use is the CPU generator's, so a GPU draws what the CPU would."""

    def __init__(self, runtime):
        self._runtime, self.saved = runtime, torch.get_rng_state()

    def get_state(self):
        return torch.get_rng_state() if self._runtime.random is self else self.saved

    def set_state(self, state):
        self.saved = state
        if self._runtime.random is self:
            torch.set_rng_state(state)

    def manual_seed(self, seed):
        self.set_state(torch.Generator().manual_seed(seed).get_state())

    def clone_state(self):
        clone = RandomState(self._runtime)
        clone.saved = self.get_state()
        return clone


class Graph:
    """Keeps the operations of a capture with their tensors. A replay runs none of its Python."""

    def __init__(self):
        self.number, self.operations, self.borrowed = 0, [], []
        self.runtime.graphs.add(self)

    def replay(self):
        self.runtime.replays += 1
        if any(
            self.runtime.workspaces.get(key) is not workspace for key, workspace in self.borrowed
        ):
            self.runtime.note("a replay writes to a workspace that is freed")
        with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
            for operation, arguments, named, result in self.operations:
                again = operation(*arguments, **named)
                pairs = [(result, again)]
                if not isinstance(result, torch.Tensor):
                    pairs = zip(tree_leaves(result), tree_leaves(again), strict=True)
                for old, new in pairs:
                    if isinstance(old, torch.Tensor) and new is not None and old is not new:
                        old.data.copy_(new)
