"""Holds the models of one audit, and what was measured of each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fu_flower.models.architecture import Architecture
from fu_flower.store.audit_metrics import METRICS
from fu_flower.store.audit_schema import Interval, Role
from fu_flower.store.model import Model


@dataclass(frozen=True)
class Family:
    """A kind of reference.

    Attributes:
        architecture: The references' network.
        start: The seed of the first weights that they share with the original, or None if each has
            its own.
        method: The name or `module:Class` of a method that learns at the server, if they do too.
        values: That method's own settings, as JSON.
    """

    architecture: Architecture
    start: int | None = None
    method: str = ""
    values: str = ""


@dataclass
class Measurements:
    """One model's metrics while they are gathered. One that is None has its cause in `reasons`."""

    metrics: dict[str, float | None] = field(default_factory=lambda: dict.fromkeys(METRICS))
    intervals: dict[str, Interval] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    domain_changes: dict[str, float] = field(default_factory=dict)
    client_changes: dict[str, float] = field(default_factory=dict)
    too_few: list[str] = field(default_factory=list)

    def record(self, metric: str, value: float, interval: Interval | None = None) -> None:
        """Set a metric's value and its 95% interval, which is widened to include the value."""
        self.metrics[metric] = value
        if interval:
            self.intervals[metric] = (
                min(float(interval[0]), value),
                max(float(interval[1]), value),
            )

    def mark_missing(self, reason: str, *metrics: str) -> None:
        """Give `reason` to each of `metrics` that has neither a value nor a reason yet."""
        for metric in metrics:
            if self.metrics[metric] is None:
                self.reasons.setdefault(metric, reason)


@dataclass
class AuditedModel:
    """A model with its part in an audit.

    Attributes:
        id: The name of its row.
        role: Whether it is the original, a reference, a method's result or a user's file.
        method: The method that made it, if one did.
        model: Its weights and architecture.
        checkpoints: The folder of its rounds, or None if it was made elsewhere.
        generated: The file of the generated images that it was trained on, if there are any.
        cost: The cost metrics that were counted while its method ran.
        family: The references that it is judged against, or that it is one of.
        stored_hash: That of its file, if it is scored with classes that the file lacks.
        relearned: The model after more training on retained data.
        relearning_failed: Whether too few clients could do that training.
        measurements: What has been measured of it.
    """

    id: str
    role: Role
    method: str | None
    model: Model
    checkpoints: Path | None = None
    generated: Path | None = None
    cost: dict[str, float] | None = None
    family: Family | None = None
    stored_hash: str | None = None
    relearned: Model | None = None
    relearning_failed: bool = False
    measurements: Measurements = field(default_factory=Measurements)


class ModelSet:
    """The models in order, the original first. Estimates refer to a model by its position here."""

    def __init__(self, models: Sequence[AuditedModel]) -> None:
        self.models = list(models)
        self.hashes = [audited.stored_hash or audited.model.hash for audited in models]

    def references(self, position: int) -> list[int]:
        """Return the positions of the references of that model's family, but not itself.

        Closed-form training repeats exactly, so its references may well be equal.
        """
        may_be_equal = self.models[position].model.architecture.features
        return [
            other
            for other, audited in enumerate(self.models)
            if audited.role == "reference"
            and audited.family == self.models[position].family
            and (other != position if may_be_equal else self.hashes[other] != self.hashes[position])
        ]

    def controls(self, position: int) -> list[int]:
        """Return the references that the original is set against when that model is judged."""
        return self.references(position if self.is_like_original(position) else 0)

    def is_like_original(self, position: int) -> bool:
        """Return whether that model's references train as the original did."""
        audited = self.models[position]
        is_plain = not (audited.family and audited.family.method)
        return is_plain and audited.model.architecture == self.models[0].model.architecture


_MASK = 100.0


def masked(original: AuditedModel, classes: Sequence[int]) -> AuditedModel:
    """Return the original with the logits of `classes` held down. A sound audit fails it."""
    bias = original.model.weights["head.bias"].clone()
    bias[list(classes)] -= _MASK
    model = original.model.updated({"head.bias": bias})
    name = original.id.replace("original", "masked")
    return AuditedModel(name, "control", None, model, family=original.family)
