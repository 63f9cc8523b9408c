"""What the run folder's JSON holds."""

import json
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from fu_flower.models.architecture import Architecture, InputSpec
from fu_flower.tasks.shape import shape_fields
from fu_flower.utils.errors import BadInput

FORMAT = 1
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
    """A client, with the size and hash of its training split."""

    id: str
    examples: int
    digest: str
    domains: list[str] = []
    state: Literal["member", "withdrawn"] = "member"


Scope = Literal["all", "group", "sample", "class"]


class Target(BaseModel):
    """Names some of the data that a request erases.

    Attributes:
        client: The client that holds the data.
        scope: `all` of that client's data, or only some of its groups (people), samples or classes.
        ids: The ids of those groups or samples, or the names of those classes.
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

    @property
    def leavers(self) -> list[str]:
        """The ids of the clients that leave with all their data."""
        return [target.client for target in self.targets if target.scope == "all"]


class RunRecord(BaseModel):
    """The content of `run.json`. Replacing this one file is what applies a request.

    `canary_key_id` is a hash by which the key of the run's canaries is recognised.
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

    @property
    def input_spec(self) -> InputSpec:
        """The classes and the shape of image that all the run's data is brought to."""
        return InputSpec(classes=tuple(self.classes), **shape_fields(self.architecture))


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON file of the run folder, in a format that this release knows."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        newer = content["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BadInput(f"{path} is missing or damaged. Restore it from a backup.") from error
    if newer:
        raise BadInput(f"{path} was written by a newer release. Upgrade fu-flower to open it.")
    return content


def now() -> str:
    """Return the time, as records hold it."""
    return datetime.now(UTC).isoformat(timespec="seconds")
