"""Cutting samples into batches and moving them to the device, for training and inference."""

from collections.abc import Callable, Mapping
from typing import Protocol

import torch
from torch import Tensor

from fu_flower.engine.streams import Step

Batch = Mapping[str, Tensor]
"""Tensors by name, such as `"label"`, with a row for each sample.

A batch that a loss is given also holds the workload's constants.
"""


class Augmentation(Protocol):
    """Changes a training batch within the step. It must be hashable, and draw nothing itself."""

    @property
    def draws(self) -> int:
        """The number of random numbers that it needs for each sample."""

    def __call__(self, batch: Batch, uniform: Tensor) -> Batch:
        """Return the changed batch, given (samples, `draws`) numbers from 0 to 1."""


class DeviceLoader:
    """Keeps the samples on the device, where each batch is selected within the graph.

    On a GPU, each workload's samples are copied into the same buffers, so one graph serves all.
    They have room for `capacity` samples, and for the order of so many `epochs`.
    """

    def __init__(self, like: Batch, capacity: int, epochs: int, device: torch.device) -> None:
        self._is_copy, self._samples = device.type != "cpu", like
        if self._is_copy:
            self._samples = {
                name: torch.zeros(capacity, *rows.shape[1:], dtype=rows.dtype, device=device)
                for name, rows in like.items()
            }
        self._order = torch.zeros(capacity * epochs, dtype=torch.int64, device=device)

    def fill(self, samples: Batch) -> None:
        """Serve `samples` from now on."""
        if not self._is_copy:
            self._samples = samples
            return
        for name, rows in samples.items():
            self._samples[name][: len(rows)].copy_(rows)

    def begin(self, order: Tensor) -> None:
        """Start to serve the rows in `order`."""
        self._order[: len(order)].copy_(order)

    def take(self, positions: Tensor) -> Batch:
        """Return the batch at these `positions` of the order. This is part of the step."""
        rows = self._order[positions]
        return {name: values.index_select(0, rows) for name, values in self._samples.items()}

    def wrap(self, step: Step, size: int) -> Step:
        """Return `step` unchanged, since nothing has to run outside its graph."""
        return step


class HostLoader:
    """Keeps the samples on the host, perhaps memory-mapped, and copies each batch over."""

    def __init__(self, like: Batch, largest_batch: int, device: torch.device) -> None:
        self._samples, self._order = like, torch.zeros(largest_batch, dtype=torch.int64)
        self._buffers = {name: rows[self._order].to(device) for name, rows in like.items()}

    def fill(self, samples: Batch) -> None:
        """Serve `samples` from now on."""
        self._samples = samples

    def begin(self, order: Tensor) -> None:
        """Start to serve the rows in `order`."""
        self._order = order

    def take(self, positions: Tensor) -> Batch:
        """Return the batch that was last copied over. This is part of the step."""
        return {name: buffer[: len(positions)].clone() for name, buffer in self._buffers.items()}

    def wrap(self, step: Step, size: int) -> Step:
        """Return a function that copies the next batch to the device, and then runs `step`."""

        def copy_then_step() -> None:
            rows, self._order = self._order[:size], self._order[size:]
            for name, buffer in self._buffers.items():
                # From pinned memory, the copy is queued. Otherwise the host waits for the stream.
                buffer[:size].copy_(self._samples[name][rows].pin_memory(), non_blocking=True)
            step()

        return copy_then_step


@torch.no_grad()
def infer(
    function: Callable[[Batch], Tensor], samples: Batch, device: torch.device, batch_size: int = 128
) -> Tensor:
    """Return the rows that `function` gives for all samples, in order and on the CPU.

    It runs on `device` without gradients. Put any model that it calls into evaluation mode first.
    There must be at least one sample. A sample of four dimensions is a sequence, and each of its
    items counts toward `batch_size`.
    """
    items = max(rows.shape[1] if rows.ndim == 5 else 1 for rows in samples.values())
    batch_size = max(1, batch_size // items)
    pieces = zip(*(rows.split(batch_size) for rows in samples.values()), strict=True)
    batches = (
        {name: rows.to(device) for name, rows in zip(samples, piece, strict=True)}
        for piece in pieces
    )
    return torch.cat([function(batch) for batch in batches]).cpu()


def batch_sizes(samples: int, batch_size: int, has_batch_norm: bool) -> list[int]:
    """Return the sizes of the batches of one epoch.

    BatchNorm cannot train on a single sample, so a last sample then joins the batch before it.
    """
    if has_batch_norm:
        samples, batch_size = max(samples, 2), max(batch_size, 2)
    whole, rest = divmod(samples, batch_size)
    if rest == 1 and has_batch_norm:
        return [batch_size] * (whole - 1) + [batch_size + 1]
    return [batch_size] * whole + ([rest] if rest else [])
