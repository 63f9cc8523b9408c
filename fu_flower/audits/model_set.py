"""The models of one audit, and what was found of each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fu_flower.store.audit_metrics import METRICS
from fu_flower.store.audit_schema import Interval, Role
from fu_flower.store.model import Model


@dataclass
class Measurements:
    """A model's figures. One that is None has its cause in `reasons`."""

    metrics: dict[str, float | None] = field(default_factory=lambda: dict.fromkeys(METRICS))
    intervals: dict[str, Interval] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    domain_changes: dict[str, float] = field(default_factory=dict)
    client_changes: dict[str, float] = field(default_factory=dict)

    def record(self, metric: str, value: float, interval: Interval | None = None) -> None:
        """Note a figure, and its 95% interval."""
        self.metrics[metric] = value
        if interval:
            self.intervals[metric] = (
                min(float(interval[0]), value),
                max(float(interval[1]), value),
            )

    def mark_missing(self, reason: str, *metrics: str) -> None:
        """Say why those of `metrics` that are missing are so, unless that is said already."""
        for metric in metrics:
            if self.metrics[metric] is None:
                self.reasons.setdefault(metric, reason)


@dataclass
class AuditedModel:
    """A model's part in an audit. `checkpoints` is where its rounds were saved, if it had any."""

    id: str
    role: Role
    method: str | None
    model: Model
    checkpoints: Path | None = None
    generated: Path | None = None
    cost: dict[str, float] | None = None
    relearned: Model | None = None
    measurements: Measurements = field(default_factory=Measurements)


class ModelSet:
    """The entries in order, the original first. Figures name a model by its position here."""

    def __init__(self, models: Sequence[AuditedModel]) -> None:
        self.models = list(models)
        self.hashes = [audited.model.hash for audited in models]

    def references(self, position: int) -> list[int]:
        """Return the retrainings with that model's architecture. It is never its own reference."""
        architecture = self.models[position].model.architecture
        return [
            other
            for other, audited in enumerate(self.models)
            if audited.role == "reference"
            and audited.model.architecture == architecture
            and self.hashes[other] != self.hashes[position]
        ]
