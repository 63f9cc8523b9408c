"""A run folder: its settings, clients and requests, and where its models lie."""

import copy
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from filelock import FileLock, Timeout

from fu_flower.models.architecture import Architecture
from fu_flower.requests.request import Request
from fu_flower.requests.versions import DataVersion, HasSources
from fu_flower.store import migrate
from fu_flower.store.artifacts import Store, remove
from fu_flower.store.audit_schema import Audit, Verdict
from fu_flower.store.checkpoints import Checkpoints, ancestry_of_file, is_intact, read_card
from fu_flower.store.layout import (
    AUDIT_FILE,
    COMPARISON_FILE,
    CONTINUED,
    LABELS_FILE,
    LOCK_FILE,
    MODEL_FILE,
    REPORT_FILES,
    RUN_FILE,
)
from fu_flower.store.lineage import Lineage
from fu_flower.store.reach import Reach
from fu_flower.store.records import Client, JsonFile, ModelCard, RunRecord, read_json
from fu_flower.store.tickets import holds, tickets_key_id
from fu_flower.utils.errors import BadInput, unknown
from fu_flower.utils.files import HUB, private_folder

if TYPE_CHECKING:
    from fu_flower.settings import Settings
    from fu_flower.store.model import Model


class _LabelCounts(JsonFile, HasSources):
    derives_from: list[DataVersion]
    counts: dict[str, list[int]]
    classes: list[str] = []


class RunFolder:
    """A run folder as it was when it was opened."""

    def __init__(self, path: Path, record: RunRecord) -> None:
        self.path = path
        self.record = record
        self.store = Store(path)
        self._lineage: Lineage | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}.open({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    @classmethod
    def open(cls, path: "str | Path | RunFolder") -> Self:
        """Open the run at `path`.

        Raises:
            BadInput: There is no run, or it is damaged, or a newer release wrote it.
        """
        run = cls.find(path)
        if run is None:
            raise BadInput(
                f"{Path(path)} is not a run folder: it has no run.json. "
                "Check the path, or make a run with `fu train --out`."
            )
        return run

    @classmethod
    def find(cls, path: "str | Path | RunFolder") -> Self | None:
        """Open the run at `path`, if there is one."""
        file = Path(path).expanduser().absolute() / RUN_FILE
        return cls(file.parent, RunRecord.read(file)) if file.is_file() else None

    @classmethod
    def started(cls, path: "str | Path | RunFolder") -> Self | None:
        """Open the run at `path`, unless it never finished a round and so may begin afresh."""
        run = cls.find(path)
        return run if run and (run.record.requests or run.model_path()) else None

    def save(self) -> None:
        """Write `record`. Only the holder of the run's lock may."""
        self.record.write(self.path / RUN_FILE)

    def with_request(self, request: Request) -> Self:
        """Return the run as it is once `request` has taken its parts. Nothing is written."""
        run = type(self)(self.path, self.record.model_copy(deep=True))
        run.record.requests.append(request)
        request.is_supposed, divided = True, {part.version.client for part in request.parts}
        for client in run.record.clients:
            client.tag = request.tag if client.id in divided else client.tag
        return run

    def traced_by(self, lineage: Lineage) -> Self:
        """Return the run as a method is given it, so that `lineage` notes each model it loads."""
        run = copy.copy(self)
        run._lineage = lineage
        return run

    @property
    def settings(self) -> "Settings":
        """The settings of the latest training command."""
        from fu_flower.settings import validate  # Late, as `fu status` needs none of it.

        return validate(self.record.settings)

    @property
    def members(self) -> dict[str, Client]:
        """The clients that have not asked to leave, and have something to train on."""
        able = (c for c in self.record.clients if c.state == "member" and not c.is_empty)
        return {client.id: client for client in able if client.id not in self.leaving}

    @cached_property
    def leaving(self) -> set[str]:
        """The ids of the clients whose whole data an open ticket names."""
        return {target.client for target in holds(self.path, self.record) if not target.ids}

    @property
    def id_key_id(self) -> str | None:
        """The name of the key that the ids in its requests and tickets need, if there are any."""
        return self.record.id_key_id or tickets_key_id(self.path)

    @property
    def staying(self) -> list[str]:
        """The ids of the clients that no request has removed, with or without data."""
        return [client.id for client in self.record.clients if client.state == "member"]

    @property
    def pending(self) -> Request | None:
        """The request that was received and is not applied yet."""
        return next((r for r in self.record.requests if r.state == "received"), None)

    @property
    def rounds(self) -> int:
        """The rounds of training behind the current model."""
        return self.card().rounds if self.model_path() else 0

    @property
    def inherited(self) -> frozenset[DataVersion]:
        """The data that even a model from fresh weights derives from, or may."""
        record = self.record
        dealt = (DataVersion(client.id) for client in record.clients if record.redealt)
        weights = (record.architecture.pretrained or "").removeprefix(HUB)
        return frozenset(dealt).union(ancestry_of_file(Path(weights)) if weights else ())

    def training_folder(self, before: Request | None = None) -> Path:
        """Return where training saves now, or where it saved before a request."""
        applied = self._applied_folder(before)
        return (applied / CONTINUED) if applied else self.path / "checkpoints"

    def model_path(self, before: Request | None = None) -> Path | None:
        """Return the file of the current model, or of the model before a request, if any."""
        applied = self._applied_folder(before)
        trained = Checkpoints(self.training_folder(before)).latest()
        return trained or (applied and applied / MODEL_FILE)

    def model_file(self, before: Request | None = None) -> Path:
        """Return `model_path`, or raise BadInput if there is no model."""
        if (path := self.model_path(before)) is None:
            raise BadInput(f"{self.path} has no model yet. Train it with `fu train --out`.")
        return path

    def card(self, before: Request | None = None) -> ModelCard:
        """Return the card of the current model, or of the model before a request."""
        return read_card(self.model_file(before))

    def model(self, before: Request | None = None) -> "Model":
        """Load the current model, or the model before a request."""
        from fu_flower.store.model import Model  # Late, as it brings in torch.

        model = Model.load(self.model_file(before))
        self.note_use(model.ancestry)
        return model

    def note_use(self, sources: Collection[DataVersion]) -> None:
        """Note in a method's lineage that it reads something which derives from `sources`."""
        if self._lineage:
            self._lineage.note(sources)

    def architecture(self, before: Request | None = None) -> Architecture:
        """Return the network of the current model, or of the one before a request."""
        path = self.model_path(before)
        return read_card(path).architecture if path else self.record.architecture

    def result_path(self, request: Request) -> Path:
        """Return the file of the model that an applied request made."""
        return self.path / str(request.folder) / MODEL_FILE

    def verdict(self, request: Request) -> Verdict | None:
        """Return the audit's verdict on the request's present result, if it has one."""
        if request.folder is None or not (path := self.path / request.folder / AUDIT_FILE).exists():
            return None
        return next((row.verdict for row in Audit.read(path).rows if row.role == "unlearned"), None)

    def is_exact(self, request: Request) -> bool:
        """Return whether the lineage shows that a request's result owes nothing to its data."""
        if request.is_exact or not (
            request.folder and is_intact(path := self.result_path(request))
        ):
            return request.is_exact
        return not self.record.erased_by(request).among(read_card(path).ancestry)

    def request(self, name: str | None = None) -> Request:
        """Return the request with this number or ticket. The default is the latest.

        Raises:
            BadInput: There is none.
        """
        if not (requests := self.record.requests):
            raise BadInput("The run has no request. Make one with `fu erase` or `fu forget`.")
        known = {ticket: request for request in requests for ticket in request.all_tickets}
        numbers = {request.id: request for request in requests}
        if name in known and numbers.get(name, known[name]) is not known[name]:
            raise BadInput(
                f"{name} is both a request's number, and a ticket of request {known[name].id}. "
                f"Write #{name} for the one, or #{known[name].id} for the other."
            )
        known = known | numbers | {f"#{number}": request for number, request in numbers.items()}
        if name is not None and name not in known:
            raise unknown("request", name, (n for n in known if not n.startswith("#")))
        return requests[-1] if name is None else known[name]

    def is_in_ancestry(self, request: Request) -> bool:
        """Return whether the current model derives from the data that `request` erases."""
        ancestry = read_card(path).ancestry if (path := self.model_path()) else []
        return bool(self.record.erased_by(request).among(ancestry))

    def in_ancestry(self) -> set[str]:
        """Return the ids of all recorded requests for which `is_in_ancestry` holds, in one pass."""
        reach = Reach(self.record)
        erasing = reach.of(read_card(path).ancestry if (path := self.model_path()) else [])
        return {request.id for request in self.record.requests if reach.includes(erasing, request)}

    def keeps_model_before(self, request: Request) -> bool:
        """Return whether the model that `request` was applied to has not been purged."""
        path = self.model_path(before=request)
        return bool(path and is_intact(path) and read_card(path).hash == request.hash_before)

    def label_counts(self) -> dict[str, list[int]]:
        """Return each client's count of each class. Only a conditioned model has them recorded."""
        stored, participants = self.stored_label_counts(), self.record.participants.values()
        return {p.id: stored[p.version] for p in participants if p.version in stored}

    def stored_label_counts(self) -> dict[DataVersion, list[int]]:
        """Return the label counts of every version of the data for which the run has them."""
        path = self.path / LABELS_FILE
        if not (self.record.architecture.conditioned or path.exists()):
            return {}
        stored = _LabelCounts.read(path)
        counts = {v: stored.counts[v] for v in stored.derives_from if v in stored.counts}
        if stored.classes in ([], classes := self.record.classes):
            return counts
        by_name = {v: dict(zip(stored.classes, row, strict=True)) for v, row in counts.items()}
        return {v: [row.get(name, 0) for name in classes] for v, row in by_name.items()}

    def save_label_counts(self, counts: Mapping[DataVersion, list[int]]) -> None:
        """Replace the stored label counts."""
        by_name = {str(version): row for version, row in counts.items()}
        _LabelCounts(derives_from=list(counts), counts=by_name, classes=self.record.classes).write(
            self.path / LABELS_FILE
        )

    def derived_folder(self, kind: str, clients: Collection[str]) -> Path:
        """Return the folder for files of one `kind` that derive from `clients`. It records that."""
        sources = sorted(self.record.sources(clients))
        return self.store.record(self.store.path(kind, sources), f"{kind} files", sources)

    def drop_audit(self) -> None:
        """Remove an audit that is out of date, and its report. Its request keeps a copy."""
        for name in (*REPORT_FILES, AUDIT_FILE):
            remove(self.path / name)

    def comparison(self) -> Path | None:
        """Return the file of the latest `fu compare`."""
        paths = self.path.glob(f"comparisons/*/{COMPARISON_FILE}")
        return max(paths, key=lambda path: read_json(path, written=float)["written"], default=None)

    def _applied_folder(self, before: Request | None) -> Path | None:
        requests = self.record.requests
        end = bisect_left(requests, int(before.id), key=lambda r: int(r.id)) if before else None
        folders = (request.folder for request in reversed(requests[:end]))
        return next((self.path / folder for folder in folders if folder), None)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a run or a sweep for writing, in today's format. The lock ends with the process."""
    lock = FileLock(private_folder(folder) / LOCK_FILE, timeout=1)
    try:
        lock.acquire()
    except Timeout:
        raise BadInput(f"Another command is working on {folder}. Wait for it to end.") from None
    try:
        migrate.convert_run(folder)
        yield
    finally:
        lock.release()


def is_locked(folder: Path) -> bool:
    """Return whether a process is at work on a run or a sweep."""
    if not (folder / LOCK_FILE).exists():
        return False
    try:
        with FileLock(folder / LOCK_FILE, timeout=0):
            return False
    except Timeout:
        return True
