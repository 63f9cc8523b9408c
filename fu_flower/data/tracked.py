"""Opening a source with its ledger, so that samples keep their places when others come or go."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from fu_flower.data.client_dataset import ClientDataset, as_site_data, divide_site, site_selection
from fu_flower.data.holdings import Holdings
from fu_flower.data.ledger import ERASED, PUBLIC, Entry, Ledger, entries_of, is_purged
from fu_flower.data.load import Selection, cached, conform, decode, draw, load, locate, read_source
from fu_flower.data.readers.detect import Located
from fu_flower.data.simulated import divide
from fu_flower.data.source import Column, Dataset, Index, Source, is_positional
from fu_flower.data.splits import PARTS, drawn_shares, given_splits, split_by_name
from fu_flower.models.architecture import InputSpec
from fu_flower.requests.request import Exclusions
from fu_flower.settings import Settings
from fu_flower.store.keys import IdKey
from fu_flower.store.layout import LEDGER_FILE
from fu_flower.tasks.base import shape_fields
from fu_flower.utils.errors import BadInput
from fu_flower.utils.hashing import derive_seed, fingerprint
from fu_flower.utils.progress import log


@dataclass(frozen=True)
class Site:
    """A real site: its client's id, where its data lies, and the folder of its own state."""

    client: str
    source: str
    state: Path


class TrackedSource:
    """The data of one real `site`, or else of all simulated clients, with its ledger."""

    def __init__(
        self,
        settings: Settings,
        input_spec: InputSpec | None,
        exclusions: Exclusions,
        site: Site | None = None,
    ) -> None:
        self._settings, self._input_spec, self._site = settings, input_spec, site
        self._exclusions, self._key = exclusions, IdKey(exclusions.key)
        self._cache = site.state if site else None
        self._wanted = (
            site_selection(site.source, settings, input_spec) if site else Selection.of(settings)
        )

    @cached_property
    def ledger_path(self) -> Path | None:
        """The file of the ledger. A worker on another machine may not see the run folder."""
        if self._site:
            data, seed = (
                self._settings.data,
                self._settings.data_seed,
            )  # A sweep's runs share a key.
            name = fingerprint(
                self._key.id, seed, data.limit, data.validation, data.test, data.columns
            )
            return self._site.state / "ledgers" / f"{name}.json"
        folder = self._exclusions.folder
        return Path(folder, LEDGER_FILE) if folder and Path(folder).is_dir() else None

    def read_ledger(self) -> Ledger | None:
        """Return the run's ledger, if it has one. What was purged is first erased from its file."""
        if not (self._input_spec and self.ledger_path and self.ledger_path.exists()):
            return None
        stored = Ledger.read(self.ledger_path)
        if (stored.key_id, stored.input_spec) != (self._key.id, self._input_spec):
            return None
        return self._updated(stored, stored.purged(self._exclusions))

    def save(self, ledger: Ledger) -> None:
        """Replace the file of the ledger."""
        if self.ledger_path:
            ledger.write(self.ledger_path)

    def open(self) -> Holdings:
        """Return the samples that are there now. Without a ledger, their places are drawn."""
        try:
            ledger = self.read_ledger()
            return self._follow(ledger) if ledger else self._draw()
        except BadInput as error:
            if not self._site:
                raise
            text = str(error).replace("data.source", "`data` in the node config")
            raise BadInput(text) from error

    @cached_property
    def _located(self) -> Located:
        return locate(self._wanted.source, self._wanted.choices)

    def _selection(self, wanted: Selection) -> Dataset:
        """Return the samples that the settings select. They are cached unless some were purged."""
        if self._exclusions.has_purged:
            dataset = draw(wanted, self._located)
        else:
            dataset = load(wanted, self._cache, self._located)
        if self._site:
            return as_site_data(self._site.client, dataset, self._input_spec)
        return conform(dataset, self._input_spec) if self._input_spec else dataset

    def _listing(self, dataset: Dataset) -> tuple[str, str]:
        return fingerprint(self._located.stamps), fingerprint(dataset.ids.tolist())

    def _draw(self) -> Holdings:
        dataset, settings = self._selection(self._wanted), self._settings
        if site := self._site:
            clients = {site.client: divide_site(site.client, dataset, settings)}
        else:
            clients = divide(dataset, settings)
        spec = InputSpec(classes=tuple(dataset.labels.names), **shape_fields(dataset.task.shape))
        entries = _placed(entries_of(dataset, self._key), clients)
        if self._wanted.public:
            wanted = replace(self._wanted, part="public", size=spec.image_size)
            public = entries_of(conform(self._selection(wanted), spec), self._key)
            entries += [entry._replace(split=PUBLIC) for entry in public]
        ledger = Ledger(
            key_id=self._key.id,
            input_spec=spec,
            listing=self._listing(dataset),
            clients=list(clients),
            backdoors={c: held.backdoor.target for c, held in clients.items() if held.backdoor},
            entries=entries,
        )
        ledger, positions = ledger.purged(self._exclusions), np.arange(len(dataset))
        return Holdings(dataset, ledger, positions, self._exclusions, is_recorded=False)

    def _follow(self, ledger: Ledger) -> Holdings:
        is_same = ledger.listing and ledger.listing[0] == fingerprint(self._located.stamps)
        if is_same and not self._exclusions.has_purged:
            dataset = self._selection(self._wanted)
            if self._listing(dataset) == ledger.listing:
                return Holdings(dataset, ledger, np.arange(len(dataset)), self._exclusions)
        purged = [request.tag for request in self._exclusions.requests if request.is_purged]
        erased = [entry.id for entry in ledger.entries if entry.split == ERASED]
        spec = ledger.input_spec.model_dump(mode="json")
        key: list[object] = [self._key.id, spec, purged, self._exclusions.purged, erased]
        dataset = cached(
            self._wanted, self._cache, self._located, key, lambda: self._decode(ledger)
        )
        if self._site:
            dataset = as_site_data(self._site.client, dataset, None)
        updated, positions = self._reconcile(ledger, dataset)
        return Holdings(dataset, self._updated(ledger, updated), positions, self._exclusions)

    def _updated(self, stored: Ledger, ledger: Ledger) -> Ledger:
        if ledger.entries == stored.entries:
            return stored
        self.save(ledger)
        return ledger

    def _decode(self, ledger: Ledger) -> Dataset:
        """Decode the samples that the run uses now, without those that were purged."""
        source, spec = read_source(self._wanted, self._located), ledger.input_spec
        if self._wanted.classes:
            source = replace(source, labels=source.labels.renamed(spec.classes))
        rows = np.flatnonzero(source.labels.codes >= 0)
        ids = {entry.id for entry in ledger.entries}
        listed = rows[[self._key.hashed("sample", source.ids[row]) in ids for row in rows.tolist()]]
        if self._wanted.limit and len(listed):  # Usually this spares decoding the others.
            dataset = self._usable(ledger, source, listed, listed)
            if len(dataset) == sum(entry.split != ERASED for entry in ledger.entries):
                return dataset
        return self._usable(ledger, source, rows, listed)

    def _usable(self, ledger: Ledger, source: Source, rows: Index, listed: Index) -> Dataset:
        """Return those of `rows` that have a place in the run. Those `listed` had one before.

        A listed file that is gone counts as missing, and is not named, as its name may be an id.
        """
        spec = ledger.input_spec
        decoded = decode(source, rows, replace(self._wanted, size=spec.image_size))
        unread = np.setdiff1d(rows, decoded.origins)
        is_new = ~np.isin(unread, listed)
        dataset = conform(decoded, spec)
        _, positions = self._reconcile(ledger, dataset, warns=True)
        usable = dataset.take(np.flatnonzero(positions >= 0))
        return replace(
            usable,
            skipped=[text for text, new in zip(decoded.skipped, is_new, strict=True) if new],
            metadata={role: Column.of(column.values()) for role, column in usable.metadata.items()},
        )

    def _reconcile(
        self, ledger: Ledger, dataset: Dataset, warns: bool = False
    ) -> tuple[Ledger, Index]:
        """Return the ledger with the samples as they are now, and each one's position in it.

        That is -1 for a sample that was purged, or that has no place in the run.
        """
        present = entries_of(dataset, self._key, self._owners(dataset))
        matched, entries = ledger.match(dataset, present), list(ledger.entries)
        is_known = (
            now.content == entries[n].content
            or (now.label == entries[n].label and not is_positional(name))
            for now, n, name in zip(present, matched, dataset.ids, strict=True)
            if n is not None
        )
        if not (self._site or any(is_known)):
            raise BadInput(
                f"The data in {dataset.location} is not what this run was trained on. Point "
                "data.source at that data, or start a new run with --out."
            )
        for now, position in zip(present, matched, strict=True):
            if position is not None and (then := entries[position]).split != ERASED:
                group = now.group or then.group
                entries[position] = then._replace(content=now.content, label=now.label, group=group)
        new = [row for row, n in enumerate(matched) if n is None and not self._wanted.limit]
        placed = self._place(ledger, dataset, {row: present[row] for row in new})
        if warns and len(placed) < len(new):
            log.warning(
                "%d new samples are left out, as a simulation takes no new clients.",
                len(new) - len(placed),
            )
        gone = is_purged(list(placed.values()), self._exclusions)
        for row in (row for row, erased in zip(placed, gone, strict=True) if not erased):
            matched[row] = len(entries)
            entries.append(placed[row])
        updated = ledger.model_copy(update={"entries": entries, "listing": None})
        updated = updated.purged(self._exclusions)
        kept = [-1 if n is None or updated.entries[n].split == ERASED else n for n in matched]
        return updated, np.array(kept, dtype=np.int64)

    def _owners(self, dataset: Dataset) -> list[str] | None:
        """Return each sample's client, if that is not drawn at random."""
        if self._site:
            return [self._site.client] * len(dataset)
        natural = dataset.metadata.get("client") or dataset.domains
        owners = {"natural": natural, "domain": dataset.domains}.get(self._settings.data.partition)
        return owners.values() if owners else None

    def _place(self, ledger: Ledger, dataset: Dataset, new: dict[int, Entry]) -> dict[int, Entry]:
        """Give a client and a split to the `new` samples, by their rows.

        One of a known group joins that group. Any other is placed by its name, so its place does
        not depend on what else arrives.
        """
        settings, groups = self._settings, dataset.metadata.get("group")
        given, taken = given_splits(dataset, settings), {entry.id for entry in ledger.entries}
        by_group = {entry.group: entry for entry in ledger.entries if entry.group}
        members = [client for client in ledger.clients if client not in self._exclusions.withdrawn]
        shares, placed = drawn_shares(given, settings), {}
        for row, entry in new.items():
            name = (
                ("group", groups.names[groups.codes[row]])
                if groups
                else ("sample", dataset.ids[row])
            )
            client = (
                entry.client
                or members[derive_seed(settings.data_seed, name, "client") % len(members)]
            )
            split = PARTS[given.codes[row]] if given else "train"
            split = split_by_name(name, settings, *shares) if split == "train" else split
            if other := by_group.get(entry.group):
                split = other.split
                client = "" if split == PUBLIC else entry.client or other.client
            if entry.id in taken:
                entry = entry._replace(id=self._key.hashed("sample", f"{entry} {len(taken)}"))
            if split == PUBLIC or client in ledger.clients:
                placed[row] = entry._replace(client=client, split=split)
        return placed


def _placed(entries: list[Entry], clients: dict[str, ClientDataset]) -> list[Entry]:
    """Return the entries of a data set's rows, with the client and split that each has."""
    for client, held in clients.items():
        poisoned = set(held.backdoor.rows.tolist()) if held.backdoor else set()
        for split in PARTS:
            for row in held.rows[split].tolist():
                entries[row] = entries[row]._replace(
                    client=client, split=split, is_poisoned=row in poisoned
                )
    return entries
