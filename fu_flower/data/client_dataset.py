"""One client's data in its splits, with any backdoor, and how a real site comes by its data."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.load import conform, locate
from fu_flower.data.selection import Selection
from fu_flower.data.source import Column, Dataset, Index
from fu_flower.data.splits import check_groups, splits_of
from fu_flower.models.architecture import InputSpec
from fu_flower.settings import Settings
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import replacing

if TYPE_CHECKING:
    from torch import Tensor

_CHUNK = 1024


@dataclass(frozen=True)
class Backdoor:
    """The training `rows` that carry a trigger and the label `target`, for an audit to look for."""

    target: int
    rows: Index

    def poisons(self, rows: Index, part: str) -> NDArray[np.bool_]:
        """Return which `rows` of a split carry the trigger."""
        return np.isin(rows, self.rows) | (part == "triggered")


@dataclass(frozen=True)
class ClientDataset:
    """Holds the rows of `dataset` that belong to one client, by split: train, validation and test.

    With a backdoor there is also `triggered`: the test samples of other classes, triggered.

    The part that a request takes from a client is a `ClientDataset` too. Its `whole` is the
    client's data before the request, whose label distribution it keeps. Unless it is made of
    classes, it has only training samples, and `unseen`: the samples that the client holds out.
    """

    dataset: Dataset
    rows: dict[str, Index]
    backdoor: Backdoor | None = None
    whole: "ClientDataset | None" = None

    def only(self, chosen: NDArray[np.bool_]) -> "ClientDataset":
        """Return this data with those rows of `dataset` alone that are `chosen`."""
        return replace(self, rows={part: rows[chosen[rows]] for part, rows in self.rows.items()})

    def with_backdoor(self, fraction: float, seed: int) -> "ClientDataset":
        """Return this data with a backdoor in `fraction` of the other classes' training samples.

        The target is the client's rarest class, which a clean model is least likely to predict.
        """
        labels, train = self.dataset.labels, self.rows["train"]
        target = int(np.bincount(labels.codes[train], minlength=len(labels.names)).argmin())
        others = np.random.default_rng(seed).permutation(train[labels.codes[train] != target])
        return self.with_planted(Backdoor(target, others[: round(fraction * len(others))]))

    def with_planted(self, backdoor: Backdoor) -> "ClientDataset":
        """Return this data with `backdoor`."""
        test = self.rows["test"]
        triggered = test[self.dataset.labels.codes[test] != backdoor.target]
        return ClientDataset(self.dataset, self.rows | {"triggered": triggered}, backdoor)

    def read(self, part: str) -> Dataset:
        """Return one split, copied into memory."""
        return self._apply_backdoor(self.dataset.take(self.rows[part]), self.rows[part], part)

    def chunks(self, part: str) -> Iterator[Dataset]:
        """Yield one split in chunks that fit into memory."""
        for rows in self._chunk_rows(part):
            yield self._apply_backdoor(self.dataset.take(rows), rows, part)

    def labels(self, part: str) -> Index:
        """Return the classes of one split, without reading its samples."""
        rows = self.rows[part]
        codes = self.dataset.labels.codes[rows]
        if self.backdoor is None:
            return codes
        return np.where(self.backdoor.poisons(rows, part), self.backdoor.target, codes)

    def ids(self, part: str) -> list[str]:
        """Return the stable id of each sample in one split, in the order of `read` and `labels`."""
        ids: list[str] = self.dataset.ids[self.rows[part]].tolist()
        return ids

    def read_at(self, part: str, size: int) -> Iterator[NDArray[Any]]:
        """Yield the samples of one split, a chunk at a time, decoded again at an image size.

        Raises:
            BadInput: If a file of the split cannot be read any more.
        """
        dataset, shape = self.dataset, self.dataset.task.shape
        if size == shape.image_size:
            yield from (chunk.inputs for chunk in self.chunks(part))
            return
        samples = locate(dataset.location, dataset.choices).read().samples
        for rows in self._chunk_rows(part):
            decoded = samples.decode_under(
                dataset.deciding, dataset.origins[rows], size, shape.frames or 1
            )
            if decoded.skipped:
                raise BadInput(f"{decoded.skipped[0]} can no longer be read. Repeat the command.")
            inputs, task = dataset.task.conform(decoded.inputs, decoded.task, dataset.location)
            chunk = replace(dataset.take(rows), task=task, inputs=inputs)
            yield self._apply_backdoor(chunk, rows, part).inputs

    def digest(self, part: str = "train") -> str:
        """Return a hash of a split, by which results that derive from it are cached."""
        content = hashlib.sha256()
        for chunk in self.chunks(part):
            content.update(chunk.task.content(chunk.inputs).tobytes())
        content.update(self.labels(part).tobytes())
        return content.hexdigest()[:16]

    def _chunk_rows(self, part: str) -> list[Index]:
        rows, step = self.rows[part], _CHUNK // self.dataset.task.sample_cost
        return [rows[first : first + step] for first in range(0, len(rows), step)]

    def _apply_backdoor(self, data: Dataset, rows: Index, part: str) -> Dataset:
        """Return the samples at `rows` with the trigger and the target on the poisoned ones."""
        if self.backdoor is None:
            return data
        inputs, poisoned = np.array(data.inputs), self.backdoor.poisons(rows, part)
        inputs[poisoned] = data.task.with_trigger(inputs[poisoned])
        codes = np.where(poisoned, self.backdoor.target, data.labels.codes)
        return replace(data, inputs=inputs, labels=Column(codes, data.labels.names))


def mapped_inputs(client_data: ClientDataset, part: str, folder: Path) -> "Tensor":
    """Return one split's samples from a file in `folder`, which all processes share.

    The system pages the file in and out, so the split may be larger than memory.
    """
    import torch

    path, stored = folder / f"{client_data.digest(part)}.pixels", client_data.dataset.inputs
    shape = (len(client_data.rows[part]), *stored.shape[1:])
    if not path.exists() or path.stat().st_size != math.prod(shape) * stored.itemsize:
        with replacing(path) as scratch, scratch.open("wb") as file:
            file.writelines(chunk.inputs.tobytes() for chunk in client_data.chunks(part))
    dtype = torch.from_numpy(np.empty(0, stored.dtype)).dtype
    return torch.from_file(str(path), True, math.prod(shape), dtype=dtype).view(shape)


def site_selection(source: str, settings: Settings, input_spec: InputSpec | None) -> Selection:
    """Return what is wanted of a site's `source`.

    The source comes from the site's node config. No path in the server's settings is opened.
    """
    size = input_spec.image_size if input_spec else settings.data.image_size
    return replace(Selection.of(settings), source=source, size=size, classes=None, public=0)


def as_site_data(client: str, dataset: Dataset, input_spec: InputSpec | None) -> Dataset:
    """Return a site's samples in the federation's form. Without domains, the site is one."""
    fitted = conform(dataset, input_spec) if input_spec else dataset
    if not len(fitted):
        raise BadInput(f"{dataset.location} holds no sample of the federation's classes.")
    return replace(fitted, domains=fitted.domains or Column.of(np.zeros(len(fitted)), [client]))


def divide_site(client: str, dataset: Dataset, settings: Settings) -> ClientDataset:
    """Draw the splits of a site's samples.

    Raises:
        BadInput: None of them is left to train on.
    """
    check_groups(dataset, settings)
    rows = splits_of(client, dataset, np.arange(len(dataset)), settings)
    if not len(rows["train"]):
        raise BadInput(
            f"Client {client} drew no training sample, as it has too few groups or samples. Give "
            "it more data or a column `split`, lower data.test, or change data.seed."
        )
    return ClientDataset(dataset, rows)
