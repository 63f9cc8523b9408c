"""The sums of closed-form training, in whole numbers, so that a sample can be taken out exactly."""

from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower.engine import Weights
from fu_flower.engine.hardware import CPU

LEVELS = 127
"""A feature from -1 to 1 is rounded to a whole number from -LEVELS to LEVELS."""
_ROWS = 2**24 // LEVELS**2
"""Float32 adds up this many products of such numbers exactly, in any order."""
_CHUNK = 4 * _ROWS
_STRIP = 256


def rounded(features: Tensor) -> Tensor:
    """Return features as whole numbers."""
    return (features * LEVELS).round().to(torch.int8)


def zeros(width: int, classes: int) -> Weights:
    """Return the sums over no sample: `gram` for ΦᵀΦ, and `labels` for ΦᵀY with one-hot Y.

    ΦᵀΦ is symmetric, so `gram` holds only its `strips`.
    """
    entries = sum(min(_STRIP, width - n) * (width - n) for n in range(0, width, _STRIP))
    shapes = {"gram": (entries,), "labels": (width, classes)}
    return {name: torch.zeros(shape, dtype=torch.int64) for name, shape in shapes.items()}


def strips(gram: Tensor, width: int) -> list[tuple[slice, slice, Tensor]]:
    """Return the blocks of ΦᵀΦ that cover its upper triangle: the rows, the columns and a view."""
    blocks, start = [], 0
    for first in range(0, width, _STRIP):
        shape = torch.Size((min(_STRIP, width - first), width - first))
        view = gram[start : (start := start + shape.numel())].view(shape)
        blocks.append((slice(first, first + _STRIP), slice(first, None), view))
    return blocks


class FeatureSums:
    """Adds rows of rounded features to the sums `start`, or takes them out, a chunk at a time."""

    def __init__(self, start: Weights, device: torch.device = CPU) -> None:
        self._sums, self._device = start, device
        self._waiting: list[tuple[Tensor, Tensor, Tensor]] = []
        self._count = 0

    def add(self, rows: Tensor, labels: Tensor, sign: int = 1) -> None:
        """Add `rows` with their `labels`, or with a `sign` of -1 subtract them."""
        self._waiting.append((rows, labels, torch.full((len(rows), 1), sign, dtype=torch.int8)))
        self._count += len(rows)
        if self._count >= _CHUNK // 2:
            self._multiply()

    def add_sums(self, sums: Weights) -> None:
        """Add other sums."""
        for name, total in self._sums.items():
            total += sums[name]

    def total(self) -> Weights:
        """Return the sums."""
        self._multiply()
        return self._sums

    def _multiply(self) -> None:
        width, classes = self._sums["labels"].shape
        columns = (torch.cat(column).split(_CHUNK) for column in zip(*self._waiting, strict=True))
        for rows, labels, signs in zip(*columns, strict=True) if self._count else ():
            features, signed = rows.to(self._device), (rows * signs).to(self._device).T
            for down, across, strip in strips(self._sums["gram"], width):
                strip += _product(signed[down], features[:, across])
            self._sums["labels"] += _product(signed, F.one_hot(labels, classes).to(features))
        self._waiting, self._count = [], 0


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Return the exact product of two int8 matrices, as int32 on the CPU."""
    if left.is_cpu and has_integer_products():
        return torch._int_mm(left.contiguous(), right.contiguous())
    pairs = zip(left.split(_ROWS, dim=1), right.split(_ROWS), strict=True)
    return reduce(torch.add, ((a.float() @ b.float()).int() for a, b in pairs)).cpu()


def has_integer_products() -> bool:
    """Return whether this CPU has the vector instructions on which PyTorch multiplies int8."""
    return bool(torch.cpu.get_capabilities().get("avx512_vnni"))
