"""Opening a source with its ledger, so that samples keep their places when others come or go."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fu_flower import __version__
from fu_flower.data.agreement import other_kinds
from fu_flower.data.cache import cached, decoded_folder, keep_reusable, reusable
from fu_flower.data.client_dataset import ClientDataset, as_site_data, divide_site, site_selection
from fu_flower.data.doubts import settle, warn_of
from fu_flower.data.holdings import Holdings
from fu_flower.data.ledger import (
    PUBLIC,
    SPARE,
    Entry,
    Ledger,
    like_contents,
    owners_of,
    read_ledger,
    samples_of,
)
from fu_flower.data.load import (
    as_spelt_by,
    conform,
    decode,
    draw,
    load,
    locate,
    read_source,
    spelt_as,
)
from fu_flower.data.places import with_lots
from fu_flower.data.readers.detect import Located
from fu_flower.data.reconcile import Reconciliation
from fu_flower.data.selection import Selection
from fu_flower.data.simulated import divide
from fu_flower.data.source import Column, Dataset, Index, Reusable, Source, hash_array
from fu_flower.data.splits import PARTS, is_by_name, stated_splits
from fu_flower.data.standing import Standing
from fu_flower.models.architecture import InputSpec
from fu_flower.requests.request import Exclusions
from fu_flower.requests.versions import DataVersion
from fu_flower.settings import Settings
from fu_flower.store.artifacts import Store
from fu_flower.store.client_state import simulated_state
from fu_flower.store.keys import IdKey, KeyMissing
from fu_flower.store.layout import KEPT, LEDGER_FILE
from fu_flower.tasks import InputShape, task_of
from fu_flower.tasks.base import shape_fields
from fu_flower.utils.errors import BadInput
from fu_flower.utils.hashing import derive_seed, fingerprint
from fu_flower.utils.names import class_key

T = TypeVar("T")
_PLACES = (*PARTS, PUBLIC, SPARE)


@dataclass(frozen=True)
class Site:
    """A real site: its client's id, where its data lies, and the folder of its own state."""

    client: str
    source: str
    state: Path


class Remaining(NamedTuple):
    """What a first reading of the data that no request excludes would decide.

    Attributes:
        has_moved: Whether it would put a sample in another place than the run has.
        is_read_alike: Whether it would find the same labels and the same kind of sample.
    """

    shape: InputShape
    classes: list[str]
    has_moved: bool
    is_read_alike: bool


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
        self._exclusions, self._cache = exclusions, site.state if site else None
        self._client = site.client if site else None
        self._wanted = (
            site_selection(site.source, settings, input_spec) if site else Selection.of(settings)
        )

    @cached_property
    def key(self) -> IdKey:
        """The run's key for ids. A site keeps it, and a simulated node is sent it.

        Raises:
            KeyMissing: This node does not have it.
        """
        key_id, secret = self._exclusions.key_id, self._exclusions.key
        if key := IdKey.kept_at(self._site.state, key_id) if self._site else None:
            return key
        if key_id and not secret:
            raise KeyMissing
        return IdKey(secret)

    @cached_property
    def ledger_path(self) -> Path | None:
        """The file of the ledger. A worker on another machine may not see the run folder."""
        if self._site:
            data, seed = self._settings.data, self._settings.data_seed
            drawn_by = seed, data.limit, data.validation, data.test, data.columns
            name = fingerprint(self._exclusions.key_id, *drawn_by)  # A sweep's runs share a key.
            return self._site.state / "ledgers" / f"{name}.json"
        folder = self._exclusions.folder
        return Path(folder, LEDGER_FILE) if folder and Path(folder).is_dir() else None

    def read_ledger(self) -> Ledger | None:
        """Return the run's ledger, if it has one. What was purged is first erased from its file."""
        if not (self._input_spec and self.ledger_path and self.ledger_path.exists()):
            return None
        if (stored := read_ledger(self.ledger_path)).key_id != self._exclusions.key_id:
            return None
        ledger = self._purged(stored)
        return stored if ledger is stored else self.save(ledger)

    def save(self, ledger: Ledger) -> Ledger:
        """Replace the file of the ledger, unless that was drawn without the run's key."""
        if self.ledger_path and ledger.key_id == self._exclusions.key_id:
            ledger.write(self.ledger_path)
        return ledger

    def lost_ledger(self) -> BadInput:
        """Return the error for data that has changed while its ledger cannot be used."""
        if not (self._site or self._exclusions.key):
            return KeyMissing()
        return BadInput(
            f"The ledger {self.ledger_path or LEDGER_FILE} is lost, and the data is not what the "
            "run last saw, so what was erased cannot be told from the rest. Restore that file from "
            "a backup, or put the data back as it was. Otherwise forget the client."
        )

    def drawn(self) -> dict[str, ClientDataset]:
        """Return each client's data as a new run would place it, if its reading is clear."""
        dataset = self._as_site(lambda: self._selection)
        questions = dataset.account.questions
        if self._input_spec and self._site:
            questions = questions + other_kinds(dataset.account, task_of(self._input_spec))
        settle(questions, dataset.choices, self._wanted.source)
        if site := self._site:
            return {site.client: divide_site(site.client, dataset, self._settings)}
        return divide(dataset, self._settings)

    def open(self) -> Holdings:
        """Return the samples that are there now. Without a ledger, their places are drawn."""
        return self._as_site(self._open)

    def held_classes(self, clients: Collection[str]) -> set[str] | None:
        """Return the classes of the clients' samples by the ledger, unless that is out of date."""
        if not (ledger := self.read_ledger()) or ledger.listing != self._listing:
            return None
        standing, columns = Standing(ledger, self._exclusions), ledger.columns
        is_theirs = standing.is_used & columns.clients.isin(clients) & (columns.rows >= 0)
        held = np.flatnonzero(is_theirs & standing.places.isin(PARTS))
        return set(columns.labels.take(held).present())

    def public(self) -> Dataset | None:
        """Return the samples that `data.public` set aside and that no request excludes, if any."""
        ledger, _ = self._current()
        standing = Standing(ledger, self._exclusions)
        is_free = standing.is_used & ~standing.is_withdrawn & ~standing.is_paused
        rows = _rows(ledger, standing, is_free, [PUBLIC])
        return self._decoded(rows, rows) if len(rows) else None

    def remaining(self, holdings: Holdings) -> Remaining | None:
        """Return what no request excludes, read as if the source had never held anything else.

        It is None for data that does not go by name, whose first reading stands.
        """
        ledger, exclusions = holdings.ledger, self._exclusions
        if not self._is_by_name(ledger):
            return None
        redrawn = (*exclusions.redrawn, exclusions.next_number)
        standing = Standing(ledger, exclusions.model_copy(update={"redrawn": redrawn}))
        stays = standing.is_used & ~standing.is_withdrawn
        wanted, source = replace(self._wanted, size=self._settings.data.image_size), self.source
        rows = self._remaining(ledger, standing)
        if source.samples.are_independent:  # Only those that move into use may be unreadable.
            new = np.setdiff1d(rows, there := holdings.dataset.origins)
            readable = (
                source.samples.decode(new, wanted.size, wanted.frames).rows if len(new) else new
            )
            rows = np.union1d(np.intersect1d(rows, there), readable)
            task = self._reusing().samples.task_for(rows, wanted.size, wanted.frames)
        else:
            task, rows = (dataset := decode(source, rows, wanted)).task, dataset.origins
        unused = _rows(ledger, standing, stays, [PUBLIC, SPARE], self._spec.classes)
        moves = (
            standing.places.renamed(_PLACES).codes
            != holdings.standing.places.renamed(_PLACES).codes
        )
        classes = {class_key(name): name for name in self.source.labels.take(unused).present()}
        labels = as_spelt_by(rows, source, wanted.choices).take(rows)
        classes |= {class_key(name): name for name in labels.present()}
        return Remaining(
            shape=task.shape,
            classes=sorted(classes.values()),
            has_moved=bool(moves[stays].any()),
            is_read_alike=self.source.is_read_alike(np.union1d(rows, unused)),
        )

    @cached_property
    def source(self) -> Source:
        """All that the files hold, undecoded, with the run's spelling of its classes."""
        source, classes = read_source(self._wanted, self._located), self._spec.classes
        labels = spelt_as(source.labels, classes, self._wanted.choices)
        return replace(source, labels=labels.renamed(classes) if self._wanted.classes else labels)

    @property
    def _spec(self) -> InputSpec:
        assert self._input_spec, "a run has a ledger only once its input is decided"
        return self._input_spec

    def _as_site(self, read: Callable[[], T]) -> T:
        """Return what `read` gives. At a site, its errors name the node config."""
        try:
            return read()
        except BadInput as error:
            if not self._site or isinstance(error, KeyMissing):
                raise
            text = str(error).replace("data.source", "`data` in the node config")
            raise BadInput(text) from error

    def _open(self) -> Holdings:
        ledger, is_recorded = self._current()
        standing = Standing(ledger, self._exclusions)
        is_kept = (standing.taken_by >= 0) & ~standing.is_held
        kept = _rows(ledger, standing, is_kept, PARTS, self._spec.classes)
        is_decided = self._is_by_name(ledger) and not ledger.are_independent
        deciding = self._remaining(ledger, standing) if is_decided else kept
        is_as_drawn = ledger.is_as_drawn and ledger.shape == InputShape(**shape_fields(self._spec))
        if (
            is_as_drawn
            and not (self._exclusions.has_purged or self._exclusions.redrawn)
            and np.array_equal(deciding, _rows(ledger, standing, np.ones_like(is_kept), PARTS))
        ):
            dataset = self._selection
        else:
            dataset = self._decoded(kept, deciding)
        return Holdings(dataset, ledger, standing, self._exclusions, is_recorded)

    def _remaining(self, ledger: Ledger, standing: Standing) -> Index:
        """Return the rows from which the reading is decided."""
        stays = standing.is_used & ~standing.is_withdrawn
        return _rows(ledger, standing, stays, PARTS, self._spec.classes)

    def _is_by_name(self, ledger: Ledger) -> bool:
        return is_by_name(self._settings, ledger.columns.has_groups)

    def _current(self) -> tuple[Ledger, bool]:
        """Return the ledger of the files as they are, and whether the run had recorded it."""
        if (ledger := self.read_ledger()) and ledger.listing == self._listing:
            return ledger, True
        try:
            key = self.key
        except KeyMissing:
            if self._site or self._exclusions.requests:
                raise
            return self._draw(IdKey()), False  # The run's digests tell whether that is its data.
        if ledger is None:
            return self._draw(key), False
        followed = Reconciliation(
            ledger,
            self.source,
            self._wanted,
            self._spec,
            self._exclusions,
            self._settings,
            key,
            self._client,
        ).ledger()
        now = {"listing": self._listing, "are_independent": self.source.samples.are_independent}
        return self.save(self._purged(followed.model_copy(update=now))), True

    @cached_property
    def _located(self) -> Located:
        return locate(self._wanted.source, self._wanted.choices)

    @cached_property
    def _listing(self) -> str:
        reading = __version__, self._wanted.source, self._wanted.choices.key, self._spec.classes
        return fingerprint(*reading, self._located.stamps)

    @cached_property
    def _selection(self) -> Dataset:
        return self._selected(self._wanted)

    def _selected(self, wanted: Selection) -> Dataset:
        """Return the samples that the settings select. They are cached unless some were purged."""
        if self._exclusions.has_purged:
            return self._conformed(draw(wanted, self._located))
        return self._conformed(load(wanted, self._cache, self._located))

    def _conformed(self, dataset: Dataset) -> Dataset:
        if self._site:
            return as_site_data(self._site.client, dataset, self._input_spec)
        return conform(dataset, self._input_spec) if self._input_spec else dataset

    def _draw(self, key: IdKey) -> Ledger:
        dataset, clients = self._selection, self.drawn()
        entries = self._entries(dataset, key)
        for client, held in clients.items():
            poisoned = set(held.backdoor.rows.tolist()) if held.backdoor else set()
            for split in PARTS:
                for row in held.rows[split].tolist():
                    entries[row] = entries[row]._replace(
                        client=client, split=split, is_poisoned=row in poisoned
                    )
        if self._wanted.public:
            wanted = replace(self._wanted, part="public", size=self._spec.image_size)
            public, names = self._selected(wanted), list(clients)
            groups = column.values() if (column := public.metadata.get("group")) else None
            for row, entry in enumerate(self._entries(public, key)):
                if entry.client not in clients:  # A request finds a person only at a client.
                    host = names[derive_seed(0, groups[row]) % len(names)] if groups else ""
                    entry = entry._replace(client=host)
                entries.append(entry)
        ledger = Ledger(
            key_id=key.id,
            shape=dataset.task.shape,
            listing=self._listing,
            is_as_drawn=True,
            are_unique=dataset.are_unique,
            are_independent=dataset.are_independent,
            clients=list(clients),
            backdoors={c: held.backdoor.target for c, held in clients.items() if held.backdoor},
            entries=entries,
        )
        wanted, settings = self._wanted, self._settings
        has_rivals = wanted.limit or wanted.public or stated_splits(dataset, settings)
        if has_rivals and is_by_name(settings, "group" in dataset.metadata):
            ledger = with_lots(ledger, self.source, wanted, settings, key, self._client)
        return self._purged(ledger)

    def _entries(self, dataset: Dataset, key: IdKey) -> list[Entry]:
        """Return an entry for each sample, as one of the server's until it gets a split."""
        owners = owners_of(dataset, self._settings, self._client)
        samples = samples_of(
            dataset, np.arange(len(dataset)), dataset.contents.tolist(), key, owners
        )
        pixels = like_contents(dataset, key) if dataset.are_unique else {}
        seen = (sample._replace(like_content=pixels.get(sample.row, "")) for sample in samples)
        return [Entry.of(sample, sample.client, PUBLIC) for sample in seen]

    def _purged(self, ledger: Ledger) -> Ledger:
        return (
            Standing(ledger, self._exclusions).purged() if self._exclusions.has_purged else ledger
        )

    def keep_remaining(self) -> None:
        """Keep the decoded form of the samples that stay where a purge spares it.

        So the next command need not decode or encode them all again. Any other sample is left out.
        """
        ledger, (store, folder) = self.read_ledger(), self._kept
        if not (ledger and ledger.are_independent and (earlier := self._reusable())):
            return
        standing, key = Standing(ledger, self._exclusions), self.key
        stays = compress(ledger.entries, standing.is_used & ~standing.is_withdrawn)
        known = {content for entry in stays if entry.row >= 0 for content in entry.contents}
        rows = np.flatnonzero(
            [key.digest(content) in known for content in earlier.contents.tolist()]
        )
        store.record(folder, "decoded samples", map(DataVersion, ledger.clients))
        keep_reusable(folder, self._wanted, self._spec.image_size, earlier, rows)
        staying = set(ledger.clients) - dict(self._exclusions.withdrawn).keys()
        store.record(folder, "decoded samples", map(self._exclusions.rest_of, staying))

    @property
    def _kept(self) -> tuple[Store, Path]:
        """The store and the folder that `keep_remaining` writes to."""
        root = self._cache or simulated_state(self._wanted.source)
        return Store(root), root / KEPT / f"{self._exclusions.key_id}-decoded"

    def _reusable(self) -> Reusable | None:
        folders = [*decoded_folder(self._wanted.source, self._cache).glob("*"), self._kept[1]]
        return reusable(self._wanted, self._spec.image_size, folders)

    def _reusing(self) -> Source:
        """Return the source, whose samples take the run's form from a cache wherever they can."""
        samples = self.source.samples
        earlier = self._reusable() if samples.are_independent else None
        return replace(self.source, samples=samples.reusing(earlier)) if earlier else self.source

    def _decoded(self, rows: Index, deciding: Index) -> Dataset:
        """Return `rows` in the run's form, from a cache that holds no name of any other row."""
        wanted = replace(self._wanted, size=self._spec.image_size)

        def make() -> Dataset:
            if not len(rows):
                raise BadInput(
                    f"{wanted.source} holds none of the run's samples. Check data.source."
                )
            dataset = decode(self._reusing(), rows, wanted, deciding if len(deciding) else None)
            metadata = {role: Column.of(c.values()) for role, c in dataset.metadata.items()}
            return replace(dataset, labels=Column.of(dataset.labels.values()), metadata=metadata)

        key: list[object] = [hash_array(rows).hex(), hash_array(deciding).hex(), self._spec.classes]
        dataset = cached(wanted, self._cache, self._located, key, make)
        warn_of(dataset.account.questions, wanted.choices)
        return self._conformed(dataset)


def _rows(
    ledger: Ledger,
    standing: Standing,
    chosen: NDArray[np.bool_],
    places: Collection[str],
    classes: tuple[str, ...] | None = None,
) -> Index:
    """Return the rows of the `chosen` entries that are there, and in one of the `places`."""
    columns = ledger.columns
    is_known = columns.labels.isin(columns.labels.names if classes is None else set(classes))
    rows = columns.rows[chosen & standing.places.isin(places) & is_known]
    return np.sort(rows[rows >= 0])
