"""One interface to CUDA's streams and graphs, with a CPU version that runs work at once."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

Step = Callable[[], None]


class Stream:
    """A queue of work. This CPU version runs it at once, with the process's random state."""

    can_capture = False

    def active(self) -> AbstractContextManager[None]:
        """Return the context in which work goes to this stream."""
        return nullcontext()

    def seed(self, seed: int) -> None:
        """Seed the random numbers that this stream's work draws."""
        torch.default_generator.manual_seed(seed)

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

    def capture(self, step: Step) -> Step:
        graph = torch.cuda.CUDAGraph()
        # Flower's own threads share this process; their calls must not abort the capture.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            step()
        return graph.replay

    def begin(self) -> None:
        self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))

    def join(self) -> None:
        torch.cuda.current_stream(self._stream.device).wait_stream(self._stream)
