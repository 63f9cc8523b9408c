"""One client's local training, on a copy of the model that is reused from round to round."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from fu_flower.engine.batches import Augmentation, Batch, DeviceLoader, HostLoader, batch_sizes
from fu_flower.engine.graphs import State, capture
from fu_flower.engine.hardware import Hardware
from fu_flower.engine.losses import StepLoss
from fu_flower.engine.memory import saved_for_backward
from fu_flower.engine.optimiser import Optimiser, Rule
from fu_flower.engine.streams import WORKSPACE_BYTES, Step
from fu_flower.engine.weights import Weights

_ODD_GRAPHS = 2
"""The number of graphs that a replica keeps for last batches, beside the one for full batches."""


@dataclass(frozen=True)
class Schedule:
    """How a client steps through its data in one round.

    The learning rate may change each round, so it is given to `LocalTrainer.run`.

    Attributes:
        epochs: The number of passes over the samples, each in a new random order.
        batch_size: The number of samples in a step. An epoch's last batch may differ.
        rule: The optimiser: `"sgd"`, `"adam"` or `"adamw"`. Its state is reset each round.
        momentum: SGD's momentum.
        weight_decay: The L2 penalty, or AdamW's decoupled decay.
        clip: The largest norm of the gradient, or None for no clipping.
        constraint: A function of the model and the workload's constants, which runs without
            gradients after each step and may change both in place.
        proximal_mu: FedProx's μ. The loss gains μ/2 times the squared distance to the start.
        augmentation: What changes each batch before the loss gets it, or None.
    """

    epochs: int
    batch_size: int
    rule: Rule = "sgd"
    momentum: float = 0.0
    weight_decay: float = 0.0
    clip: float | None = None
    constraint: Callable[[Any, Batch], None] | None = None
    proximal_mu: float = 0.0
    augmentation: Augmentation | None = None


@dataclass(frozen=True)
class Workload:
    """One client's training data for one round. Its length is the number of samples.

    Attributes:
        name: What identifies the result, usually the client's id.
        samples: Tensors with a row for each sample. Pass the same object each round, so that it
            need not be copied to the device again.
        seed: The seed of the samples' order, their augmentation, and the model's random numbers.
        constants: Tensors that are added to every batch as they are.
    """

    name: str
    samples: Batch
    seed: int
    constants: Batch = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.samples.values())))


class Replica:
    """A copy of the model with its optimiser and data, which trains one workload at a time.

    Every tensor that a step touches stays at a fixed address, so that its graphs stay valid.
    """

    def __init__(self, model: nn.Module, loss: StepLoss, schedule: Schedule, hardware: Hardware):
        self.model = hardware.place(model).train()
        self.stream = hardware.stream()
        self.samples: Batch | None = None
        self.steps: list[Step] = []
        self._graphs: dict[int, Step] = {}
        self._form: Hashable = None
        self._capacity = 0
        self._loss, self._schedule, self._device = loss, schedule, hardware.device
        self._optimiser = Optimiser(
            model.parameters(),
            schedule.rule,
            lr=0.0,
            momentum=schedule.momentum,
            weight_decay=schedule.weight_decay,
            clip=schedule.clip,
            proximal_mu=schedule.proximal_mu,
        )
        self._has_batch_norm = any(isinstance(layer, _BatchNorm) for layer in model.modules())
        self._position = torch.zeros((), dtype=torch.int64, device=self._device)
        self._loss_sum = torch.zeros((), device=self._device)

    def load(
        self, workload: Workload, weights: Weights, lr: float, streamed: bool, longest: int = 0
    ) -> None:
        """Prepare to train `workload` from `weights`. Calling each of `steps` then trains it.

        New buffers get room for `longest` samples, so that other workloads can use their graphs.
        """
        self.model.load_state_dict(weights)
        form = streamed, _form(workload.samples, 1), _form(workload.constants, 0)
        if form != self._form or len(workload) > self._capacity:
            self._allocate(workload, streamed, max(longest, len(workload), 2))
            self._form = form
        if workload.samples is not self.samples:
            self.samples = None
            self._loader.fill(workload.samples)
            self.samples = workload.samples
        epochs, sizes = self._schedule.epochs, self._sizes(workload)
        shuffler, self._length = torch.Generator().manual_seed(workload.seed), sum(sizes)
        orders = [torch.randperm(self._length, generator=shuffler) for _ in range(epochs)]
        self._loader.begin(torch.cat(orders) % len(workload))
        # Augmentation draws from the workload's generator too. PyTorch's shared one would keep
        # threads from training at once, and would give a GPU other numbers than a CPU.
        uniform = torch.rand(epochs * self._length, self._uniform.shape[1], generator=shuffler)
        self._uniform[: len(uniform)].copy_(uniform)
        for name, value in workload.constants.items():
            self._constants[name].copy_(value)
        for tensor in (self._position, self._loss_sum, *self._optimiser.state_tensors()):
            tensor.zero_()
        self._optimiser.lr.fill_(lr)
        self._optimiser.anchor()
        self.stream.begin()
        steps = {size: self._loader.wrap(self._graph(size), size) for size in dict.fromkeys(sizes)}
        self.steps = [steps[size] for size in sizes] * epochs

    def release(self) -> None:
        """Drop the graphs now. They refer to the replica, so they would wait for the collector."""
        self.steps, self._graphs, self._form = [], {}, None

    def mean_loss(self) -> float:
        """Return the mean loss of the steps since `load`. This waits for the device."""
        return self._loss_sum.item() / (self._length * self._schedule.epochs)

    def footprint(self, workload: Workload) -> int:
        """Estimate the bytes that training `workload` takes, apart from its samples."""
        rows = torch.arange(self._sizes(workload)[0]) % len(workload)
        samples = {name: values[rows] for name, values in workload.samples.items()}
        batch = {name: t.to(self._device) for name, t in {**samples, **workload.constants}.items()}
        activations = saved_for_backward(lambda: self._loss(self.model, batch, False))
        weights = sum(value.nbytes for value in self.model.state_dict().values())
        optimiser_state = sum(tensor.nbytes for tensor in self._optimiser.state_tensors())
        # Each graph has its own activations and gradients. The result is a copy of the weights.
        step = 2 * activations + weights + WORKSPACE_BYTES * self.stream.can_capture
        return (1 + _ODD_GRAPHS * self.stream.can_capture) * step + 2 * weights + optimiser_state

    def _sizes(self, workload: Workload) -> list[int]:
        return batch_sizes(len(workload), self._schedule.batch_size, self._has_batch_norm)

    def _allocate(self, like: Workload, streamed: bool, capacity: int) -> None:
        """Create the buffers for workloads of up to `capacity` samples, in the form of `like`."""
        self.release()
        schedule, device = self._schedule, self._device
        largest_batch = min(max(schedule.batch_size, 2) + 1, capacity)
        self._loader = (
            HostLoader(like.samples, largest_batch, device)
            if streamed
            else DeviceLoader(like.samples, capacity, schedule.epochs, device)
        )
        self._constants = {name: c.to(device, copy=True) for name, c in like.constants.items()}
        self._offsets = torch.arange(largest_batch, device=device)
        draws = schedule.augmentation.draws if schedule.augmentation else 0
        self._uniform = torch.zeros(capacity * schedule.epochs, draws, device=device)
        self.samples, self._capacity = None, capacity

    def _graph(self, size: int) -> Step:
        """Return the step for batches of `size`. All but the first few odd sizes run eagerly."""
        full, step = self._schedule.batch_size, partial(self._step, size)
        is_kept = size == full or len(self._graphs.keys() - {full}) < _ODD_GRAPHS
        if is_kept and size not in self._graphs:
            state: list[State] = [self.model, self._optimiser, self._loss_sum, self._position]
            self._graphs[size] = capture(step, [*state, *self._constants.values()], self.stream)
        return self._graphs.get(size, step)

    def _step(self, size: int) -> None:
        positions = self._position + self._offsets[:size]
        self._position.add_(size)
        samples = self._loader.take(positions)
        if self._schedule.augmentation:
            samples = self._schedule.augmentation(samples, self._uniform.index_select(0, positions))
        batch = {**samples, **self._constants}
        loss = self._loss(self.model, batch, size == self._schedule.batch_size)
        self._optimiser.step(loss)
        if self._schedule.constraint:
            with torch.no_grad():
                self._schedule.constraint(self.model, self._constants)
        self._loss_sum.add_(loss.detach(), alpha=size)


def _form(tensors: Batch, skipped: int) -> Hashable:
    return tuple((name, tensor.dtype, tensor.shape[skipped:]) for name, tensor in tensors.items())
