"""The interface between the core and one kind of input, and the form in which that is stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, runtime_checkable

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter

from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import HUB

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor, nn

    from fu_flower.engine import Augmentation

GENERATED_SPREAD = 2.5
"""Generated numbers lie within this many standard deviations of the mean."""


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


@dataclass(frozen=True)
class Task(ABC):
    """Says how one kind of sample is read, stored, batched, given to a network and exported.

    A subclass is a frozen dataclass whose fields fix the shape of a sample. Samples are stored as
    the rows of one NumPy array. A batch holds some of those rows, unchanged, under `key`, and
    their classes under "label". A subclass must write the four abstract methods, and the other
    methods have defaults.

    Attributes:
        name: The task's key in `fu_flower.tasks.TASKS`.
        key: The name of the samples in a batch.
        reports_by_class: Whether an audit gives accuracy by class when the data has no domains.
    """

    name: ClassVar[str]
    key: ClassVar[str] = "input"
    reports_by_class: ClassVar[bool] = False

    @classmethod
    def from_shape(cls, shape: HasShape) -> Self:
        """Return the task whose `shape` this is."""
        return TypeAdapter(cls).validate_python(shape.task.values if shape.task else {})

    @property
    def shape(self) -> InputShape:
        """The task in the form that is stored and sent."""
        values = TypeAdapter(type(self)).dump_python(self, mode="json")
        return InputShape(task=TaskSpec(name=self.name, values=values))

    # Reading and storing samples

    @abstractmethod
    def read_file(self, file: Path) -> NDArray[Any]:
        """Return the one sample in `file`, in its stored form.

        Raises:
            OSError: If the file cannot be read.
            ValueError: If it holds no sample of this task.
        """

    @abstractmethod
    def blank_samples(self, count: int) -> NDArray[Any]:
        """Return `count` valid samples in their stored form, on which an export is traced."""

    def content(self, inputs: NDArray[Any]) -> NDArray[Any]:
        """Return the part of stored samples that identifies them, alike on every machine."""
        return inputs

    @property
    def sample_cost(self) -> int:
        """The factor by which a chunk of these samples is shortened so that it fits in memory."""
        return 1

    def merge(self, other: Task) -> InputShape:
        """Return the shape to which the data of two clients can both be brought.

        Raises:
            BadInput: If there is no such shape. By default the two must be equal.
        """
        if other != self:
            raise BadInput(
                f"One client holds {self}, and another {other}. Give all clients data of one form."
            )
        return self.shape

    def conform(self, inputs: NDArray[Any], held: Task, where: str) -> tuple[NDArray[Any], Task]:
        """Convert stored samples, so that a model of this task takes them.

        Args:
            inputs: The samples.
            held: The task in whose form they are.
            where: Their source, for an error message.

        Returns:
            The converted samples, and the task in whose form those are.

        Raises:
            BadInput: If they cannot be converted. By default the two tasks must be equal.
        """
        if held != self:
            raise BadInput(f"{where} holds {held}, and the model takes {self}. Give it that form.")
        return inputs, held

    # Feeding a network

    @abstractmethod
    def preprocess(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Return what the backbone takes for a batch.

        This runs within the training step and the exported program, so it must use only tensor
        operations, and no statistic of any client's data.
        """

    @property
    def scaled_width(self) -> int:
        """How many of the first columns of `preprocess`'s result the network standardises."""
        return 0

    @property
    def generated_shape(self) -> tuple[int, ...]:
        """The shape of a sample that a method generates, which `normalise` takes."""
        raise BadInput(
            f"Samples of the {self.name} task cannot be generated. Choose another method."
        )

    def with_normalisation(self, mean: Sequence[float], std: Sequence[float]) -> Self:
        """Return the task whose `preprocess` applies `model.mean` and `model.std`.

        Raises:
            BadInput: If the values do not suit the task. By default none do.
        """
        raise BadInput(f"The {self.name} task takes no model.mean or model.std. Leave them out.")

    def normalise(self, inputs: Tensor) -> Tensor:
        """Return what the backbone takes for generated `inputs`, which run from -1 to 1."""
        return inputs

    def augmentation(self, changes: Sequence[str]) -> Augmentation:
        """Return what makes the `changes` of `train.augment` to a batch of stored samples.

        Raises:
            BadInput: If the task does not offer one of them. By default it offers none.
        """
        raise BadInput(f"The {self.name} task has no augmentation. Leave out train.augment.")

    @abstractmethod
    def example_input(self, arguments: Mapping[str, int]) -> Tensor:
        """Return a preprocessed batch of two different samples, on which a backbone is tried.

        Args:
            arguments: What the backbone's factory was called with.
        """

    def network_for(self, name: str, weights: str | None) -> tuple[str, str | None]:
        """Return the backbone and its first weights, given `model.name` and `model.weights`."""
        return name, weights or (name if name.startswith(HUB) else None)

    def factory_name(self, model_name: str) -> str:
        """Return the part of `model.name` that names the backbone's factory."""
        return model_name

    def factory_arguments(self) -> dict[str, int]:
        """Return the keyword arguments, besides `classes`, that a backbone's factory may take."""
        return {}

    def feed(self, network: nn.Module) -> None:  # noqa: B027
        """Have a factory's network take the result of `preprocess`, if it wants another form."""

    def wrap_backbone(
        self, network: nn.Module, width: int, model_name: str, arguments: Mapping[str, int]
    ) -> tuple[nn.Module, int, bool]:
        """Fit the network that a factory made to this task's batches.

        Args:
            network: The factory's network, without its last layer.
            width: The number of features that it gives.
            model_name: The whole of `model.name`.
            arguments: What the factory was called with.

        Returns:
            A module that contains `network`, the number of its features, and whether the last
            layer of `network` would still fit those features.
        """
        return network, width, True

    def backbone_advice(self) -> str:
        """Return the sentences that tell a user how to mend a backbone that fails."""
        names = ", ".join(f"`{name}`" for name in (*self.factory_arguments(), "classes"))
        return f"A factory may take {names}."

    # Auditing and exporting

    def with_trigger(self, inputs: NDArray[Any]) -> NDArray[Any]:
        """Return a copy of stored samples that carries the trigger of the audit's backdoor.

        Raises:
            BadInput: If the task has no trigger, which is the default.
        """
        raise BadInput(f"The {self.name} task has no backdoor. Set audit.backdoor=false.")

    def canary(self, seed: bytes) -> NDArray[Any]:
        """Return one synthetic sample in its stored form, unlike real ones and other seeds'.

        It must depend on `seed` alone, and be the same on every machine.

        Raises:
            BadInput: If the task has no canaries, which is the default.
        """
        raise BadInput(f"The {self.name} task has no canaries. Leave out audit.canaries.")

    def still_images(self, inputs: NDArray[Any]) -> NDArray[Any] | None:
        """Return a uint8 image (H, W, C) of each stored sample, or None if they have none."""
        return None

    def describe(self, extra_inputs: Sequence[Task]) -> dict[str, Any]:
        """Return the entries of an export's `model.json` that say how to prepare a sample.

        Args:
            extra_inputs: The forms of the sample that the program takes after this one.
        """
        return {"preprocessing": TypeAdapter(type(self)).dump_python(self, mode="json")}


@dataclass(frozen=True)
class VectorTask(Task):
    """A task whose `preprocess` gives (N, features), for `mlp`, `linear` or a user's network."""

    @property
    @abstractmethod
    def features(self) -> int:
        """The length of a sample's vector."""

    @property
    def generated_shape(self) -> tuple[int, ...]:
        return (self.features,)

    def read_file(self, file: Path) -> NDArray[Any]:
        raise ValueError("the model takes the rows of a table")

    def example_input(self, arguments: Mapping[str, int]) -> Tensor:
        import torch

        return torch.linspace(-1, 1, 2 * self.features).view(2, -1)

    def network_for(self, name: str, weights: str | None) -> tuple[str, str | None]:
        return "mlp" if name == "cnn" else name, weights

    def factory_arguments(self) -> dict[str, int]:
        return {"features": self.features}

    def backbone_advice(self) -> str:
        return f"Use `mlp`, `linear` or your own network. {super().backbone_advice()}"
