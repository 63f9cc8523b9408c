"""One interface to CUDA's streams and graphs, with a CPU version that runs work at once."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from fu_flower.utils.machine import without_collection

Step = Callable[[], None]
WORKSPACE_BYTES = 2 * (33 << 20)
"""What cuBLAS takes of a graph's memory on the largest GPUs, for the forward and backward pass."""


class Stream:
    """A queue of work. This CPU version runs it at once, with the process's random state."""

    can_capture = False

    def active(self) -> AbstractContextManager[None]:
        """Return the context in which work goes to this stream."""
        return nullcontext()

    def seed(self, seed: int) -> None:
        """Seed the random numbers that this stream's work draws."""
        torch.default_generator.manual_seed(seed)

    def random_state(self) -> Tensor:
        """Return the state of those random numbers."""
        return torch.get_rng_state()

    def set_random_state(self, state: Tensor) -> None:
        """Go back to a `random_state`."""
        torch.set_rng_state(state)

    def capture(self, step: Step) -> Step:
        """Return a function that repeats the kernels of `step`, without its Python."""
        return step

    def begin(self) -> None:
        """Make this stream's later work wait for what the caller has queued so far."""

    def join(self) -> None:
        """Make the caller's later work wait for this stream."""


class CudaStream(Stream):
    """A CUDA stream with its own random state, so that dropout does not depend on other streams."""

    def __init__(self, device: torch.device, graphs: bool) -> None:
        self.can_capture = graphs
        torch.cuda.init()
        self._stream = torch.cuda.Stream(device)
        self._shared = torch.cuda.default_generators[self._stream.device_index]
        self._random = self._shared.clone_state()

    @contextmanager
    def active(self) -> Iterator[None]:
        before = self._shared.graphsafe_get_state()
        self._shared.graphsafe_set_state(self._random)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            self._shared.graphsafe_set_state(before)

    def seed(self, seed: int) -> None:
        self._random.manual_seed(seed)

    def random_state(self) -> Tensor:
        return self._random.get_state()

    def set_random_state(self, state: Tensor) -> None:
        self._random.set_state(state)

    def capture(self, step: Step) -> Step:
        graph, spare = torch.cuda.CUDAGraph(), self._random.clone_state()
        # Flower's own threads share this process; their calls must not abort the capture.
        capturing = torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local")
        try:
            # Destroying an old graph aborts a capture, so the collector pauses.
            with without_collection(), _private_workspaces(), capturing:
                step()
        except RuntimeError as error:
            # A capture that breaks off leaves its random state unusable outside a graph.
            self._random = spare
            self._shared.graphsafe_set_state(spare)
            # Ending it fails too, with no more than "a previous error".
            if error.__context__ and "previous error" in str(error):
                raise error.__context__ from None
            raise
        return graph.replay

    def begin(self) -> None:
        self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))

    def join(self) -> None:
        torch.cuda.current_stream(self._stream.device).wait_stream(self._stream)


@contextmanager
def _private_workspaces() -> Iterator[None]:
    """Have a graph that is captured in the block keep cuBLAS's workspaces in its own memory.

    Otherwise all graphs of a stream share them, and destroying one frees what the others write to.
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
