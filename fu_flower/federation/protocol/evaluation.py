"""The payloads of an evaluation, in which clients count how a model classifies their samples."""

from collections.abc import Iterable
from statistics import fmean
from typing import Annotated, Literal

from pydantic import BaseModel, Field, NonNegativeInt

from fu_flower.federation.protocol.payloads import ModelInstruction, Reply

Rate = Annotated[float, Field(ge=0, le=1)]
Split = Literal["train", "validation", "test"]
View = Literal["personal", "general"]
"""The model under the client's own condition, or under none. For a plain model they are alike."""
VIEWS: tuple[View, ...] = ("personal", "general")


class Count(ModelInstruction):
    """Asks how the model classifies one `split`. Only the test split gets histograms of scores."""

    split: Split


class ClassCounts(BaseModel):
    """For each class: its samples, those that were classified correctly, and its predictions."""

    examples: list[NonNegativeInt]
    correct: list[NonNegativeInt]
    predicted: list[NonNegativeInt]

    def recalls(self) -> list[float | None]:
        """Return the accuracy on each class, or None for a class without samples."""
        return [c / n if n else None for c, n in zip(self.correct, self.examples, strict=True)]


class ViewCounts(BaseModel):
    """How one view of a model did at a client. `by_class` is None if the site withholds it."""

    correct: NonNegativeInt = 0
    balanced_accuracy: Rate | None = None
    auroc: Rate | None = None
    by_class: ClassCounts | None = None


class ClientCounts(BaseModel):
    """How a model did on a client's `examples`.

    `majority` of them belong to the commonest class of the client's training split.
    """

    examples: NonNegativeInt = 0
    majority: NonNegativeInt = 0
    personal: ViewCounts = ViewCounts()
    general: ViewCounts = ViewCounts()


class Counts(Reply):
    """Each client's counts.

    `tensors` holds a histogram of scores for each view, summed over the clients that disclose
    their classes. Its two rows are the cells and their counts.
    """

    by_client: dict[str, ClientCounts] = Field(default={})


def macro_average(rates: Iterable[float | None]) -> float | None:
    """Return the mean of the rates that exist, or None if none does."""
    known = [rate for rate in rates if rate is not None]
    return fmean(known) if known else None
