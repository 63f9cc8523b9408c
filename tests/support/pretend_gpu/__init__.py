"""Pretend GPUs: they compute on the CPU, and enforce CUDA's rules of placement and capture.

They stand in below `torch.cuda`, so all of the engine's own code runs. They cannot show races
between streams, real memory, speed, or a kernel that CUDA lacks.
"""

from contextlib import ExitStack, contextmanager
from importlib import import_module
from unittest import mock

from support.pretend_gpu.runtime import Runtime
from support.pretend_gpu.tensors import Calls, Kernels


@contextmanager
def pretend_gpus(count=1):
    """Yield the runtime. Its `faults` list each broken rule, also if the error was caught."""
    import_module("torch._dynamo")  # Now, since it keeps the names that it finds in torch.cuda.
    runtime = Runtime(count)
    with ExitStack() as stack:
        for owner, replacements in runtime.replacements():
            stack.enter_context(mock.patch.multiple(owner, create=True, **replacements))
        stack.enter_context(Kernels(runtime))
        stack.enter_context(Calls(runtime))
        yield runtime
