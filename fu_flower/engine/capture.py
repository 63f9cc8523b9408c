"""Turning a step into a graph without letting the rehearsal count."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from fu_flower.engine.memory import is_out_of_memory
from fu_flower.engine.optimiser import Optimiser
from fu_flower.engine.streams import Step, Stream
from fu_flower.utils.errors import describe
from fu_flower.utils.progress import log

State = nn.Module | Optimiser | Tensor
"""Something that a step changes in place."""

_WARM_UP_STEPS = 3


def capture(step: Step, state: Iterable[State], stream: Stream) -> Step:
    """Return `step` as a graph on `stream`, or unchanged where it cannot be one.

    Warming up really runs the step, so `state` is put back after each rehearsal. Random numbers
    are used up too: seed the stream afterwards.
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
            yield from (part.lr, *part.memory())
        else:
            yield part
