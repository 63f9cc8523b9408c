"""One client's local training: a model, an optimiser and data that stay where they are."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fu_flower.engine.arithmetic import StepLoss
from fu_flower.engine.capture import State, capture
from fu_flower.engine.feed import Batch, Resident, Streamed
from fu_flower.engine.hardware import Hardware
from fu_flower.engine.memory import saved_for_backward
from fu_flower.engine.optimiser import Optimiser, Rule
from fu_flower.engine.streams import Step
from fu_flower.engine.weights import Weights

Loss = Callable[[Any, Batch], Tensor]
"""From a model and a batch to the batch's mean loss."""


@dataclass(frozen=True)
class Schedule:
    """How a client steps through its data, apart from the rate, which may change each round.

    `constraint` runs after each step, and may change the model and the task's constants in place.
    """

    epochs: int
    batch_size: int
    rule: Rule = "sgd"
    momentum: float = 0.0
    weight_decay: float = 0.0
    clip: float | None = None
    constraint: Callable[[Any, Batch], None] | None = None


@dataclass(frozen=True)
class Workload:
    """One client's work in one round.

    `samples` has a row for each sample; pass the same object again and it is not copied again.
    `constants` are added to every batch as they are.
    """

    name: str
    samples: Batch
    seed: int
    constants: Batch = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.samples.values())))


def batch_sizes(samples: int, batch_size: int, has_batch_norm: bool) -> list[int]:
    """Cut an epoch into batches. BatchNorm cannot train on one sample, so that joins another."""
    if has_batch_norm:
        samples, batch_size = max(samples, 2), max(batch_size, 2)
    whole, rest = divmod(samples, batch_size)
    if rest == 1 and has_batch_norm:
        return [batch_size] * (whole - 1) + [batch_size + 1]
    return [batch_size] * whole + ([rest] if rest else [])


class Lane:
    """Holds every tensor that a step touches at a fixed address, so its graphs stay valid."""

    def __init__(self, model: nn.Module, loss: StepLoss, schedule: Schedule, hardware: Hardware):
        self.model = hardware.place(model).train()
        self.stream = hardware.stream()
        self.samples: Batch | None = None
        self.plan: list[Step] = []
        self._loss, self._schedule, self._device = loss, schedule, hardware.device
        self._optimiser = Optimiser(
            model.parameters(),
            schedule.rule,
            lr=0.0,
            momentum=schedule.momentum,
            weight_decay=schedule.weight_decay,
            clip=schedule.clip,
        )
        self._normed = any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in model.modules())
        self._loss_sum = torch.zeros((), device=self._device)

    def load(self, task: Workload, weights: Weights, lr: float, streamed: bool) -> None:
        """Get ready for `task`; calling each step of `plan` then trains it."""
        self.model.load_state_dict(weights)
        if task.samples is not self.samples:
            self._settle(task, streamed)
        shuffler, epochs = torch.Generator().manual_seed(task.seed), self._schedule.epochs
        orders = [torch.randperm(self._length, generator=shuffler) for _ in range(epochs)]
        self._feed.begin(torch.cat(orders) % len(task))
        for name, value in task.constants.items():
            self._constants[name].copy_(value)
        for tensor in (self._loss_sum, *self._optimiser.memory()):
            tensor.zero_()
        self._optimiser.lr.fill_(lr)
        self.stream.begin()

    def mean_loss(self) -> float:
        """Return the loss over the steps since `load`. This waits for the device."""
        return self._loss_sum.item() / (self._length * self._schedule.epochs)

    def footprint(self, task: Workload) -> int:
        """Estimate the bytes that training `task` takes, apart from its samples."""
        rows = torch.arange(self._sizes(task)[0]) % len(task)
        batch = {**{name: values[rows] for name, values in task.samples.items()}, **task.constants}
        batch = {name: values.to(self._device) for name, values in batch.items()}
        activations = saved_for_backward(lambda: self._loss(self.model, batch, False))
        weights = sum(value.nbytes for value in self.model.state_dict().values())
        remembered = sum(tensor.nbytes for tensor in self._optimiser.memory())
        # A lane has two graphs, each with its own gradients, and its result is a copy.
        return 2 * (2 * activations + weights) + 2 * weights + remembered

    def _sizes(self, task: Workload) -> list[int]:
        return batch_sizes(len(task), self._schedule.batch_size, self._normed)

    def _settle(self, task: Workload, streamed: bool) -> None:
        """Move a client's data in, and make one step for each size of batch."""
        device, sizes = self._device, self._sizes(task) * self._schedule.epochs
        self.samples, self.plan, self._length = None, [], sum(self._sizes(task))
        self._feed = feed = (Streamed if streamed else Resident)(task.samples, sizes, device)
        self._constants = {name: c.to(device, copy=True) for name, c in task.constants.items()}
        self.stream.begin()
        state: list[State] = [self.model, self._optimiser, self._loss_sum, *feed.state]
        graphs = {n: capture(partial(self._step, n), state, self.stream) for n in set(sizes)}
        self.stream.join()
        steps = {size: feed.before(graph, size) for size, graph in graphs.items()}
        self.samples, self.plan = task.samples, [steps[size] for size in sizes]

    def _step(self, size: int) -> None:
        batch = {**self._feed.take(size), **self._constants}
        loss = self._loss(self.model, batch, size == self._schedule.batch_size)
        self._optimiser.step(loss)
        if self._schedule.constraint:
            with torch.no_grad():
                self._schedule.constraint(self.model, self._constants)
        self._loss_sum.add_(loss.detach(), alpha=size)
