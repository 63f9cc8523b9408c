"""What each client holds now, once the run's requests have taken their parts."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.client_dataset import Backdoor, ClientDataset
from fu_flower.data.ledger import PUBLIC, SPARE, Entry, Ledger
from fu_flower.data.source import Dataset, Index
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
        """Each client's data, without all that is excluded."""
        kept = self._rows_of(self.standing.is_used)
        return {client: data.only(kept) for client, data in self._whole.items()}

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

    def listed(self, version: DataVersion) -> list[tuple[Entry, bool]]:
        """Return the entries that a client or a part uses, each with whether its sample is there.

        Their `split` is their present place.
        """
        places = self.standing.places
        return [
            (self.ledger.entries[n]._replace(split=places[n]), bool(self._is_there[n]))
            for n in self._of(version)
            if places[n] != SPARE and not self._is_unreadable(n)
        ]

    def known(self, version: DataVersion) -> list[Entry]:
        """Return the entries of a client or a part, whether they are used or spare."""
        return [self.ledger.entries[n] for n in self._of(version)]

    def _of(self, version: DataVersion) -> list[int]:
        is_its = (self.standing.taken_by == self._number(version)) & ~self.standing.is_held
        return [n for n in self._by_client[version.client] if is_its[n]]

    def _is_unreadable(self, position: int) -> bool:
        """Return whether an entry only holds its turn, as its sample could never be used."""
        entry = self.ledger.entries[position]
        is_as_ever = entry.row >= 0 or not entry.contents
        return entry.turn >= 0 and is_as_ever and not self._is_there[position]

    def held_out(self, client: str) -> list[Entry]:
        """Return the entries of a client that are held out for their likeness to erased data."""
        return [self.ledger.entries[n] for n in self._by_client[client] if self.standing.is_held[n]]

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
        by_row = {entry.row: position for position, entry in enumerate(self.ledger.entries)}
        return np.array([by_row.get(row, -1) for row in self.dataset.origins.tolist()], np.int64)

    @cached_property
    def _is_there(self) -> NDArray[np.bool_]:
        pairs = zip(self.ledger.entries, self.standing.places, strict=True)
        is_public = [place == PUBLIC and entry.row >= 0 for entry, place in pairs]
        return np.isin(np.arange(len(is_public)), self._positions) | np.array(is_public)

    @cached_property
    def _by_client(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, entry in enumerate(self.ledger.entries):
            positions[entry.client].append(position)
        return positions

    @cached_property
    def _whole(self) -> dict[str, ClientDataset]:
        """Each client's samples that are there, whether excluded or not."""
        rows: dict[tuple[str, str], list[int]] = defaultdict(list)
        for row, position in enumerate(self._positions.tolist()):
            if position >= 0:
                entry = self.ledger.entries[position]
                rows[entry.client, self.standing.places[position]].append(row)
                rows[entry.client, "poisoned"] += [row] * entry.is_poisoned
        whole = {}
        for client in self.ledger.clients:
            splits = {part: np.array(rows[client, part], dtype=np.int64) for part in PARTS}
            whole[client] = ClientDataset(self.dataset, splits)
            if (target := self.ledger.backdoors.get(client)) is not None:
                poisoned = np.array(rows[client, "poisoned"], dtype=np.int64)
                whole[client] = whole[client].with_planted(Backdoor(target, poisoned))
        return whole
