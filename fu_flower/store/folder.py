"""A run folder: its settings, clients and requests, and where its models lie."""

from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Self

from pydantic import ValidationError

from fu_flower.models.architecture import Architecture
from fu_flower.store.checkpoints import Checkpoints, is_intact, read_card
from fu_flower.store.derived import remove
from fu_flower.store.metrics import Metrics, read_all
from fu_flower.store.migrate import UNRECORDED
from fu_flower.store.records import (
    COMPARISON_FILE,
    CONTINUED,
    FORMAT,
    LINEAGE_FILE,
    ORIGIN_FILE,
    REPORT_FILES,
    Client,
    Request,
    RunRecord,
    read_json,
)
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import write_json
from fu_flower.utils.hashing import fingerprint

if TYPE_CHECKING:
    from fu_flower.settings import Settings
    from fu_flower.store.model import Model

LabelCounts = dict[str, list[int]]


class RunFolder:
    """A run folder as it was when it was opened."""

    def __init__(self, path: Path, record: RunRecord) -> None:
        self.path = path
        self.record = record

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
        folder = Path(path).expanduser().absolute()
        if not (folder / "run.json").is_file():
            return None
        content = read_json(folder / "run.json")
        try:
            record = RunRecord.model_validate(content)
        except ValidationError as error:
            raise BadInput(
                f"{folder / 'run.json'} is damaged. Restore it from a backup."
            ) from error
        if any(request.scopes != {"all"} and not request.tag for request in record.requests):
            raise BadInput(f"{folder / 'run.json'} is damaged. Restore it from a backup.")
        return cls(folder, record)

    def save(self) -> None:
        """Write `record`. Only the holder of the run's lock may."""
        assert not self.record.supposed, "a supposed request is never saved"
        write_json(self.path / "run.json", self.record.model_dump(mode="json"))

    @property
    def settings(self) -> "Settings":
        """The settings of the latest training command."""
        from fu_flower.settings import validate  # Late, as `fu status` needs none of it.

        return validate(UNRECORDED | self.record.settings)

    @property
    def members(self) -> dict[str, Client]:
        """The clients that have not asked to leave, and have something to train on."""
        return {c.id: c for c in self.record.clients if c.state == "member" and not c.is_empty}

    @property
    def staying(self) -> list[str]:
        """The ids of the clients that have not asked to leave, with or without data."""
        return [client.id for client in self.record.clients if client.state == "member"]

    @property
    def pending(self) -> Request | None:
        """The request that was received and is not applied yet."""
        return next((r for r in self.record.requests if r.state == "received"), None)

    @property
    def rounds(self) -> int:
        """The rounds of training behind the current model."""
        path = self.model_path()
        return read_card(path).rounds if path else 0

    @property
    def is_imported(self) -> bool:
        """Whether the run began from a model that was trained elsewhere.

        Release 0.1.0 did not record that. Such a run lacks a first round, though none was purged.
        """
        is_purged = any(request.state == "purged" for request in self.record.requests)
        if self.record.imported or is_purged or (self.path / ORIGIN_FILE).exists():
            return self.record.imported
        lines = Metrics(self.path, self.path / "checkpoints").read()
        return not any(line["round"] == 1 for line in lines)

    def training_folder(self, before: Request | None = None) -> Path:
        """Return where training saves now, or where it saved before a request."""
        applied = self._applied_folder(before)
        return (applied / CONTINUED) if applied else self.path / "checkpoints"

    def model_path(self, before: Request | None = None) -> Path | None:
        """Return the file of the current model, or of the model before a request."""
        applied = self._applied_folder(before)
        trained = Checkpoints(self.training_folder(before)).latest()
        return trained or (applied and applied / "model.safetensors")

    def model(self, before: Request | None = None) -> "Model":
        """Load the current model, or the model before a request."""
        from fu_flower.store.model import Model

        path = self.model_path(before)
        if path is None:
            raise BadInput(f"{self.path} has no model yet. Train it with `fu train --out`.")
        return Model.load(path)

    def result_path(self, request: Request) -> Path:
        """Return the file of the model that an applied request made."""
        return self.path / str(request.folder) / "model.safetensors"

    def unverified_leavers(self, request: Request) -> list[str]:
        """Return the request's leavers if its result has only its method's word for its ancestry.

        Release 0.1.0 believed the methods of other packages, so they count as still in the result.
        """
        is_recorded = self.result_path(request).with_name(LINEAGE_FILE).exists()
        return request.leavers if request.source and request.folder and not is_recorded else []

    def is_in_ancestry(self, request: Request) -> bool:
        """Return whether the current model derives from the data that `request` erases."""
        ancestry = read_card(path).ancestry if (path := self.model_path()) else []
        erased = self.record.erased_by(request)
        return bool(erased.among(ancestry) or self.unverified_leavers(request))

    def seconds_a_round(self) -> float:
        """Return the median time of the run's rounds of training, or 0 without any."""
        lines = read_all(self.path / "metrics.jsonl")
        return median([x.get("seconds", 0.0) for x in lines if x["stage"] == "train"] or [0.0])

    def keeps_model_before(self, request: Request) -> bool:
        """Return whether the model that `request` was applied to has not been purged."""
        path = self.model_path(before=request)
        return bool(path and is_intact(path) and read_card(path).hash == request.hash_before)

    def architecture(self, before: Request | None = None) -> Architecture:
        """Return the network of the current model, or of the one before a request."""
        path = self.model_path(before)
        return read_card(path).architecture if path else self.record.architecture

    def label_counts(self) -> LabelCounts:
        """Return each client's count of each class. Only a conditioned run records them."""
        if not self.record.architecture.conditioned:
            return {}
        stored = self.stored_label_counts()
        names = {client.id: client.source or client.id for client in self.record.with_parts()}
        return {client: stored[name] for client, name in names.items() if name in stored}

    def stored_label_counts(self) -> LabelCounts:
        """Return all the label counts that the run holds, by their names in a lineage."""
        if not self.record.architecture.conditioned:
            return {}
        counts: LabelCounts = read_json(self.path / "labels.json", counts=dict)["counts"]
        return counts

    def save_label_counts(self, counts: LabelCounts) -> None:
        """Replace the stored label counts."""
        content = {"format": FORMAT, "derives_from": list(counts), "counts": counts}
        write_json(self.path / "labels.json", content)

    def derived_folder(self, kind: str, clients: list[str]) -> Path:
        """Return the folder for files of one `kind` that derive from `clients`. It records that."""
        sources = sorted(self.record.sources(clients))
        return self.mark_derived(self.path / kind / fingerprint(sources), f"{kind} files", sources)

    def mark_derived(self, folder: Path, kind: str, clients: list[str]) -> Path:
        """Make `folder`, and record in it that all its files derive from `clients`."""
        origin = {"format": FORMAT, "kind": kind, "derives_from": sorted(clients)}
        write_json(folder / ORIGIN_FILE, origin)
        return folder

    def drop_audit(self) -> None:
        """Remove an audit that is out of date, and its report. Its request keeps a copy."""
        for name in (*REPORT_FILES, "audit.json"):
            remove(self.path / name)

    def comparison(self) -> Path | None:
        """Return the file of the latest `fu compare`."""
        paths = self.path.glob(f"comparisons/*/{COMPARISON_FILE}")
        return max(paths, key=lambda path: read_json(path, written=float)["written"], default=None)

    def _applied_folder(self, before: Request | None) -> Path | None:
        earlier = [r for r in self.record.requests if before is None or int(r.id) < int(before.id)]
        folders = [request.folder for request in earlier if request.folder]
        return self.path / folders[-1] if folders else None
