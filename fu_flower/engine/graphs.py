"""Capturing a step as a CUDA graph, and repeating a step that is not minibatch training."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from fu_flower.engine.hardware import Hardware, seeded
from fu_flower.engine.memory import is_out_of_memory
from fu_flower.engine.optimiser import Optimiser
from fu_flower.engine.streams import Step, Stream
from fu_flower.utils.errors import describe
from fu_flower.utils.progress import log, track

State = nn.Module | Optimiser | Tensor
"""A module, optimiser or tensor that a step changes in place."""

_WARM_UP_STEPS = 3


def capture(step: Step, state: Iterable[State], stream: Stream) -> Step:
    """Return `step` as a graph on `stream`, or unchanged if it cannot be captured.

    The warm-up steps really run, so `state` is restored after each. They also consume random
    numbers, so seed the stream afterwards.
    """
    if not stream.can_capture:
        return step
    with stream.active():
        live = list(_tensors(state))
        saved = [tensor.clone() for tensor in live]

        def restore() -> None:
            for tensor, value in zip(live, saved, strict=True):
                tensor.copy_(value)

        for _ in range(_WARM_UP_STEPS):
            step()
            restore()
        try:
            step = stream.capture(step)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            log.warning(
                "A step cannot be captured as a CUDA graph, so it runs eagerly, which is slower "
                "(%s). Keep `.item()` and branches on values out of the model.",
                describe(error).splitlines()[0],
            )
        restore()
    return step


@torch.no_grad()
def _tensors(state: Iterable[State]) -> Iterator[Tensor]:
    for part in state:
        if isinstance(part, nn.Module):
            yield from (tensor.detach() for tensor in (*part.parameters(), *part.buffers()))
        elif isinstance(part, Optimiser):
            yield from (part.lr, *part.state_tensors())
        else:
            yield part


def repeat(
    step: Step, times: int, *, state: Iterable[State], hardware: Hardware, seed: int, label: str
) -> None:
    """Run `step` a number of times, as a CUDA graph on a GPU.

    A graph repeats only the step's kernels and none of its Python. The step must therefore change
    its tensors in place, and keep any counter in a tensor.

    Args:
        step: A function without arguments that does one step.
        times: How often to run it.
        state: Every module, optimiser and tensor that the step changes. These are restored after
            the warm-up steps that precede a capture.
        hardware: Where the step runs.
        seed: The seed of the random numbers that the step draws from PyTorch.
        label: The title of the progress bar. It shows the loss of the first optimiser in `state`,
            which is read between steps, at most 400 times.
    """
    state = list(state)
    optimisers = [part for part in state if isinstance(part, Optimiser)]

    def metrics() -> dict[str, float]:
        return {"loss": optimisers[0].last_loss.item()} if optimisers else {}

    stream = hardware.stream()
    stream.begin()
    with seeded(seed):
        replay = capture(step, state, stream)
        stream.seed(seed)
        with stream.active():
            for _ in track(label, range(times), metrics=metrics):
                replay()
    stream.join()
