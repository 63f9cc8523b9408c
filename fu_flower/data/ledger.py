"""The ledger of a run's samples, by which each keeps its client and its split.

It lists every sample that the run has met, also after its file is deleted. It holds keyed hashes,
and no id. A real site keeps its own in its state folder, and a simulation one in the run folder.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.source import Dataset, is_positional
from fu_flower.models.architecture import InputSpec
from fu_flower.requests.request import ANY_CLIENT, Exclusion, Exclusions
from fu_flower.store.keys import IdKey
from fu_flower.store.records import JsonFile

PUBLIC, ERASED = "public", "erased"
"""Beside the three splits: the server's own samples, and what a purge leaves of an entry."""


class Entry(NamedTuple):
    """One sample. `id`, `content` and `group` are keyed hashes, and `id` never changes."""

    id: str
    content: str
    group: str = ""
    label: str = ""
    client: str = ""
    split: str = ""
    is_poisoned: bool = False


class Ledger(JsonFile):
    """The content of a ledger's file.

    Attributes:
        key_id: The name of the key of its hashes.
        input_spec: The form in which the samples were hashed.
        listing: A hash of the files and ids from which it was drawn. While those stay, its entries
            are the selection's rows in order.
        clients: The clients, in order.
        backdoors: The target class of each client with a backdoor.
    """

    key_id: str
    input_spec: InputSpec
    listing: tuple[str, str] | None
    clients: list[str]
    backdoors: dict[str, int]
    entries: list[Entry]

    REMEDY: ClassVar[str] = "Restore it, or if the data is unchanged delete it"

    def purged(self, exclusions: Exclusions) -> "Ledger":
        """Return the ledger with nothing but hashes of the id and content of what was purged."""
        gone = is_purged(self.entries, exclusions)
        entries = [
            Entry(entry.id, entry.content, client=entry.client, split=ERASED) if erased else entry
            for entry, erased in zip(self.entries, gone.tolist(), strict=True)
        ]
        return self.model_copy(update={"entries": entries, "listing": None}) if gone.any() else self

    def match(self, dataset: Dataset, present: Sequence[Entry]) -> list[int | None]:
        """Return the position in the ledger of each `present` sample, or None for a new one.

        A sample is known by its id and content. If it was renamed, or its row's number has shifted,
        it is known by its content. If it was edited, it is known by its id.
        """
        positions: list[int | None] = [None] * len(present)
        everything = range(len(present))
        named = [row for row in everything if not is_positional(dataset.ids[row])]
        passes: list[tuple[Sequence[int], Callable[[Entry], Hashable]]] = [
            # Rows of a table are often equal but for their group or their label.
            (everything, lambda entry: (entry.id, entry.content, entry.group, entry.label)),
            (named, lambda entry: (entry.id, entry.content)),
            (everything, lambda entry: (entry.content, entry.group, entry.label)),
            (everything, lambda entry: (entry.id, entry.content)),
            (everything, lambda entry: entry.content),
            (named, lambda entry: entry.id),
        ]
        for rows, key in passes:
            free: dict[Hashable, deque[int]] = defaultdict(deque)
            for position in sorted(set(range(len(self.entries))).difference(positions)):
                free[key(self.entries[position])].append(position)
            for row in (row for row in rows if positions[row] is None):
                owner, candidates = present[row].client, free[key(present[row])]
                fitting = (
                    n for n in candidates if not owner or self.entries[n].client in (owner, "")
                )
                if (chosen := next(fitting, None)) is not None:
                    candidates.remove(chosen)
                    positions[row] = chosen
        return positions


def entries_of(dataset: Dataset, key: IdKey, owners: Sequence[str] | None = None) -> list[Entry]:
    """Return an entry without a split for each sample. `owners` are their clients, if known."""
    groups, blank = dataset.metadata.get("group"), [""] * len(dataset)
    hashed = {name: key.hashed("group", name) for name in (groups.present() if groups else ())}
    columns = (
        [key.hashed("sample", name) for name in dataset.ids.tolist()],
        [
            key.digest(sample.tobytes())
            for sample in dataset.task.content(np.asarray(dataset.inputs))
        ],
        [hashed[name] for name in groups.values()] if groups else blank,
        dataset.labels.values(),
        owners or blank,
    )
    return [Entry(*values) for values in zip(*columns, strict=True)]


def is_excluded(entries: Sequence[Entry], exclusion: Exclusion) -> NDArray[np.bool_]:
    """Return whether each entry is in one of a request's targets."""
    named = {(t.client, t.scope, name) for t in exclusion.targets for name in t.ids}

    def is_named(entry: Entry) -> bool:
        names = ("group", entry.group), ("sample", entry.id), ("class", entry.label)
        return any(
            (client, *pair) in named for client in (entry.client, ANY_CLIENT) for pair in names
        )

    return np.array([is_named(entry) for entry in entries], dtype=bool)


def is_purged(entries: Sequence[Entry], exclusions: Exclusions) -> NDArray[np.bool_]:
    """Return whether each entry is of a sample that may not be kept any more."""
    gone = np.array([e.split == ERASED or e.client in exclusions.purged for e in entries], bool)
    for exclusion in (request for request in exclusions.requests if request.is_purged):
        gone |= is_excluded(entries, exclusion)
    return gone
