"""The form in which a task is stored in a run and sent in a message."""

from typing import Any, Protocol, runtime_checkable

from pydantic import BaseModel, ConfigDict, Field, JsonValue


class TaskSpec(BaseModel):
    """Names a task other than image and video, and holds the values of its fields."""

    model_config = ConfigDict(frozen=True)

    name: str
    values: dict[str, JsonValue] = {}

    def __hash__(self) -> int:
        return hash(self.name)


class InputShape(BaseModel):
    """Describes one sample.

    Images have `channels` and `image_size`, and video also has `frames`. Every other task has
    only `task`.
    """

    model_config = ConfigDict(frozen=True)

    channels: int = 0
    image_size: int = 0
    frames: int | None = None
    task: TaskSpec | None = Field(default=None, exclude_if=lambda task: task is None)


class HasShape(Protocol):
    """Anything that has the fields of an `InputShape`."""

    @property
    def channels(self) -> int: ...
    @property
    def image_size(self) -> int: ...
    @property
    def frames(self) -> int | None: ...
    @property
    def task(self) -> TaskSpec | None: ...


@runtime_checkable
class HasNormalisation(Protocol):
    """A shape that also says how a network's input is normalised, as an `Architecture` does."""

    @property
    def mean(self) -> tuple[float, ...]: ...
    @property
    def std(self) -> tuple[float, ...]: ...


def shape_fields(shape: HasShape) -> dict[str, Any]:
    """Return the fields of an `InputShape`, as keyword arguments for another model with them."""
    return {name: getattr(shape, name) for name in InputShape.model_fields}
