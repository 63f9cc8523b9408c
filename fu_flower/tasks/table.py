"""The table task: a row of numbers and categories, any of which may be missing."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fu_flower.tasks.base import GENERATED_SPREAD, InputShape, Task, VectorTask
from fu_flower.utils.errors import BadInput
from fu_flower.utils.names import plain_name

if TYPE_CHECKING:
    from torch import Tensor

_BITS = 24
"""A category's code has this many, which is as many as a float32 holds exactly."""
_BIT_VALUE = 0.25
_FAR = 1e18


def category_code(name: str) -> int:
    """Return the number above 0 that stands for a category. It comes from the name alone."""
    return int.from_bytes(hashlib.sha256(name.casefold().encode()).digest()[: _BITS // 8]) or 1


@dataclass(frozen=True)
class TableTask(VectorTask):
    """Stores a row as float32 (columns, 2): a cell's number or NaN, and its category's code or 0.

    The network gets each number, a flag for each that is missing, and the bits of the code in each
    of `categories`. So there is no list of categories, which would carry a leaver's. The `unused`
    columns only tell rows apart, and reach the network as missing.
    """

    name: ClassVar[str] = "table"

    columns: tuple[str, ...]
    categories: tuple[str, ...] = ()
    unused: Annotated[tuple[str, ...], Field(exclude_if=lambda names: not names)] = ()

    @property
    def features(self) -> int:
        return 2 * len(self.columns) + _BITS * len(self.categories)

    @property
    def scaled_width(self) -> int:
        return len(self.columns)

    def blank_samples(self, count: int) -> NDArray[np.float32]:
        return np.zeros((count, len(self.columns), 2), dtype=np.float32)

    def merge(self, other: Task) -> InputShape:
        """Return the same columns, with the categories and the unused columns of both."""
        tasks = self, self._alike(other, "another client")
        coded = {plain_name(name) for task in tasks for name in task.categories}
        ids = {plain_name(name) for task in tasks for name in task.unused} - coded
        categories, unused = (
            tuple(name for name in self.columns if plain_name(name) in chosen)
            for chosen in (coded, ids)
        )
        return replace(self, categories=categories, unused=unused).shape

    def kind_of(self, column: str) -> str:
        """Return whether the model takes a column as `numbers`, as `categories`, or as `ids`."""
        kinds = dict.fromkeys(self.unused, "ids") | dict.fromkeys(self.categories, "categories")
        return {plain_name(n): kind for n, kind in kinds.items()}.get(plain_name(column), "numbers")

    def conform(self, inputs: NDArray[Any], held: Task, where: str) -> tuple[NDArray[Any], Task]:
        self._alike(held, where)
        return inputs, self

    def preprocess(self, batch: Mapping[str, Tensor]) -> Tensor:
        import torch

        numbers, codes = batch[self.key].unbind(-1)
        if self.unused:
            numbers = numbers.clone()
            for name in self.unused:
                numbers[:, self.columns.index(name)].fill_(torch.nan)
        parts, places = [numbers, numbers.isnan().float()], torch.arange(_BITS, device=codes.device)
        for name in self.categories:
            code = codes[:, self.columns.index(name), None].long()
            parts.append((code // 2**places % 2 * 2 - 1) * (code > 0) * _BIT_VALUE)
        return torch.cat(parts, dim=1)

    def normalise(self, inputs: Tensor) -> Tensor:
        import torch

        count = len(self.columns)
        numbers, flags, bits = inputs.tensor_split([count, 2 * count], dim=1)
        return torch.cat([GENERATED_SPREAD * numbers, flags.relu(), _BIT_VALUE * bits], dim=1)

    def canary(self, seed: bytes) -> NDArray[np.float32]:
        """Return a row whose numbers are extreme or missing, with unknown categories."""
        random = np.frombuffer(hashlib.shake_256(seed).digest(8 * len(self.columns)), "<u4")
        numbers = np.array([-_FAR, _FAR, np.nan])[random[::2] % 3]
        return np.column_stack([numbers, random[1::2] % 2**_BITS]).astype(np.float32)

    def _alike(self, other: Task, where: str) -> TableTask:
        if not isinstance(other, TableTask):
            raise BadInput(f"The run has a table, and {where} has {other.name} data. Give a table.")
        names, others = ({plain_name(name) for name in task.columns} for task in (self, other))
        if differing := sorted(names ^ others):
            raise BadInput(
                f"The table of {where} differs from the others in the column `{differing[0]}`. "
                f"Name it alike everywhere, or set data.columns=ignore:{differing[0]}."
            )
        return other
