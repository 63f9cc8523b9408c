"""What each client holds now, once the run's requests have taken their parts."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.client_dataset import Backdoor, ClientDataset
from fu_flower.data.ledger import PUBLIC, SPARE, Entry, Ledger
from fu_flower.data.source import Column, Dataset, Index
from fu_flower.data.splits import PARTS
from fu_flower.data.standing import Standing
from fu_flower.requests.request import Exclusions
from fu_flower.requests.versions import DataVersion


@dataclass(frozen=True)
class Holdings:
    """The clients' samples that are there, with their entries in the ledger.

    Attributes:
        is_recorded: Whether the ledger came from its file, and was not drawn just now.
    """

    dataset: Dataset
    ledger: Ledger
    standing: Standing
    exclusions: Exclusions
    is_recorded: bool

    @cached_property
    def clients(self) -> dict[str, ClientDataset]:
        """Each client's data, without all that is excluded or paused."""
        kept = self._rows_of(self.standing.is_used & ~self.standing.is_paused)
        return {client: data.only(kept) for client, data in self._whole.items()}

    def has_digest(self, client: str, digest: str) -> bool:
        """Return whether that is the hash of a client's training split, with any pause or none."""
        if client not in self._whole:
            return False
        unpaused = self._whole[client].only(self._rows_of(self.standing.is_used))
        return self.clients[client].digest() == digest or unpaused.digest() == digest

    def paused(self, client: str) -> int:
        """Return how many of a client's samples open tickets name."""
        return int(self.standing.is_paused[self._by_client[client]].sum())

    def part(self, version: DataVersion) -> ClientDataset | None:
        """Return what a request takes from a client, or None if `version` is no part."""
        client, number, taken_by = version.client, self._number(version), self.standing.taken_by
        if client not in self._whole or number == len(self.exclusions.requests):
            return None
        whole = self._whole[client].only(self._rows_of(taken_by >= number))
        part = replace(whole.only(self._rows_of(taken_by == number)), whole=whole)
        if all(target.scope == "class" for target in self.exclusions.requests[number].targets):
            return part
        rest, none = self.clients[client].rows, np.empty(0, dtype=np.int64)
        rows = {"train": part.rows["train"], "validation": none, "test": none}
        return replace(part, rows=rows | {"unseen": np.union1d(rest["validation"], rest["test"])})

    def listed(self, version: DataVersion) -> Index:
        """Return the positions in the ledger of the entries that a client or a part uses."""
        known, columns = self.known(version), self.ledger.columns
        positions = known[~self.standing.places.take(known).isin([SPARE])]
        # An entry whose sample could never be used only holds its turn.
        waiting = positions[columns.has_turn[positions] & ~self._is_there[positions]].tolist()
        unreadable = [
            n for n in waiting if columns.rows[n] >= 0 or not self.ledger.entries[n].contents
        ]
        return np.setdiff1d(positions, unreadable, assume_unique=True)

    def missing(self, version: DataVersion) -> list[Entry]:
        """Return those of the `listed` entries whose samples are not there."""
        listed = self.listed(version)
        return self.entries(listed[~self._is_there[listed]])

    def known(self, version: DataVersion) -> Index:
        """Return the positions of the entries of a client or a part, whether used or spare."""
        own = self._by_client[version.client]
        is_its = self.standing.taken_by[own] == self._number(version)
        return own[is_its & ~self.standing.is_held[own]]

    def held_out(self, client: str) -> list[Entry]:
        """Return the entries of a client that are held out for their likeness to erased data."""
        own = self._by_client[client]
        return self.entries(own[self.standing.is_held[own]])

    def erased(self, client: str) -> Iterator[tuple[Entry, int]]:
        """Yield each of a client's erased entries, with the number of the request that took it."""
        own, requests = self._by_client[client], self.exclusions.requests
        for position in own[self.standing.taken_by[own] < len(requests)].tolist():
            entry, by = self.ledger.entries[position], self.standing.taken_by[position]
            yield entry, requests[by].number if by >= 0 else entry.request

    def entries(self, positions: Index) -> list[Entry]:
        """Return the entries at `positions`."""
        return list(map(self.ledger.entries.__getitem__, positions.tolist()))

    def _number(self, version: DataVersion) -> int:
        """Return the position of the request that a part is of, or else the count of requests."""
        tags = [request.tag for request in self.exclusions.requests]
        return tags.index(version.tag) if version.is_part else len(tags)

    def _rows_of(self, entries: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Turn a mask of the ledger's entries into one of the data set's rows."""
        return entries[self._positions] & (self._positions >= 0)

    @cached_property
    def _positions(self) -> Index:
        """Each sample's position in the ledger, or -1 if it has none."""
        rows, origins = self.ledger.columns.rows, self.dataset.origins
        by_row = np.full(max(rows.max(initial=0), origins.max(initial=0)) + 2, -1)
        by_row[rows] = np.arange(len(rows))
        return by_row[origins]

    @cached_property
    def _is_there(self) -> NDArray[np.bool_]:
        is_there = self.standing.places.isin([PUBLIC]) & (self.ledger.columns.rows >= 0)
        is_there[self._positions[self._positions >= 0]] = True
        return is_there

    @cached_property
    def _by_client(self) -> dict[str, Index]:
        return _grouped(self.ledger.columns.clients, np.arange(len(self.ledger.entries)))

    @cached_property
    def _whole(self) -> dict[str, ClientDataset]:
        """Each client's samples that are there, whether excluded or not."""
        columns, listed = self.ledger.columns, np.flatnonzero(self._positions >= 0)
        by_client, whole = _grouped(columns.clients.take(self._positions[listed]), listed), {}
        for client in self.ledger.clients:
            positions = self._positions[rows := by_client[client]]
            places = self.standing.places.take(positions)
            whole[client] = ClientDataset(self.dataset, {p: rows[places.isin([p])] for p in PARTS})
            if (target := self.ledger.backdoors.get(client)) is not None:
                poisoned = rows[columns.is_poisoned[positions]]
                whole[client] = whole[client].with_planted(Backdoor(target, poisoned))
        return whole


def _grouped(column: Column, values: Index) -> dict[str, Index]:
    """Return the `values` that have each name in `column`, in order. Any other name has none."""
    ends = np.bincount(column.codes, minlength=len(column.names)).cumsum()
    groups = np.split(values[np.argsort(column.codes, kind="stable")], ends)
    return defaultdict(lambda: values[:0], zip(column.names, groups, strict=False))
