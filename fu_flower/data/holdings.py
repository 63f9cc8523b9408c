"""What each client holds now, once the run's requests have taken their parts."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.client_dataset import Backdoor, ClientDataset
from fu_flower.data.ledger import ERASED, Entry, Ledger, is_excluded
from fu_flower.data.source import Dataset, Index
from fu_flower.data.splits import PARTS
from fu_flower.requests.request import Exclusions
from fu_flower.requests.versions import DataVersion
from fu_flower.store.keys import IdKey
from fu_flower.utils.errors import BadInput


@dataclass(frozen=True)
class Holdings:
    """The samples that are there, with their entries in the ledger.

    Attributes:
        positions: Each sample's position in the ledger, or -1 if it has none.
        is_recorded: Whether the ledger came from its file, and was not drawn just now.
    """

    dataset: Dataset
    ledger: Ledger
    positions: Index
    exclusions: Exclusions
    is_recorded: bool = True

    @cached_property
    def clients(self) -> dict[str, ClientDataset]:
        """Each client's data, without all that is excluded."""
        kept = self._rows_of(self._request_of == len(self.exclusions.requests))
        return {client: data.only(kept) for client, data in self._whole.items()}

    def part(self, version: DataVersion) -> ClientDataset | None:
        """Return what a request takes from a client, or None if `version` is no part."""
        client, number = version.client, self._number(version)
        if client not in self._whole or number == len(self.exclusions.requests):
            return None
        whole = self._whole[client].only(self._rows_of(self._request_of >= number))
        part = replace(whole.only(self._rows_of(self._request_of == number)), whole=whole)
        if all(target.scope == "class" for target in self.exclusions.requests[number].targets):
            return part
        rest, none = self.clients[client].rows, np.empty(0, dtype=np.int64)
        rows = {"train": part.rows["train"], "validation": none, "test": none}
        return replace(part, rows=rows | {"unseen": np.union1d(rest["validation"], rest["test"])})

    def listed(self, version: DataVersion) -> list[tuple[Entry, bool]]:
        """Return the entries of a client or a part, each with whether its sample is there."""
        number, entries = self._number(version), self.ledger.entries
        places = (n for n in self._by_client[version.client] if self._request_of[n] == number)
        return [(entries[n], bool(self._is_there[n])) for n in places]

    def samples_named(self, client: str, hashes: Collection[str]) -> dict[str, str]:
        """Return the ledger's id of each of a client's samples that has one of these hashed ids.

        An id is a sample's present one or, if it was deleted or renamed, its first.

        Raises:
            BadInput: An id has passed from one sample to another.
        """
        key, entries = IdKey(self.exclusions.key), self.ledger.entries
        by_hash = {entry.id: entry.id for entry in entries if entry.id in hashes}
        splits = self._whole[client].rows if hashes else {}
        for row in (row for rows in splits.values() for row in rows.tolist()):
            if (name := key.hashed("sample", self.dataset.ids[row])) in hashes:
                first_id = entries[self.positions[row]].id
                if by_hash.setdefault(name, first_id) != first_id:
                    raise BadInput(
                        f"the id {name} meant one sample in training and means another now, as "
                        "rows or files have moved. Delete the sample, and use --missing"
                    )
        kept = {entry.id for entry, _ in self.listed(DataVersion(client))}
        return {name: first_id for name, first_id in by_hash.items() if first_id in kept}

    def in_split(self, split: str) -> Dataset:
        """Return the samples of one split, whoever holds them, without all that is excluded."""
        is_in = np.array([entry.split == split for entry in self.ledger.entries], dtype=bool)
        kept = self._rows_of(is_in & (self._request_of == len(self.exclusions.requests)))
        return self.dataset.take(np.flatnonzero(kept))

    def _number(self, version: DataVersion) -> int:
        """Return the position of the request that a part is of, or else the count of requests."""
        tags = [request.tag for request in self.exclusions.requests]
        return tags.index(version.tag) if version.is_part else len(tags)

    def _rows_of(self, entries: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Turn a mask of the ledger's entries into one of the data set's rows."""
        return entries[self.positions] & (self.positions >= 0)

    @cached_property
    def _request_of(self) -> Index:
        """For each entry, the number of the first request to exclude it, or else their count."""
        entries, requests = self.ledger.entries, self.exclusions.requests
        numbers = np.full(len(entries), len(requests))
        for number, exclusion in reversed(list(enumerate(requests))):
            numbers[is_excluded(entries, exclusion)] = number
        return np.where([entry.split == ERASED for entry in entries], -1, numbers)

    @cached_property
    def _is_there(self) -> NDArray[np.bool_]:
        return np.isin(np.arange(len(self.ledger.entries)), self.positions)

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
        for row, position in enumerate(self.positions.tolist()):
            if position >= 0:
                entry = self.ledger.entries[position]
                rows[entry.client, entry.split].append(row)
                rows[entry.client, "poisoned"] += [row] * entry.is_poisoned
        whole = {}
        for client in self.ledger.clients:
            splits = {part: np.array(rows[client, part], dtype=np.int64) for part in PARTS}
            whole[client] = ClientDataset(self.dataset, splits)
            if (target := self.ledger.backdoors.get(client)) is not None:
                poisoned = np.array(rows[client, "poisoned"], dtype=np.int64)
                whole[client] = whole[client].with_planted(Backdoor(target, poisoned))
        return whole
