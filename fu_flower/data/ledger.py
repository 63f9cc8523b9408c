"""The ledger of a run's samples, by which each keeps its client, its split and its erasure.

It lists every sample that the run has met, with all that the sample has ever been called or held.
A real site keeps its own in its state folder, and a simulation one in the run folder.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import PrivateAttr

from fu_flower.data.source import Column, Dataset, Index, Source, is_positional
from fu_flower.requests.request import ALIKE
from fu_flower.settings import Settings
from fu_flower.store.keys import IdKey
from fu_flower.store.records import JsonFile
from fu_flower.tasks import InputShape
from fu_flower.utils.files import write_bytes
from fu_flower.utils.machine import without_collection

PUBLIC, SPARE, ERASED = "public", "spare", "erased"
"""Beside the three splits: the server's samples, those beyond `data.limit`, and purged ones."""
FIRST = 1
"""The ledger tells time by the number that the run's next request will have."""

Since = dict[str, int]
"""Holds names, each with the time at which a sample first had it."""


class Sample(NamedTuple):
    """A row of a source as it is now. All but its `label` and `client` are keyed hashes.

    A hash whose name begins with `like` is shared by what only looks the same: another spelling of
    an id, or other bytes with the same pixels. A sample whose id is its row's number has no
    `like_id`, and `client` is empty if the samples are dealt out at random. `aliases` are the
    hashes of an id that the data gives to other samples too.
    """

    row: int
    id: str
    like_id: str
    group: str
    like_group: str
    content: str
    label: str
    client: str
    like_content: str = ""
    aliases: tuple[str, str] = ("", "")


class Entry(NamedTuple):
    """What the ledger knows of one sample.

    Attributes:
        id: The name by which a request takes it. That is the hash of its first id, if it was free.
        split: As it was first drawn. `Standing.places` says where the sample lies now.
        ids, groups, contents: Every hash of that kind which it has had, the `like` ones too.
        labels: Every class that it has had, the present one last.
        born: When it was first met.
        row: Its row in the source, or -1 if it is not there.
        request: The number of the request whose purge has erased it, if that took a part.
        given, lot: What `split_lots` gives it, if the data supplies some splits.
        unit, turn: Its group's place and its own in the order of `turns`, under `data.limit` or
            `data.public`. A later sample has no turn.
    """

    id: str
    client: str
    split: str
    ids: Since
    groups: Since
    contents: Since
    labels: Since
    born: int = FIRST
    row: int = -1
    request: int = 0
    is_poisoned: bool = False
    given: str = ""
    lot: float = 1.0
    unit: int = -1
    turn: int = -1

    @classmethod
    def of(cls, sample: Sample, client: str, split: str, now: int = FIRST) -> "Entry":
        """Return the entry of a sample that is met for the first time."""
        return cls(sample.id, client, split, {}, {}, {}, {}, now).seen_as(sample, now)

    @property
    def label(self) -> str:
        """Its present class, or "" once it is purged."""
        return next(reversed(self.labels), "")

    @property
    def files(self) -> list[str]:
        """The hashes of the bytes that it has had. Only a file's may leave its site."""
        return [content for content in self.contents if not content.startswith(ALIKE)]

    def seen_as(self, sample: Sample, now: int) -> "Entry":
        """Return the entry with all that `sample` is now added to what it has been."""

        def added(known: Since, name: str, like: str, since: int = now) -> Since:
            since = known.get(name, since)
            return {hashed: since for hashed in (name, like) if hashed} | known

        labels = {name: since for name, since in self.labels.items() if name != sample.label}
        labels[sample.label] = self.labels.get(sample.label, now)
        looked_so = self.contents.get(sample.like_content, now)
        ids = added(self.ids, sample.id, sample.like_id) if sample.like_id else self.ids
        return self._replace(
            ids=added(ids, *sample.aliases),
            groups=added(self.groups, sample.group, sample.like_group),
            contents=added(self.contents, sample.content, sample.like_content, looked_so),
            labels={} if self.split == ERASED else labels,
            row=sample.row,
        )


class Ledger(JsonFile):
    """The content of a ledger's file.

    Attributes:
        key_id: The name of the key of its hashes.
        shape: The form in which samples are decoded for their `like_content`.
        listing: A hash of the files in which the entries' rows were found.
        is_as_drawn: Whether those files are the first ones, and nothing has been purged.
        are_unique: Whether samples with the same content are the same sample, as files are.
        are_independent: Whether no sample has a part in how another is decoded.
        clients: The clients, in order.
        backdoors: The target class of each client with a backdoor.
        limit, public, shares: The settings from which `places_of` places samples by name.
        supplied: Those of validation and test that the data gave at first, if it goes by name.
    """

    key_id: str
    shape: InputShape
    listing: str
    is_as_drawn: bool
    are_unique: bool
    are_independent: bool = False
    clients: list[str]
    backdoors: dict[str, int]
    entries: list[Entry]
    limit: int | None = None
    public: int = 0
    shares: tuple[float, float] = (0, 0)
    supplied: list[str] = []

    REMEDY: ClassVar[str] = "Restore it, or if the data is unchanged delete it"

    _columns: "Columns | None" = PrivateAttr(default=None)

    @property
    def columns(self) -> "Columns":
        """Some fields of the entries, as arrays. A copy with other entries has its own."""
        if self._columns is None or self._columns.entries is not self.entries:
            self._columns = Columns(self.entries)
        return self._columns

    def write(self, path: Path) -> None:
        """Replace the file at `path` atomically. It is large, so it has no indentation."""
        write_bytes(path, self.model_dump_json().encode())


class Columns:
    """Fields of a ledger's `entries` as arrays, so that no step need visit each entry."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self.rows = np.array([entry.row for entry in entries], dtype=np.int64)
        self.clients = _column([entry.client for entry in entries])
        self.splits = _column([entry.split for entry in entries])
        self.labels = _column([entry.label for entry in entries])
        self.has_turn = np.array([entry.turn >= 0 for entry in entries], dtype=bool)
        self.is_poisoned = np.array([entry.is_poisoned for entry in entries], dtype=bool)
        self.has_groups = any(entry.groups for entry in entries)


def _column(values: list[str]) -> Column:
    codes = {name: code for code, name in enumerate(dict.fromkeys(values))}
    return Column.of([codes[name] for name in values], list(codes))


_parsed: dict[tuple[object, ...], Ledger] = {}


def read_ledger(path: Path) -> Ledger:
    """Return the ledger at `path`. A command opens it often, so the last one is kept in memory."""
    stat = path.stat()
    if (key := (path, stat.st_ino, stat.st_size, stat.st_ctime_ns)) not in _parsed:
        release_ledger()
        with without_collection():  # It would walk the growing list of entries again and again.
            _parsed[key] = Ledger.read(path)
    return _parsed[key]


def release_ledger() -> None:
    """Free the ledger that is kept in memory."""
    _parsed.clear()


def owners_of(data: Source | Dataset, settings: Settings, site: str | None) -> list[str] | None:
    """Return each sample's client, if that is not drawn at random."""
    if site:
        return [site] * len(data.ids)
    natural = data.metadata.get("client") or data.domains
    owners = {"natural": natural, "domain": data.domains}.get(settings.data.partition)
    return owners.values() if owners else None


def samples_of(
    data: Source | Dataset,
    rows: Index,
    contents: Sequence[bytes],
    key: IdKey,
    owners: Sequence[str] | None,
) -> list[Sample]:
    """Return the samples at `rows`, given their `contents`. `owners` has each row's client."""
    groups, labels = data.metadata.get("group"), data.labels.take(rows).values()
    names = groups.take(rows).values() if groups else [""] * len(rows)
    hashed = {name: key.spellings("group", name) if name else ("", "") for name in set(names)}
    origins = data.origins[rows] if isinstance(data, Dataset) else rows
    given = data.given_ids[rows] if isinstance(data, Dataset) else data.ids_as_given(rows)

    def ids(name: str) -> tuple[str, str]:
        return (
            (key.hashed("sample", name), "")
            if is_positional(name)
            else key.spellings("sample", name)
        )

    return [
        Sample(
            origin,
            *ids(data.ids[row]),
            *hashed[group],
            key.digest(content) if content else "",
            label,
            owners[row] if owners else "",
            aliases=ids(alias) if alias and alias != data.ids[row] else ("", ""),
        )
        for row, origin, group, content, label, alias in zip(
            rows.tolist(), origins.tolist(), names, contents, labels, given, strict=True
        )
    ]


def like_contents(dataset: Dataset, key: IdKey) -> dict[int, str]:
    """Return the hash of each decoded sample, by its row in the source."""
    return {
        row: ALIKE + key.digest(dataset.task.content(dataset.inputs[n : n + 1]).tobytes())
        for n, row in enumerate(dataset.origins.tolist())
    }
