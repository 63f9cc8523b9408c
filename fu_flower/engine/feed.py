"""Getting a client's batches to a step, from the device or from the host."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fu_flower.engine.streams import Step

Batch = Mapping[str, Tensor]


class Resident:
    """The samples lie on the device, and a counter there picks each batch within the graph."""

    def __init__(self, samples: Batch, sizes: list[int], device: torch.device) -> None:
        self._samples = {name: rows.to(device) for name, rows in samples.items()}
        self._order = torch.zeros(sum(sizes), dtype=torch.int64, device=device)
        self._offsets = torch.arange(max(sizes), device=device)
        self._cursor = torch.zeros((), dtype=torch.int64, device=device)
        self.state = [self._cursor]

    def begin(self, order: Tensor) -> None:
        """Go through the rows in `order` from now on."""
        self._order.copy_(order)
        self._cursor.zero_()

    def take(self, size: int) -> Batch:
        """Return the next batch. This is part of the step."""
        rows = self._order[self._cursor + self._offsets[:size]]
        self._cursor.add_(size)
        return {name: values.index_select(0, rows) for name, values in self._samples.items()}

    def before(self, step: Step, size: int) -> Step:
        """Return `step` with what must precede it outside its graph."""
        return step


class Streamed:
    """The samples stay on the host, perhaps memory-mapped, and each batch is copied over."""

    def __init__(self, samples: Batch, sizes: list[int], device: torch.device) -> None:
        self._samples, self._order = samples, torch.zeros(max(sizes), dtype=torch.int64)
        self._buffers = {name: rows[self._order].to(device) for name, rows in samples.items()}
        self.state: list[Tensor] = []

    def begin(self, order: Tensor) -> None:
        """Go through the rows in `order` from now on."""
        self._order = order

    def take(self, size: int) -> Batch:
        """Return the batch that was last copied over. This is part of the step."""
        return {name: buffer[:size].clone() for name, buffer in self._buffers.items()}

    def before(self, step: Step, size: int) -> Step:
        """Return `step` with what must precede it outside its graph."""

        def fed() -> None:
            rows, self._order = self._order[:size], self._order[size:]
            for name, buffer in self._buffers.items():
                buffer[:size].copy_(self._samples[name][rows])
            step()

        return fed
