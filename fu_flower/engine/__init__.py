"""The training engine, through which every method optimises weights.

A method supplies a loss. `LocalTrainer` runs minibatch training with it for many clients at once.
`repeat` runs any other kind of step, such as a round of distillation. On a GPU both capture their
step as a CUDA graph, so a loss must keep its shapes fixed, and must not read a tensor's value in
Python (`.item()`, `if tensor`).
"""

from fu_flower.engine.arithmetic import computing, current_device
from fu_flower.engine.batches import Augmentation, Batch, infer
from fu_flower.engine.graphs import State, repeat
from fu_flower.engine.hardware import Hardware, choose_device, seeded, threads
from fu_flower.engine.losses import Loss, distillation_loss
from fu_flower.engine.optimiser import Optimiser
from fu_flower.engine.replica import Schedule, Workload
from fu_flower.engine.sums import UpdateSum
from fu_flower.engine.trainer import LocalTrainer, Trained
from fu_flower.engine.weights import Weights, snapshot

__all__ = [
    "Augmentation",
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
    "computing",
    "current_device",
    "distillation_loss",
    "infer",
    "repeat",
    "seeded",
    "snapshot",
    "threads",
]
