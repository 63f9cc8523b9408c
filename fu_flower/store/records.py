"""The run's record and a model's card, and reading any JSON file that states its format."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, Field, ValidationError, computed_field

from fu_flower.models.architecture import Architecture, InputSpec
from fu_flower.requests.request import Exclusion, Exclusions, Part, Readmission, Request, Target
from fu_flower.requests.versions import DataVersion, ErasedData, HasSources
from fu_flower.store import migrate
from fu_flower.store.layout import FORMAT
from fu_flower.tasks.base import shape_fields
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import write_json
from fu_flower.utils.hashing import fingerprint


def read_json(path: Path, **fields: type) -> dict[str, Any]:
    """Read a JSON file in today's format. It must have `fields` of the given types.

    Raises:
        BadInput: It is missing or damaged, or a newer release wrote it.
    """
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        if content["format"] > FORMAT:
            raise BadInput(f"{path} was written by a newer release. Upgrade fu-flower to open it.")
        if not all(isinstance(content[name], kind) for name, kind in fields.items()):
            raise TypeError("a field has another type")
        return migrate.upgraded(path, content)
    except BadInput:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BadInput(f"{path} is missing or damaged. Restore it from a backup.") from error


class JsonFile(BaseModel):
    """A JSON file that states its format. `REMEDY` says what to do if it is damaged."""

    REMEDY: ClassVar[str] = "Restore it from a backup"
    MODE: ClassVar[str] = "python"

    format: int = FORMAT

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the file at `path`.

        Raises:
            BadInput: The file is missing or damaged, or a newer release wrote it.
        """
        try:
            return cls.model_validate(read_json(path))
        except ValidationError as error:
            raise BadInput(f"{path} is damaged. {cls.REMEDY}.") from error

    def write(self, path: Path) -> None:
        """Replace the file at `path` atomically."""
        write_json(path, self.model_dump(mode=self.MODE))


class HistoryKind(StrEnum):
    """What training can store of single clients. Each round's record goes with any."""

    UPDATES = "updates"
    FIRST_ROUND = "first-round"
    SUMS = "sums"
    LAST_MODELS = "last-models"


class ModelCard(HasSources):
    """The description in a model's file. Its fields are those of `Model`."""

    SOURCES: ClassVar[str] = "ancestry"

    format: int = FORMAT
    architecture: Architecture
    ancestry: list[DataVersion] = []
    rounds: int = 0
    seconds: float = 0.0
    students: list[str] = []
    start: int | None = None
    solved_for: str = Field(default="", exclude_if=lambda name: not name)
    hash: str = ""


class Client(BaseModel):
    """A client, with the size and hash of its training split.

    Attributes:
        samples: How many samples its ledger lists, in all splits. None if it has no ledger.
        missing: How many of those it no longer finds.
        held_out: How many more it holds out, as they look like erased data.
        paused: How many of its samples an open ticket keeps from training.
        tag: That of the latest request to take a part of its data.
        is_empty: Whether it is a member with nothing left to train on.
    """

    id: str
    examples: int = 0
    digest: str = ""
    domains: list[str] = []
    state: Literal["member", "withdrawn"] = "member"
    samples: int | None = Field(default=None, exclude_if=lambda count: count is None)
    missing: int = Field(default=0, exclude_if=lambda count: not count)
    held_out: int = Field(default=0, exclude_if=lambda count: not count)
    paused: int = Field(default=0, exclude_if=lambda count: not count)
    tag: str = Field(default="", exclude_if=lambda tag: not tag)
    is_empty: bool = Field(default=False, exclude_if=lambda is_empty: not is_empty)

    @property
    def version(self) -> DataVersion:
        """The data that it holds now."""
        return DataVersion(self.id, self.tag)

    @computed_field(exclude_if=lambda name: name is None)  # type: ignore[prop-decorator]
    @property
    def source(self) -> str | None:
        """The name of that version, unless it is the client's whole data."""
        return str(self.version) if self.tag else None


Participant = Client | Part
"""What a message can address. Either has an `id`, a `version` and its number of `examples`."""


class RunRecord(JsonFile):
    """The content of `run.json`. Replacing this one file is what applies a request.

    Attributes:
        imported: Whether the first model was trained elsewhere.
        redealt: Whether a simulation's samples were dealt out to its clients a second time.
        vacant_classes: The classes that only purged data had, though the model still has them.
        redrawn: The requests whose retrainings gave erased samples' places to others, by number.
        trained_examples: How many training samples the members had when `fu train` last trained.
        canary_key_id: A hash by which the key of the run's canaries is recognised.
        id_key_id: The same for the key of the ids in its requests.
    """

    version: str
    settings: dict[str, Any]
    architecture: Architecture
    classes: list[str]
    clients: list[Client]
    requests: list[Request] = []
    readmitted: list[Readmission] = Field(default=[], exclude_if=lambda entries: not entries)
    imported: bool = Field(default=False, exclude_if=lambda imported: not imported)
    redealt: bool = Field(default=False, exclude_if=lambda redealt: not redealt)
    vacant_classes: list[str] = Field(default=[], exclude_if=lambda names: not names)
    redrawn: list[int] = Field(default=[], exclude_if=lambda numbers: not numbers)
    trained_examples: int = Field(default=0, exclude_if=lambda count: not count)
    canary_key_id: str | None = Field(default=None, exclude_if=lambda key_id: key_id is None)
    id_key_id: str | None = Field(default=None, exclude_if=lambda key_id: key_id is None)

    @property
    def input_spec(self) -> InputSpec:
        """The classes and the shape of sample that all the run's data is brought to."""
        return InputSpec(classes=tuple(self.classes), **shape_fields(self.architecture))

    @property
    def erased_classes(self) -> list[str]:
        """The classes that a request has removed from all clients."""
        return [
            n for r in self.requests for t in r.at_all_sites if t.scope == "class" for n in t.ids
        ]

    @property
    def participants(self) -> dict[str, Participant]:
        """The clients, and then each request's parts, by id."""
        parts = (part for request in self.requests for part in request.parts)
        everyone: list[Participant] = [*self.clients, *parts]
        return {participant.id: participant for participant in everyone}

    def sources(self, ids: Iterable[str]) -> list[DataVersion]:
        """Return the present version of the data of each of these clients or parts."""
        known = self.participants
        return [known[name].version if name in known else DataVersion(name) for name in ids]

    def erased_by(self, *requests: Request) -> ErasedData:
        """Return every version that includes what any of `requests` erases."""
        in_order = sorted(requests, key=lambda request: int(request.id))
        latest = {client: int(request.id) for request in in_order for client in request.holders}
        rests = ((part.version.client, r) for r in self.requests for part in r.parts)
        clean = (DataVersion(c, r.tag) for c, r in rests if c in latest and int(r.id) >= latest[c])
        return ErasedData(clients=frozenset(latest), clean=frozenset(clean))

    def exclusions(
        self, key_id: str, key: str, folder: str | None, paused: tuple[Target, ...] = ()
    ) -> Exclusions:
        """Return what the nodes must leave out. The arguments are fields of the result."""
        leaving = [request for request in self.requests if request.leavers]
        return Exclusions(
            key_id=key_id,
            key=key,
            folder=folder,
            paused=paused,
            requests=tuple(Exclusion.of(request) for request in self.requests if request.parts),
            withdrawn=tuple((client, int(r.id)) for r in leaving for client in r.leavers),
            purged=tuple(c for r in self.requests if r.state == "purged" for c in r.leavers),
            readmitted=tuple(self.readmitted),
            departed=tuple((int(r.id), tuple(r.files)) for r in leaving if r.files),
            redrawn=tuple(self.redrawn),
            next_number=len(self.requests) + 1,
            recorded=tuple(
                fingerprint(r.id, r.received) for r in self.requests if not r.is_supposed
            ),
        )


def now() -> str:
    """Return the time, as records hold it."""
    return datetime.now(UTC).isoformat(timespec="seconds")
