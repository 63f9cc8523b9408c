"""What the run folder's JSON holds."""

from typing import Any, Literal

from pydantic import BaseModel

from fu_flower.architecture import Architecture, Frame

FORMAT = 1


class ModelCard(BaseModel):
    """What a model file says of itself. `ancestry` lists the clients that it derives from."""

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


class Target(BaseModel):
    """What a request erases."""

    client: str
    scope: Literal["all"] = "all"


class Request(BaseModel):
    """An erasure request. `folder` holds the result of its latest method and `settings`."""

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

    @property
    def leavers(self) -> list[str]:
        """The ids of the clients that leave."""
        return [target.client for target in self.targets]


class RunRecord(BaseModel):
    """`run.json`. Replacing this one file is what applies a request."""

    format: int = FORMAT
    version: str
    settings: dict[str, Any]
    architecture: Architecture
    classes: list[str]
    clients: list[Client]
    requests: list[Request] = []

    @property
    def frame(self) -> Frame:
        """The classes and the shape of image that all the run's data is brought to."""
        shape = self.architecture
        return Frame(
            classes=tuple(self.classes), channels=shape.channels, image_size=shape.image_size
        )
