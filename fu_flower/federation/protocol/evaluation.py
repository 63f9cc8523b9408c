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

    def subject(self) -> object:
        return self.split


class ViewCounts(BaseModel):
    """How one view of a model did at a client."""

    correct: NonNegativeInt = 0
    balanced_accuracy: Rate | None = None
    auroc: Rate | None = None


class ClientCounts(BaseModel):
    """How a model did on a client's `examples`.

    `majority` of them belong to the commonest class of the client's training split.
    """

    examples: NonNegativeInt = 0
    majority: NonNegativeInt = 0
    personal: ViewCounts = ViewCounts()
    general: ViewCounts = ViewCounts()


class Counts(Reply):
    """Each client's counts, and whether the node `discloses` classes.

    A site that keeps its own figures gives only its number of `examples`, and `has_figures` is
    False. If it discloses classes, `sums` has two terms for each view. `classes` counts each
    class's samples, the correctly classified ones and its predictions, in three rows. `scores` is
    a histogram.
    """

    by_client: dict[str, ClientCounts] = Field(default={})
    has_figures: bool = True
    discloses: bool = False


def recalls(examples: Iterable[int], correct: Iterable[int]) -> list[float | None]:
    """Return the accuracy on each class, or None for a class without samples."""
    return [
        right / count if count else None for count, right in zip(examples, correct, strict=True)
    ]


def macro_average(rates: Iterable[float | None]) -> float | None:
    """Return the mean of the rates that exist, or None if none does."""
    known = [rate for rate in rates if rate is not None]
    return fmean(known) if known else None
