"""Where a ledger's samples lie, once retrainings have placed them without the erased ones.

By name, only two things depend on other samples: who is within `data.limit` and `data.public`, and
which splits are drawn because the data lacks them. An erasure can only move a sample from the spare
ones into use, from a client to the server, or out of the train split. It keeps its client.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fu_flower.data.ledger import ERASED, PUBLIC, SPARE, Entry, Ledger, owners_of, samples_of
from fu_flower.data.lots import turns
from fu_flower.data.partition import dealt_by_name
from fu_flower.data.selection import Selection, choose_by_turn
from fu_flower.data.source import Column, Source
from fu_flower.data.splits import given_splits, shares_of, split_lots, split_of_lot, supplied_splits
from fu_flower.settings import Settings
from fu_flower.store.keys import IdKey

Times = NDArray[np.float64]


def with_lots(
    ledger: Ledger,
    source: Source,
    wanted: Selection,
    settings: Settings,
    key: IdKey,
    site: str | None,
) -> Ledger:
    """Return a new ledger with all that `places_of` needs, and so with the spare samples too."""
    known = {entry.row: entry for entry in ledger.entries}
    rows, order = np.array(list(known)), {}
    if wanted.limit or wanted.public:
        rows = np.flatnonzero(source.labels.codes >= 0)
        queue = zip(*(array.tolist() for array in turns(source, rows, wanted.seed)), strict=True)
        order = {row: (unit, turn) for turn, (row, unit) in enumerate(queue)}
    owners = owners_of(source, settings, site)
    clients = owners and [owners[row] for row in rows]
    clients = clients or dealt_by_name(source, rows, settings).values()
    spare = np.setdiff1d(rows, list(known))
    for sample in samples_of(source, spare, source.samples.contents(spare), key, owners):
        known[sample.row] = Entry.of(sample, sample.client, SPARE)
    shares, supplied, entries = shares_of(settings), supplied_splits(source, settings), []
    lots = split_lots(source, rows, settings, given_splits(source, settings))
    for row, client, (given, lot) in zip(rows.tolist(), clients, lots, strict=True):
        split, (unit, turn) = given or split_of_lot(lot, shares, supplied), order.get(row, (-1, -1))
        entry = known[row]._replace(client=client, split=split, unit=unit, turn=turn)
        entries.append(entry._replace(given=given, lot=lot) if supplied else entry)
    drawn_by = {"limit": wanted.limit, "public": wanted.public, "shares": shares}
    return ledger.model_copy(update=drawn_by | {"supplied": supplied, "entries": entries})


def places_of(ledger: Ledger, left: Times, redrawn: Sequence[int]) -> Column:
    """Return each entry's split, or PUBLIC, SPARE or ERASED. What has left keeps its last place.

    Args:
        ledger: The samples.
        left: For each, the number of the request that excludes it, or infinity.
        redrawn: The numbers of the requests whose retrainings have placed the samples again.
    """
    if not (ledger.limit or ledger.public or ledger.supplied):
        return ledger.columns.splits
    places = np.array(ledger.columns.splits.values(), dtype=object)
    is_listed = places != ERASED
    for since, until in pairwise([0, *redrawn, np.inf]):
        if (is_then := is_listed & (since < left) & (left <= until)).any():
            places[is_then] = _places(ledger, left > since)[is_then]
    return Column.of(places.tolist())


def _places(ledger: Ledger, counts: NDArray[np.bool_]) -> NDArray[np.object_]:
    """Return each entry's place in a source that has only those which `counts` marks."""
    entries = ledger.entries
    supplied = {entries[n].given for n in np.flatnonzero(counts)}.intersection(ledger.supplied)
    places = np.array([entry.split for entry in entries], dtype=object)
    if supplied != set(ledger.supplied):
        places[:] = [e.given or split_of_lot(e.lot, ledger.shares, supplied) for e in entries]
    if ledger.limit or ledger.public:
        units, order = np.array([(entry.unit, entry.turn) for entry in entries]).T
        queued = np.flatnonzero(counts & (order >= 0))
        queued = queued[np.argsort(order[queued])]
        is_public, is_chosen = choose_by_turn(units[queued], ledger.public, ledger.limit)
        places[queued[~is_chosen]] = SPARE
        places[np.isin(units, units[queued[is_public]])] = PUBLIC
    return places
