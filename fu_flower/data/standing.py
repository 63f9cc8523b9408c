"""Which of a ledger's samples the requests have erased, and which only look like erased ones.

A sample is erased if a request names what it was called then, or from its first day. So is a later
copy of an erased file. Any other likeness that turns up after the request is a doubt, and the
sample is held out until the operator says whose it is.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.ledger import ERASED, FIRST, Entry, Ledger
from fu_flower.data.places import places_of
from fu_flower.data.source import Column
from fu_flower.requests.request import ALIKE, ANY_CLIENT, Exclusions

_ALWAYS = 0
"""As the time after which a likeness is a doubt."""


class Standing:
    """The standing of each entry of a ledger under a run's exclusions.

    Attributes:
        taken_by: The position of the first request to take it, or else the count of requests. It
            is -1 once that is purged.
        is_held: Whether it is held out.
        is_withdrawn: Whether its client has left.
        is_used: Whether it is neither taken nor held out.
        is_paused: Whether it is used, but an open ticket names it. It then takes part in nothing.
    """

    def __init__(self, ledger: Ledger, exclusions: Exclusions) -> None:
        self._ledger, self._exclusions, entries = ledger, exclusions, ledger.entries
        self._numbers = [request.number for request in exclusions.requests]
        self._readmitted = {(r.client, r.id): r.after for r in exclusions.readmitted}
        self._named: dict[tuple[str, str, str], list[int]] = defaultdict(list)
        for position, request in enumerate(exclusions.requests):
            for target in request.targets:
                for name in target.spellings:
                    self._named[target.client, target.scope, name].append(position)
        none, withdrawn = len(self._numbers), dict(exclusions.withdrawn)
        self.taken_by = np.full(len(entries), none)
        if none:
            names = {name for _, _, name in self._named}
            for n, e in enumerate(entries):
                if e.id in names or not (names.isdisjoint(e.groups) and names.isdisjoint(e.labels)):
                    self.taken_by[n] = min(self._naming(e), default=none)
            self._take_copies()
        self.taken_by[ledger.columns.splits.isin([ERASED])] = -1
        self.is_withdrawn = ledger.columns.clients.isin(withdrawn)
        self.is_held = np.zeros(len(entries), dtype=bool)
        self.is_held[self._in_doubt()] = True
        self.is_used = (self.taken_by == none) & ~self.is_held
        self.is_paused = self.is_used & self._named_by_tickets()

    @cached_property
    def places(self) -> Column:
        """Each entry's split, or PUBLIC, SPARE or ERASED."""
        numbers, withdrawn = [*self._numbers, np.inf], dict(self._exclusions.withdrawn)
        left = np.full(len(self.taken_by), np.inf)
        for position in self._erased():
            entry, by = self._ledger.entries[position], self.taken_by[position]
            taken = numbers[by] if by >= 0 else entry.request or np.inf
            left[position] = min(taken, withdrawn.get(entry.client, np.inf))
        return places_of(self._ledger, left, self._exclusions.redrawn)

    def purged(self) -> Ledger:
        """Return the ledger with nothing but hashes of what was purged, which keep it out."""
        ledger, requests, gone = self._ledger, self._exclusions.requests, {}
        for position in self._erased() if self._exclusions.has_purged else ():
            entry, by = ledger.entries[position], self.taken_by[position]
            is_part = 0 <= by < len(requests) and requests[by].is_purged
            if is_part or (by >= 0 and entry.client in self._exclusions.purged):
                number = requests[by].number if is_part else 0
                gone[position] = entry._replace(
                    split=ERASED, labels={}, is_poisoned=False, lot=1.0, request=number
                )
        if not gone:
            return ledger
        entries = [gone.get(position, entry) for position, entry in enumerate(ledger.entries)]
        return ledger.model_copy(update={"entries": entries, "is_as_drawn": False})

    def _naming(self, entry: Entry) -> Iterator[int]:
        """Yield the position of each request that names an entry."""
        for client in (entry.client, ANY_CLIENT):
            yield from self._named.get((client, "sample", entry.id), ())
            for label, since in entry.labels.items():
                naming = self._named.get((client, "class", label), ())
                yield from (n for n in naming if since <= self._numbers[n] or label == entry.label)
            for group, since in entry.groups.items():
                for n in self._named.get((client, "group", group), ()):
                    is_theirs = since == entry.born and self._cleared(entry) < self._numbers[n]
                    if since <= self._numbers[n] or is_theirs:
                        yield n

    def _named_by_tickets(self) -> NDArray[np.bool_]:
        """Return which entries have, or have had, a name in an open ticket, or a copy's bytes."""
        entries, paused = self._ledger.entries, self._exclusions.paused
        is_named = self._ledger.columns.clients.isin({t.client for t in paused if not t.ids})
        names: dict[str, set[str]] = defaultdict(set)
        for target in paused:
            names[target.client].update(target.spellings)
        if not any(names.values()):
            return is_named
        here = {c: names[c] | names[ANY_CLIENT] for c in self._ledger.columns.clients.names}
        named = [
            position
            for position, e in enumerate(entries)
            if not here[e.client].isdisjoint((e.id, *e.ids, *e.groups, *e.labels))
        ]
        if self._ledger.are_unique and (files := {f for n in named for f in entries[n].files}):
            named += [n for n, e in enumerate(entries) if not files.isdisjoint(e.contents)]
        is_named[named] = True
        return is_named

    def _take_copies(self) -> None:
        """Take the files that a request knows by their bytes, and later copies of erased ones."""
        entries, none = self._ledger.entries, len(self._numbers)
        if not self._ledger.are_unique:
            return
        places = {number: place for place, number in enumerate(self._numbers)}
        erased: dict[str, tuple[int, int]] = {}
        is_gone = (self.taken_by < none) | self._ledger.columns.splits.isin([ERASED])
        for position in np.flatnonzero(is_gone).tolist():
            entry = entries[position]
            if (by := places.get(entry.request, int(self.taken_by[position]))) < none:
                erased |= dict.fromkeys(entry.contents, (by, self._numbers[by]))
        for by, request in enumerate(self._exclusions.requests):
            erased |= dict.fromkeys(request.files, (by, _ALWAYS))
        contents, free = set(erased), np.flatnonzero(self.taken_by == none).tolist()
        for position in (n for n in free if not contents.isdisjoint(entries[n].contents)):
            for content, since in entries[position].contents.items():
                if (
                    content in erased
                    and not content.startswith(ALIKE)
                    and since > erased[content][1]
                ):
                    self.taken_by[position] = erased[content][0]

    def _erased(self) -> list[int]:
        is_erased = (self.taken_by < len(self._numbers)) | self.is_withdrawn
        positions: list[int] = np.flatnonzero(is_erased).tolist()
        return positions

    def _in_doubt(self) -> list[int]:
        """Return the entries that look like erased data, and the rest of a new group of those."""
        entries, suspect = self._ledger.entries, self._suspect()
        if not suspect:
            return []
        free = np.flatnonzero((self.taken_by == len(self._numbers)) & ~self.is_withdrawn).tolist()

        def is_alike(entry: Entry) -> bool:
            return any(
                since > after and self._cleared(entry) < number
                for name, since in (entry.ids | entry.groups | entry.contents).items()
                for client in (entry.client, ANY_CLIENT)
                for after, number in suspect.get((client, name), ())
            )

        is_free_of = {name for _, name in suspect}.isdisjoint
        alike = {
            position
            for position in free
            if not (
                is_free_of((e := entries[position]).ids)
                and is_free_of(e.groups)
                and is_free_of(e.contents)
            )
            and is_alike(e)
        }
        if not alike:
            return []
        first: dict[tuple[str, str], int] = {}
        for entry in entries:
            for group in entry.groups:
                first[entry.client, group] = min(
                    entry.born, first.get((entry.client, group), entry.born)
                )
        new_groups = {
            (entry.client, group)
            for entry in map(entries.__getitem__, alike)
            for group in entry.groups
            if first[entry.client, group] == entry.born > FIRST
        }
        return [
            position
            for position, entry in ((position, entries[position]) for position in free)
            if position in alike
            or any((entry.client, group) in new_groups for group in entry.groups)
        ]

    def _suspect(self) -> dict[tuple[str, str], set[tuple[int, int]]]:
        """Return the hashes that raise a doubt at a client: after which time, for which request."""
        suspect: dict[tuple[str, str], set[tuple[int, int]]] = defaultdict(set)
        for request in self._exclusions.requests:
            for after, targets in (
                (_ALWAYS, request.lookalikes),
                (request.number, request.targets),
            ):
                for target in targets:
                    for name in target.spellings:
                        suspect[target.client, name].add((after, request.number))
        for number, files in self._exclusions.departed:
            for name in files:
                suspect[ANY_CLIENT, name].add((number, number))
        for position in self._erased():
            entry, by = self._ledger.entries[position], self.taken_by[position]
            number = self._numbers[by] if 0 <= by < len(self._numbers) else entry.request or FIRST
            for client, names in ((entry.client, entry.ids), (ANY_CLIENT, entry.contents)):
                for name in names:
                    suspect[client, name].add((number, number))
        return suspect

    def _cleared(self, entry: Entry) -> int:
        """Return the number of the last request whose subject an entry is known not to be."""
        names = (entry.id, *entry.groups)
        return max(self._readmitted.get((entry.client, name), 0) for name in names)
