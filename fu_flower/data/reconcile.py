"""Bringing a ledger up to date with a source whose files have changed."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fu_flower.data.ledger import (
    ERASED,
    PUBLIC,
    Entry,
    Ledger,
    Sample,
    Since,
    like_contents,
    owners_of,
    samples_of,
)
from fu_flower.data.load import decode
from fu_flower.data.lots import draw_lots, lot_names
from fu_flower.data.matching import Matching
from fu_flower.data.selection import Selection
from fu_flower.data.source import Dataset, Source
from fu_flower.data.splits import (
    split_lots,
    split_of_lot,
    splits_by_name,
    stated_splits,
)
from fu_flower.data.standing import Standing
from fu_flower.models.architecture import InputSpec
from fu_flower.requests.request import Exclusions
from fu_flower.settings import Settings
from fu_flower.store.keys import IdKey
from fu_flower.tasks import task_of
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log

_LISTED = 20


class _Place(NamedTuple):
    """The fields of an entry that a new sample shares with its group."""

    client: str
    split: str
    given: str = ""
    lot: float = 1.0
    unit: int = -1


@dataclass(frozen=True)
class Reconciliation:
    """Finds the `stored` ledger's samples in the `source` of a real `site`, or of a simulation."""

    stored: Ledger
    source: Source
    wanted: Selection
    input_spec: InputSpec
    exclusions: Exclusions
    settings: Settings
    key: IdKey
    site: str | None

    def ledger(self) -> Ledger:
        """Return the ledger with what each sample is now, and with the new ones in their places.

        Raises:
            BadInput: A simulation's source holds nothing that the ledger knows.
        """
        source, stored, now = self.source, self.stored, self.exclusions.next_number
        rows, owners = (
            np.flatnonzero(source.labels.codes >= 0),
            owners_of(source, self.settings, self.site),
        )
        samples = samples_of(source, rows, source.samples.contents(rows), self.key, owners)
        is_used = Standing(stored, self.exclusions).is_used.tolist()
        matching = Matching(stored.entries, is_used, samples)
        matching.by_content("content", is_sure=source.samples.are_unique)
        dataset = self._decode(matching.unmatched.values())
        pixels = like_contents(dataset, self.key) if dataset else {}
        matching.unmatched = {
            r: matching.unmatched[r]._replace(like_content=h) for r, h in pixels.items()
        }
        matching.by_content("like_content", is_sure=False)
        is_known = bool(matching.matched)
        matching.by_id()
        is_known |= any(s.label == stored.entries[n].label for n, s in matching.matched.items())
        if not (self.site or is_known):
            raise BadInput(
                f"The data in {self.wanted.source} is not what this run was trained on. Point "
                "data.source at that data, or start a new run with --out."
            )
        entries = [
            entry.seen_as(sample, now)
            if (sample := matching.matched.get(n))
            else entry._replace(row=-1)
            for n, entry in enumerate(stored.entries)
        ]
        new = []
        if dataset and not self.wanted.limit:
            present = {(stored.entries[n].client, s.group) for n, s in matching.matched.items()}
            new = self._placed(entries, present, dataset, matching.unmatched)
        changes = {"is_as_drawn": False, "are_unique": source.samples.are_unique}
        holders = (entry.client for entry in new if entry.split != PUBLIC)
        clients = list(dict.fromkeys([*stored.clients, *holders]))
        ledger = stored.model_copy(update=changes | {"entries": entries + new, "clients": clients})
        taken_by = Standing(ledger, self.exclusions).taken_by[len(entries) :]
        if erased := int((taken_by < len(self.exclusions.requests)).sum()):
            log.warning("%d new samples are left out, as they are of data that is erased.", erased)
        return ledger

    def _decode(self, unmatched: Iterable[Sample]) -> Dataset | None:
        """Return the samples that can be read, in the ledger's form. Name the new ones that cannot.

        A listed file that is gone counts as missing, and is not named, as its name may be an id.
        """
        listed = {name for entry in self.stored.entries for name in (entry.id, *entry.ids)}
        is_new = {sample.row: sample.id not in listed for sample in unmatched}
        rows = [row for row, new in is_new.items() if not (new and self.wanted.limit)]
        shape, dataset = self.stored.shape, None
        with suppress(BadInput):  # None of them can be read.
            dataset = decode(
                self.source, np.array(rows, np.int64), replace(self.wanted, size=shape.image_size)
            )
        unread = sorted(set(rows).difference(dataset.origins.tolist() if dataset else ()))
        if names := [self.source.ids[row] for row in unread if is_new[row]]:
            log.warning(
                "Skipped %d unreadable files:\n  %s", len(names), "\n  ".join(names[:_LISTED])
            )
        if dataset is None:
            return None
        inputs, task = task_of(shape).conform(dataset.inputs, dataset.task, dataset.location)
        return replace(dataset, inputs=inputs, task=task)

    def _placed(
        self,
        entries: list[Entry],
        present: set[tuple[str, str]],
        dataset: Dataset,
        new: dict[int, Sample],
    ) -> list[Entry]:
        """Return an entry for each `new` sample that has a place. `present` are today's groups.

        One of a known group joins that group. Any other is placed by its name, so its place does
        not depend on what else arrives.
        """
        now = self.exclusions.next_number
        taken, by_group = {entry.id for entry in entries}, defaultdict(list)
        for entry in entries:
            for group in entry.groups:
                by_group[group].append(entry)
        drawn, placed, strange = self._drawn(dataset), [], set()
        for n, sample in ((n, new[r]) for n, r in enumerate(dataset.origins.tolist()) if r in new):
            place, kin = drawn[n], by_group.get(sample.group, [])
            if other := next((entry for entry in kin if entry.split != ERASED), None):
                place = _Place(*(getattr(other, name) for name in _Place._fields))
            elif kin:
                place = place._replace(client=kin[0].client)
            client, split = sample.client or place.client, place.split
            entry = Entry.of(sample, client, split, now)
            entry = entry._replace(given=place.given, lot=place.lot, unit=place.unit)
            if entry.id in taken:
                entry = entry._replace(id=self.key.hashed("sample", f"{sample} {len(entries)}"))
            if sample.label not in self.input_spec.classes:
                strange.add(sample.label)
            else:
                earlier = _earlier_names([e for e in kin if e.client == client], present, now)
                placed.append(entry._replace(groups=earlier | entry.groups))
        if strange:
            names = ", ".join(sorted(strange))
            log.warning(
                "Left out of %s, as the model has no such class: %s", dataset.location, names
            )
        return placed

    def _drawn(self, dataset: Dataset) -> list[_Place]:
        """Return the place that each of the new samples draws."""
        settings, stored, rows = self.settings, self.stored, np.arange(len(dataset))
        members = [c for c in stored.clients if c not in dict(self.exclusions.withdrawn)]
        holders = draw_lots(lot_names(dataset, rows), settings.data_seed, "client") % len(members)
        clients = [members[holder] for holder in holders]
        if not stored.supplied:
            return list(map(_Place, clients, splits_by_name(dataset, rows, settings)))
        lots = split_lots(dataset, rows, settings, stated_splits(dataset, settings))
        return [
            _Place(client, given or split_of_lot(lot, stored.shares, stored.supplied), given, lot)
            for client, (given, lot) in zip(clients, lots, strict=True)
        ]


def _earlier_names(group: list[Entry], in_use: set[tuple[str, str]], now: int) -> Since:
    """Return the names that a whole `group` has had, unless one is `in_use` for another group."""
    shared = [name for e in group[:1] for name in e.groups if all(name in e.groups for e in group)]
    is_one = sum((group[0].client, name) in in_use for name in shared) <= 1
    return dict.fromkeys(shared, now) if is_one else {}
