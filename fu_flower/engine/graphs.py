"""Capturing a step as a CUDA graph, and repeating a step that is not minibatch training."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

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
_CHECKED_REPLAYS = 2
_TOLERANCE = 0.1
"""How far a replay may end from the eager step, as a share of that step's length.

Some kernels add in no fixed order, and Adam magnifies the differences.
"""
_COMPARED = 1 << 20
"""Of a larger tensor, about this many evenly spread values are compared."""
Values = list[list[Tensor]]


def capture(step: Step, state: Iterable[State], stream: Stream) -> Step:
    """Return `step` as a graph on `stream`, or unchanged if it cannot be captured.

    The warm-up steps really run, so `state` is restored after each. They also consume random
    numbers, so seed the stream afterwards. The graph's first replays are checked.
    """
    if not stream.can_capture:
        return step
    with stream.active():
        live = [list(_tensors(part)) for part in state]
        saved = _copy(live)
        for _ in range(_WARM_UP_STEPS):
            step()
            _restore(live, saved)
        try:
            step = _CheckedGraph(stream.capture(step), step, live, stream)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            log.warning(
                "A step cannot be captured as a CUDA graph, so it runs eagerly, which is slower "
                "(%s). Keep `.item()` and branches on values out of the model.",
                describe(error).splitlines()[0],
            )
        _restore(live, saved)
    return step


@dataclass
class _CheckedGraph:
    """Replays a graph, unless one of its first replays differs from the eager step."""

    replay: Step
    eager: Step
    live: Values
    stream: Stream
    checks_left: int = _CHECKED_REPLAYS

    def __call__(self) -> None:
        if not self.checks_left:
            return self.replay()
        self.checks_left -= 1
        before, random_state = _copy(self.live), self.stream.random_state()
        self.replay()
        replayed = _copy(_thinned(self.live))
        _restore(self.live, before)
        self.stream.set_random_state(random_state)
        self.eager()
        if not all(map(_agree, _thinned(before), replayed, _thinned(self.live))):
            self.replay, self.checks_left = self.eager, 0
            log.warning(
                "A CUDA graph does not compute what its step does, so the step runs eagerly, which "
                "is slower. Keep counters and random numbers of Python or NumPy out of the model."
            )


def _agree(before: list[Tensor], replayed: list[Tensor], eager: list[Tensor]) -> bool:
    def distance(ones: list[Tensor], others: list[Tensor]) -> float:
        pairs = zip(ones, others, strict=True)
        gaps = (a.float().nan_to_num(0, 0, 0) - b.float().nan_to_num(0, 0, 0) for a, b in pairs)
        return math.sqrt(sum(gap.square().sum() for gap in gaps))

    return distance(replayed, eager) <= _TOLERANCE * distance(before, eager)


def _thinned(values: Values) -> Values:
    return [[t.flatten()[:: t.numel() // _COMPARED | 1] for t in part] for part in values]


def _copy(live: Values) -> Values:
    return [[tensor.clone() for tensor in part] for part in live]


def _restore(live: Values, saved: Values) -> None:
    for tensor, value in zip(chain(*live), chain(*saved), strict=True):
        tensor.copy_(value)


def _tensors(part: State) -> Iterator[Tensor]:
    if isinstance(part, nn.Module):
        yield from (tensor.detach() for tensor in (*part.parameters(), *part.buffers()))
    elif isinstance(part, Optimiser):
        yield from (part.lr, *part.state_tensors())
    else:
        yield part.detach()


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
