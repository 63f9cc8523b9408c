"""What the run folder's JSON holds."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from fu_flower.models.architecture import Architecture, InputSpec
from fu_flower.store.sources import ErasedSources, holder_of, rest_name
from fu_flower.tasks.shape import shape_fields
from fu_flower.utils.errors import BadInput

FORMAT = 1
FORMAT_WITH_PARTS = 2
"""That of a `run.json` with a request for some of a client's data, which older releases refuse."""
ORIGIN_FILE = "origin.json"
CONTACT_SHEET = "contact-sheet.png"
GENERATED_IMAGES = "generated/sample.safetensors"
"""Beside a request's result: some of the images that its method made and trained on."""
REPORT_FILES = ("report.html", "report")
COST_FILE = "cost.json"
LINEAGE_FILE = "lineage.json"
"""Beside a result whose ancestry the framework recorded."""
CONTINUED = "continued"
"""Beside a request's result: the checkpoints of the training that went on from it."""
OPTIMISER_STATE = "optimiser"
BEST_ROUND = "best"
HISTORY = "history"
CANARY_KEY_FILE = "canary.key"
ID_KEY_FILE = "ids.key"
LEDGER_FILE = "samples.json"
RECEIPT_FILE = "receipt.json"
COMPARISON_FILE = "comparison.json"
EXPORTED_PROGRAM = "model.pt2"
EXPORTED_CLASSIFIER = "classifier.safetensors"
EXPORTED_DESCRIPTION = "model.json"


class HistoryKind(StrEnum):
    """What training can store of single clients. Each round's record goes with any."""

    UPDATES = "updates"
    FIRST_ROUND = "first-round"
    SUMS = "sums"
    LAST_MODELS = "last-models"


class ModelCard(BaseModel):
    """The description in a model's file. `ancestry` lists the clients that it derives from."""

    format: int = FORMAT
    architecture: Architecture
    ancestry: list[str] = []
    rounds: int = 0
    seconds: float = 0.0
    students: list[str] = []
    hash: str = ""


class Client(BaseModel):
    """A client, with the size and hash of its training split.

    Attributes:
        samples: How many samples its ledger lists, in all splits. None if it has no ledger.
        missing: How many of those it no longer finds.
        source: The name of its data in a lineage, once a request has taken a part of it.
        is_empty: Whether it is a member with nothing left to train on.
    """

    id: str
    examples: int
    digest: str
    domains: list[str] = []
    state: Literal["member", "withdrawn"] = "member"
    samples: int | None = Field(default=None, exclude_if=lambda count: count is None)
    missing: int = Field(default=0, exclude_if=lambda count: not count)
    source: str | None = Field(default=None, exclude_if=lambda name: name is None)
    is_empty: bool = Field(default=False, exclude_if=lambda is_empty: not is_empty)


class Part(BaseModel):
    """What a request for groups, samples or classes takes from one client.

    Methods and the audit address it by its `id`, as if it were a leaver.

    Attributes:
        samples: Its size, in all splits.
        examples: How many of those were in the training split.
        deleted: How many were already gone when the request came.
    """

    id: str
    samples: int
    examples: int
    deleted: int = 0


Scope = Literal["all", "group", "sample", "class"]
SCOPES: dict[Scope, str] = {
    "all": "clients",
    "group": "groups",
    "sample": "samples",
    "class": "classes",
}
"""What each scope removes."""


class Target(BaseModel, frozen=True):
    """Names some of the data that a request erases.

    Attributes:
        client: The client that holds the data.
        scope: `all` of that client's data, or only some of its groups (people), samples or classes.
        ids: The keyed hashes of those groups' or samples' ids, or the names of those classes.
    """

    client: str
    scope: Scope = "all"
    ids: tuple[str, ...] = Field(default=(), exclude_if=lambda ids: not ids)

    @model_validator(mode="after")
    def _has_ids_unless_all(self) -> Self:
        if (self.scope == "all") == bool(self.ids):
            raise ValueError("a target has ids unless its scope is `all`")
        return self


class Request(BaseModel):
    """An erasure request. `folder` holds the result of its latest method and `settings`.

    `away` lists the retained sites that were not connected for it. They are never sent a model that
    it has replaced. `source` is `module:Class@hash` for a method from another package.
    `input_sources` holds the hashes of the user's model and server data that the method met.

    Only a request for groups, samples or classes has the last four fields. `asked` is a hash of
    what was named, by which a repetition is recognised. `tag` is in the names of its `parts`. It
    holds `anywhere` if no client was named, and its groups and classes are then left out by all.
    """

    id: str
    received: str
    ticket: str | None = None
    method: str
    state: Literal["received", "applied", "purged"] = "received"
    targets: list[Target]
    settings: dict[str, Any] = {}
    applied: str | None = None
    folder: str | None = None
    hash_before: str | None = None
    hash_after: str | None = None
    away: list[str] = []
    source: str | None = None
    input_sources: list[str] | None = Field(default=None, exclude_if=lambda hashes: hashes is None)
    asked: str = Field(default="", exclude_if=lambda key: not key)
    tag: str = Field(default="", exclude_if=lambda tag: not tag)
    parts: list[Part] = Field(default=[], exclude_if=lambda parts: not parts)
    anywhere: bool = Field(default=False, exclude_if=lambda anywhere: not anywhere)

    @property
    def leavers(self) -> list[str]:
        """The ids of the clients that leave with all their data."""
        return [target.client for target in self.targets if target.scope == "all"]

    @property
    def holders(self) -> list[str]:
        """The ids of the clients that hold what is erased."""
        return list(dict.fromkeys(target.client for target in self.targets))

    @property
    def to_forget(self) -> list[str]:
        """The ids by which the data to forget is addressed: the leavers', or the parts'."""
        return self.leavers or [part.id for part in self.parts]

    @property
    def scopes(self) -> set[Scope]:
        """The scopes of its targets."""
        return {target.scope for target in self.targets}

    @property
    def subject(self) -> str:
        """What it erases, in a few words that hold no group's or sample's id."""
        where = f"client{'s' * (len(self.holders) > 1)} {', '.join(self.holders)}"
        if self.leavers:
            return where
        return (
            f"{self.extent} at {where if len(self.holders) < 5 else f'{len(self.holders)} clients'}"
        )

    @property
    def extent(self) -> str:
        """How much a request with parts erases, such as `1 group (8 samples)`."""
        counts = {s: len(self.named(s)) for s in SCOPES if s in self.scopes - {"sample"}}
        named = [f"{count:,} {SCOPES[s] if count > 1 else s}" for s, count in counts.items()]
        total = sum(part.samples for part in self.parts)
        samples = f"{total:,} sample{'s' * (total != 1)}"
        named += ["some single samples"] * bool(named and "sample" in self.scopes)
        return f"{' and '.join(named)} ({samples})" if named else samples

    def named(self, scope: Scope) -> list[str]:
        """Return the ids of its targets in one scope."""
        return sorted({name for t in self.targets if t.scope == scope for name in t.ids})


class RunRecord(BaseModel):
    """The content of `run.json`. Replacing this one file is what applies a request.

    `canary_key_id` is a hash by which the key of the run's canaries is recognised, and `id_key_id`
    one for the key of the ids in its requests. `other_sources` lists each `data.source` that a
    command has named beside the one in `settings`, so that a purge finds their caches. `supposed`
    is the request that a comparison supposes, and a record that has one is never saved.
    """

    format: int = FORMAT
    version: str
    settings: dict[str, Any]
    architecture: Architecture
    classes: list[str]
    clients: list[Client]
    requests: list[Request] = []
    imported: bool = Field(default=False, exclude_if=lambda imported: not imported)
    canary_key_id: str | None = Field(default=None, exclude_if=lambda key_id: key_id is None)
    id_key_id: str | None = Field(default=None, exclude_if=lambda key_id: key_id is None)
    other_sources: list[str] = Field(default=[], exclude_if=lambda sources: not sources)
    supposed: Request | None = Field(default=None, exclude=True)

    @property
    def input_spec(self) -> InputSpec:
        """The classes and the shape of image that all the run's data is brought to."""
        return InputSpec(classes=tuple(self.classes), **shape_fields(self.architecture))

    @property
    def partial_requests(self) -> list[Request]:
        """The requests for groups, samples or classes, with the supposed one."""
        return [request for request in (*self.requests, self.supposed) if request and request.tag]

    @property
    def erased_classes(self) -> list[str]:
        """The classes that a request has removed from all clients."""
        return [name for r in self.partial_requests if r.anywhere for name in r.named("class")]

    def with_parts(self) -> list[Client]:
        """Return the clients, and then each request's parts as if they were leavers."""
        parts = (part for request in self.partial_requests for part in request.parts)
        return self.clients + [
            Client(id=part.id, examples=part.examples, digest="", state="withdrawn")
            for part in parts
        ]

    def sources(self, clients: Iterable[str]) -> list[str]:
        """Return the names that a lineage gives to the present data of `clients`."""
        names = {client.id: client.source for client in self.clients if client.source}
        return [names.get(client, client) for client in clients]

    def erased_by(self, request: Request) -> ErasedSources:
        """Return the names of all data that includes what `request` erases."""
        since = [r for r in self.partial_requests if request.tag and int(r.id) >= int(request.id)]
        clean = {rest_name(holder_of(part.id), r.tag) for r in since for part in r.parts}
        return ErasedSources(clients=frozenset(request.holders), clean=frozenset(clean))


def read_json(path: Path, **fields: type) -> dict[str, Any]:
    """Read a JSON file of the run folder, which must have `fields` of the given types.

    Raises:
        BadInput: It is missing or damaged, or is in a format that this release does not know.
    """
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        newer = content["format"] > (FORMAT_WITH_PARTS if path.name == "run.json" else FORMAT)
        if not (newer or all(isinstance(content[name], kind) for name, kind in fields.items())):
            raise TypeError("a field has another type")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BadInput(f"{path} is missing or damaged. Restore it from a backup.") from error
    if newer:
        raise BadInput(f"{path} was written by a newer release. Upgrade fu-flower to open it.")
    return content


def now() -> str:
    """Return the time, as records hold it."""
    return datetime.now(UTC).isoformat(timespec="seconds")
