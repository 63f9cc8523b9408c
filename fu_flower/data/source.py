"""The source that every reader returns, and the decoded data set that clients train on.

Each sample has a stable id, by which a request can name it. That is the value in its `id` column,
if it has one. Otherwise it is its path, as the manifest or the folder gives it. A sample without a
file of its own has the name of its array, a colon and its row, such as `train.parquet:17`. Only
that last kind changes when other samples go.
"""

import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fu_flower.data.reading import Account, Choices, Reading
from fu_flower.tasks import Task
from fu_flower.utils.names import sort_names

Index = NDArray[np.int64]
FOLDER_SPLIT, SPELLING = "folder-split", "spelling"


@dataclass(frozen=True)
class Column:
    """Holds a name for each sample, such as its class, as positions in one list of names."""

    codes: Index
    names: list[str]

    @classmethod
    def of(cls, values: ArrayLike, names: Sequence[str] | None = None) -> "Column":
        """Return the column of `values`. With `names`, the values are positions in that list."""
        if names is not None:
            return cls(np.asarray(values, dtype=np.int64), list(names))
        distinct, codes = np.unique(values, return_inverse=True)
        texts = [str(value) for value in distinct]
        ordered = sort_names(texts)
        positions = {name: position for position, name in enumerate(ordered)}
        return cls(np.array([positions[text] for text in texts], dtype=np.int64)[codes], ordered)

    def take(self, rows: Index) -> "Column":
        """Return the column at `rows`. It keeps every name, so all parts share one numbering."""
        return Column(self.codes[rows], self.names)

    def renamed(self, names: Sequence[str]) -> "Column":
        """Number the samples by another list of names. One whose name is not in it gets -1."""
        positions = {name: position for position, name in enumerate(names)}
        codes = np.array([*(positions.get(name, -1) for name in self.names), -1], dtype=np.int64)
        return Column(codes[self.codes], list(names))

    def units(self) -> Index:
        """Return a number for each sample's group. One with the name "" stands alone."""
        blank = self.names.index("") if "" in self.names else -1
        alone = len(self.names) + np.arange(len(self.codes))
        return np.where(self.codes == blank, alone, self.codes)

    def isin(self, names: Collection[str]) -> NDArray[np.bool_]:
        """Return whether each sample has one of `names`."""
        return np.array([*(name in names for name in self.names), False])[self.codes]

    def present(self) -> list[str]:
        """Return the names that some sample has."""
        return [self.names[code] for code in np.unique(self.codes)]

    def values(self) -> list[str]:
        """Return each sample's name."""
        return [self.names[code] for code in self.codes.tolist()]


class Decoded(NamedTuple):
    """Holds decoded samples in the stored form of `task`.

    `rows` are the samples that could be read, and `skipped` says why each other one could not.
    `account` says what was decided from them.
    """

    task: Task
    inputs: NDArray[Any]
    rows: Index
    skipped: list[str]
    account: Account = Account()


class Reusable(NamedTuple):
    """Holds samples that were decoded before, as `inputs`, with the hashes of their `contents`."""

    inputs: NDArray[Any]
    contents: NDArray[np.void]


class Samples(ABC):
    """Decodes the samples of a source. A reader returns the subclass for its kind of input."""

    @property
    def are_unique(self) -> bool:
        """Whether equal contents mean the same sample. Two people can have equal rows or texts."""
        return False

    @property
    def are_independent(self) -> bool:
        """Whether a sample decodes alike among any others, once its size and channels are given."""
        return False

    def task_for(self, rows: Index, size: int | None, frames: int) -> Task:
        """Return the task that `decode` gives for readable `rows`. It may need no decoding."""
        return self.decode(rows, size, frames).task

    @property
    def are_reusable(self) -> bool:
        """Whether decoding is so slow that `reusing` takes earlier results."""
        return False

    def reusing(self, earlier: Reusable) -> "Samples":
        """Return the same samples, which take `earlier` results if they `are_reusable`."""
        return self

    def contents(self, rows: Index) -> list[bytes]:
        """Return the SHA-256 of each sample as the source stores it, or b"" if it is unreadable.

        A hash depends on no other sample, and on no decision of the reading. By default it is that
        of the sample decoded alone.
        """
        alone = (self.decode(row, None, 1) for row in rows[:, None])
        return [hash_array(d.task.content(d.inputs)[0]) if len(d.rows) else b"" for d in alone]

    @abstractmethod
    def decode(self, rows: Index, size: int | None, frames: int) -> Decoded:
        """Decode `rows`, in order, as if the source held no others.

        `size` and `frames` are the wanted image size and clip length, which other inputs ignore.
        """

    def decode_under(self, deciding: Index, rows: Index, size: int | None, frames: int) -> Decoded:
        """Decode `rows` as well as can be, under the decisions that the rows `deciding` give.

        By default there are none but the size, and those that `Task.conform` makes up for.
        """
        return self.decode(rows, size, frames)


@dataclass(frozen=True)
class Source:
    """Holds labelled samples that are not decoded yet. Every reader returns one.

    Attributes:
        ids: A unique name for each sample, as this module's docstring describes.
        metadata: What else is known of the samples, by role: their client, group or split.
        account: What the reader used and left out. A sample with the label -1 is left out.
        given_ids: Each sample's id as the data gives it, even if that is blank or ambiguous.
        spellings: Each sample's label as the data spells it.
        is_read_alike: Says whether some rows alone would get the same labels and kind of sample.
    """

    labels: Column
    samples: Samples
    ids: Sequence[str]
    domains: Column | None = None
    metadata: dict[str, Column] = field(default_factory=dict)
    account: Account = field(default_factory=Account)
    given_ids: Sequence[str] = ()
    spellings: Column | None = None
    is_read_alike: Callable[[Index], bool] = field(default=lambda rows: True)

    @classmethod
    def of(
        cls,
        columns: dict[str, Column],
        samples: Samples,
        ids: Sequence[str],
        reading: Reading,
        given_ids: Sequence[str] = (),
    ) -> "Source":
        """Return the source that has `columns`, by their roles."""
        metadata = dict(columns)
        labels, domains = metadata.pop("label"), metadata.pop("domain", None)
        spellings = metadata.pop(SPELLING, None)
        return cls(labels, samples, ids, domains, metadata, reading.account, given_ids, spellings)

    def ids_as_given(self, rows: Index) -> list[str]:
        """Return the id that each row has whatever the others hold, or "" for a row's number."""
        given = self.given_ids or [""] * len(self.ids)
        pairs = ((given[row], self.ids[row]) for row in rows.tolist())
        return [first or ("" if is_positional(last) else last) for first, last in pairs]


@dataclass(frozen=True)
class Dataset:
    """Holds decoded samples with their classes, their ids and, where known, their domains.

    Attributes:
        inputs: One row for each sample, in the stored form of `task`.
        location: The source that they were read from, under `choices`.
        origins: Each sample's row in that source.
        deciding: The rows of that source from which the reading's decisions come.
        given_ids: Each sample's id from `Source.ids_as_given`.
        contents: Each sample's hash from `Samples.contents`, as 32 bytes.
        are_unique: Whether equal contents mean the same sample.
        are_independent: Whether no sample has a part in how another is decoded.
        are_reusable: Whether a later reading would take these samples, and not decode them.
        skipped: Why each unreadable sample was left out.
        metadata: What else is known of the samples, by role: their client, group or split. The
            group "" is none.
    """

    task: Task
    inputs: NDArray[Any]
    labels: Column
    ids: NDArray[np.object_]
    domains: Column | None
    location: str
    origins: Index
    deciding: Index
    given_ids: NDArray[np.object_]
    contents: NDArray[np.void]
    are_unique: bool
    are_independent: bool = False
    are_reusable: bool = False
    skipped: list[str] = field(default_factory=list)
    metadata: dict[str, Column] = field(default_factory=dict)
    choices: Choices = field(default_factory=Choices)
    account: Account = field(default_factory=Account)

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, rows: Index) -> "Dataset":
        """Return the samples at `rows`, copied into memory."""
        return replace(
            self,
            inputs=np.asarray(self.inputs[rows]),
            labels=self.labels.take(rows),
            ids=self.ids[rows],
            domains=self.domains and self.domains.take(rows),
            origins=self.origins[rows],
            given_ids=self.given_ids[rows],
            contents=self.contents[rows],
            skipped=[],
            metadata={role: column.take(rows) for role, column in self.metadata.items()},
        )


def hash_array(array: NDArray[Any]) -> bytes:
    """Return the SHA-256 of an array's shape and bytes."""
    return hashlib.sha256(b"%a%b" % (array.shape, array.tobytes())).digest()


def path_id(root: Path, file: Path) -> str:
    """Return the path of `file` below `root` with forward slashes, or its name if it is `root`."""
    relative = file.name if file == root else file.relative_to(root).as_posix()
    return os.fsencode(relative).decode(errors="backslashreplace")


def row_ids(name: str, count: int) -> list[str]:
    """Return the ids of the `count` rows of the array or file `name`."""
    return [f"{name}:{row}" for row in range(count)]


def is_positional(sample_id: str) -> bool:
    """Return whether an id ends in a row's number, and so shifts if an earlier row is deleted."""
    return bool(re.search(r":\d+$", sample_id))


def as_id(value: object) -> str:
    """Return a cell of an `id` column as text, or "" if it is no single text or whole number."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str | int):
        return ""
    return str(value).strip().encode(errors="backslashreplace").decode()


def unique_ids(preferred: Sequence[str], fallbacks: Sequence[str]) -> list[str]:
    """Return each sample's preferred id, or its fallback if that id is empty or ambiguous.

    The fallbacks must be unique. A preferred id is ambiguous if it is also another sample's
    preferred id or fallback.
    """
    counts, taken = Counter(preferred), set(fallbacks)
    return [
        given if given and counts[given] == 1 and given not in taken else fallback
        for given, fallback in zip(preferred, fallbacks, strict=True)
    ]
