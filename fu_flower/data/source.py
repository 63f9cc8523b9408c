"""What every reader returns, and the decoded form that clients train on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from fu_flower.tasks import InputShape, Task, task_of
from fu_flower.tasks.pixels import Pixels
from fu_flower.utils.names import sort_names

Index = NDArray[np.int64]
FOLDER_SPLIT = "folder-split"


@dataclass(frozen=True)
class Column:
    """A name for each sample, such as its class, held as positions in one list of names."""

    codes: Index
    names: list[str]

    @classmethod
    def of(cls, values: ArrayLike, names: Sequence[str] | None = None) -> "Column":
        """Number `values`, unless they are positions in `names` already."""
        if names is not None:
            return cls(np.asarray(values, dtype=np.int64), list(names))
        distinct, codes = np.unique(values, return_inverse=True)
        texts = [str(value) for value in distinct]
        ordered = sort_names(texts)
        positions = {name: position for position, name in enumerate(ordered)}
        return cls(np.array([positions[text] for text in texts], dtype=np.int64)[codes], ordered)

    def take(self, rows: Index) -> "Column":
        """Keep some samples. The list of names stays whole, so every part shares one numbering."""
        return Column(self.codes[rows], self.names)

    def renamed(self, names: Sequence[str]) -> "Column":
        """Number the samples by another list of names. One whose name is not in it gets -1."""
        positions = {name: position for position, name in enumerate(names)}
        codes = np.array([positions.get(name, -1) for name in self.names], dtype=np.int64)
        return Column(codes[self.codes], list(names))

    def present(self) -> list[str]:
        """Return the names that some sample has."""
        return [self.names[code] for code in np.unique(self.codes)]


@dataclass(frozen=True)
class Videos:
    """Samples that are video files. `read` returns the content of one."""

    read: Callable[[int], bytes]


Samples = Pixels | Callable[[int], Image.Image] | Videos


@dataclass(frozen=True)
class Source:
    """Labelled images that are not decoded yet: an array (N, H, W, C), or a way to open each.

    `marks` are what else is known of the samples: their client, group or split.
    """

    labels: Column
    images: Samples
    domains: Column | None = None
    name_of: Callable[[int], str] = "image {}".format
    marks: dict[str, Column] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        columns: dict[str, Column],
        images: Samples,
        name_of: Callable[[int], str] = "image {}".format,
    ) -> "Source":
        """Return the source with a column for each role."""
        marks = {role: own for role, own in columns.items() if role not in ("label", "domain")}
        return cls(columns["label"], images, columns.get("domain"), name_of, marks)


@dataclass(frozen=True)
class Dataset:
    """Square uint8 images (N, H, W, C) with their classes and, where known, their domains.

    Clips are (N, T, H, W, C). `origins` are their rows in the source at `location`, as read with
    `columns`.
    """

    pixels: Pixels
    labels: Column
    domains: Column | None
    location: str
    origins: Index
    skipped: list[str] = field(default_factory=list)
    marks: dict[str, Column] = field(default_factory=dict)
    columns: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def frames(self) -> int | None:
        """The length of each clip, or nothing for images."""
        return self.pixels.shape[1] if self.pixels.ndim == 5 else None

    @property
    def task(self) -> Task:
        """The task in whose form the samples are stored."""
        size, channels = self.pixels.shape[-2:]
        return task_of(InputShape(channels=channels, image_size=size, frames=self.frames))

    def take(self, rows: Index) -> "Dataset":
        """Copy some samples into memory."""
        pixels, domains = np.asarray(self.pixels[rows]), self.domains and self.domains.take(rows)
        labels, marks = self.labels.take(rows), {k: v.take(rows) for k, v in self.marks.items()}
        origins = self.origins[rows]
        return Dataset(pixels, labels, domains, self.location, origins, [], marks, self.columns)
