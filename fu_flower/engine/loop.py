"""Repeating a step that is not plain minibatch training."""

from collections.abc import Iterable

from fu_flower.engine.capture import State, capture
from fu_flower.engine.hardware import Hardware, seeded
from fu_flower.engine.streams import Step
from fu_flower.utils.progress import track


def repeat(
    step: Step, times: int, *, state: Iterable[State], hardware: Hardware, seed: int, label: str
) -> None:
    """Run `step` under the progress bar `label`, with torch's random numbers drawn from `seed`.

    `state` lists all that the step changes. The step changes it in place, and keeps no count in
    Python, since on a GPU only its kernels are repeated.
    """
    stream = hardware.stream()
    stream.begin()
    with seeded(seed):
        replay = capture(step, state, stream)
        stream.seed(seed)
        with stream.active():
            for _ in track(label, range(times)):
                replay()
    stream.join()
