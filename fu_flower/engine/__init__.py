"""The one place where weights are optimised. A method supplies a loss and gets the fast path.

`LocalTrainer` runs minibatch training for many clients at once. `repeat` runs any other step, such
as a round of distillation. On a GPU both capture their step as a CUDA graph, so a loss must keep
its shapes fixed, and must not read a tensor's value in Python (`.item()`, `if tensor`).
"""

from fu_flower.engine.arithmetic import deterministic
from fu_flower.engine.capture import State
from fu_flower.engine.feed import Batch
from fu_flower.engine.hardware import Hardware, choose_device, seeded, threads
from fu_flower.engine.inference import infer
from fu_flower.engine.lane import Loss, Schedule, Workload
from fu_flower.engine.loop import repeat
from fu_flower.engine.optimiser import Optimiser
from fu_flower.engine.trainer import LocalTrainer, Trained
from fu_flower.engine.weights import UpdateSum, Weights, snapshot

__all__ = [
    "Batch",
    "Hardware",
    "LocalTrainer",
    "Loss",
    "Optimiser",
    "Schedule",
    "State",
    "Trained",
    "UpdateSum",
    "Weights",
    "Workload",
    "choose_device",
    "deterministic",
    "infer",
    "repeat",
    "seeded",
    "snapshot",
    "threads",
]
