"""What a client keeps of one split: each sample's rounded features, and their sums.

Hardware rounds features in its own way, and an erased file may be gone. So what is subtracted is
always the stored row that was once added.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from fu_flower.engine import Weights
from fu_flower.ridge.sums import FeatureSums, zeros
from fu_flower.store.artifacts import remove
from fu_flower.utils.files import write_bytes
from fu_flower.utils.hashing import fingerprint

_SHARD = 512
_INDEX = "index.json"
_SUFFIX = ".safetensors"


class Sample(NamedTuple):
    """A sample, by a `key` that its content gives and that no other has, and its class's name."""

    key: str
    label: str


class _Index(BaseModel):
    """Lists the samples in each file of rows. Writing it is what commits a change.

    Attributes:
        network: The hash of what gave the features.
        total: The file of the sums over all the rows, if those are kept.
        classes: The columns of the sums' `labels`.
    """

    network: str
    shards: dict[str, list[tuple[str, str]]] = {}
    total: str | None = None
    classes: list[str] = []


class KeptFeatures:
    """The rows in `folder`. Those of another `network`, or in damaged files, are computed again.

    Args:
        folder: Where they are kept.
        network: A hash of what gives the features.
        width: The length of a row.
        classes: The model's classes, in its order.
        device: Where products are computed.
    """

    def __init__(
        self, folder: Path, network: str, width: int, classes: Sequence[str], device: torch.device
    ) -> None:
        self._folder, self._width, self._device = folder, width, device
        self._classes, self._index = list(classes), _Index(network=network)
        self._total: Weights | None = None
        self._is_stored = False
        with suppress(OSError, ValidationError, SafetensorError):
            stored = _Index.model_validate_json((folder / _INDEX).read_bytes())
            if stored.network == network and all(map(self._is_whole, stored.shards)):
                self._total = self._load(stored.total) if stored.total else None
                self._index, self._is_stored = stored, True

    def holds(self, samples: Sequence[Sample]) -> bool:
        """Return whether the folder has the rows of `samples`, and nothing else."""
        held = {sample for shard in self._index.shards.values() for sample in shard}
        return self._is_stored and held == set(samples) and not self._strays()

    def follow(
        self, samples: Sequence[Sample], encode: Callable[[list[int]], Tensor], with_total: bool
    ) -> None:
        """Drop the rows that `samples` lack, and add those that are new.

        Args:
            samples: What the split holds now.
            encode: Returns the rounded features of the samples at some positions.
            with_total: Whether the rows' sums will be asked for. They are kept too if the rows are
                so many that this is quicker than summing them again.
        """
        wanted, index = set(samples), self._index
        names = list(dict.fromkeys([*self._classes, *index.classes]))
        keeps_total = with_total and len(samples) >= self._width // 4
        is_summed = keeps_total and self._total is not None
        sums = FeatureSums(self._total_under(names), self._device) if keeps_total else None
        shards: dict[str, list[tuple[str, str]]] = {}
        for name, held in index.shards.items():
            stays = torch.tensor([sample in wanted for sample in held])
            if stays.all() and (is_summed or not sums):
                shards[name] = held
                continue
            rows, moved = self._load(name)["rows"], ~stays if is_summed else stays
            if sums:
                changed = [s for s, is_moved in zip(held, moved.tolist(), strict=True) if is_moved]
                sums.add(rows[moved], _codes(changed, names), -1 if is_summed else 1)
            shards |= self._write_shard([s for s in held if s in wanted], rows[stays])
        known = {sample for held in shards.values() for sample in held}
        new = [position for position, sample in enumerate(samples) if sample not in known]
        for positions in (new[first : first + _SHARD] for first in range(0, len(new), _SHARD)):
            rows, added = encode(positions), [samples[position] for position in positions]
            if sums:
                sums.add(rows, _codes(added, names))
            shards |= self._write_shard(added, rows)
        self._commit(shards, sums.total() if sums else None)

    def rows(self) -> Iterator[tuple[list[tuple[str, str]], Tensor, Tensor]]:
        """Yield some samples at a time, with their rows and the numbers of their classes."""
        for name, held in self._index.shards.items():
            yield held, self._load(name)["rows"], _codes(held, self._classes)

    def add_to(self, sums: FeatureSums) -> None:
        """Add all the rows to `sums`."""
        if self._total is not None:
            return sums.add_sums(self._total_under(self._classes))
        for _, rows, labels in self.rows():
            sums.add(rows, labels)

    def _total_under(self, names: list[str]) -> Weights:
        """Return the kept sums, or else zeros, with a column of `labels` for each of `names`."""
        if self._total is None:
            return zeros(self._width, len(names))
        columns = dict(zip(self._index.classes, self._total["labels"].T, strict=True))
        none = torch.zeros(self._width, dtype=torch.int64)
        return self._total | {"labels": torch.stack([columns.get(n, none) for n in names], dim=1)}

    def _commit(self, shards: dict[str, list[tuple[str, str]]], total: Weights | None) -> None:
        """Store the sums and the index, and then delete every file that this does not name."""
        index = _Index(network=self._index.network, shards=shards)
        if total is not None:
            present = {label for held in shards.values() for _, label in held}
            columns = [n for n, name in enumerate(self._classes) if name in present]
            total = total | {"labels": total["labels"][:, columns].contiguous()}
            index.classes = [self._classes[column] for column in columns]
            index.total = fingerprint(index.network, sorted(shards), index.classes)
            write_bytes(self._path(index.total), save(total))
        write_bytes(self._folder / _INDEX, index.model_dump_json().encode())
        self._index, self._total = index, total
        for path in self._strays():
            remove(path)

    def _strays(self) -> set[Path]:
        named = {self._path(name) for name in (*self._index.shards, self._index.total or "")}
        return {*self._folder.glob(f"*{_SUFFIX}"), *self._folder.glob(".*.partial")} - named

    def _write_shard(
        self, held: Sequence[tuple[str, str]], rows: Tensor
    ) -> dict[str, list[tuple[str, str]]]:
        if not held:
            return {}
        name = fingerprint(self._index.network, held)
        write_bytes(self._path(name), save({"rows": rows}))
        return {name: list(held)}

    def _is_whole(self, name: str) -> bool:
        return self._load(name)["rows"].shape[1] == self._width

    def _load(self, name: str) -> Weights:
        return load_file(self._path(name))

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}{_SUFFIX}"


def _codes(samples: Sequence[tuple[str, str]], classes: Sequence[str]) -> Tensor:
    numbers = {name: number for number, name in enumerate(classes)}
    return torch.tensor([numbers[label] for _, label in samples], dtype=torch.int64)
