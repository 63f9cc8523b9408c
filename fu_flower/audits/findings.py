"""What was measured of one model."""

from dataclasses import dataclass, field

from fu_flower.architecture import Architecture
from fu_flower.protocol import Tally

METRICS = (
    "retained_acc",
    "forgotten_acc",
    "forgotten_acc_as_retained",
    "asr",
    "asr_as_retained",
    "mia_auc",
    "domain_inconsistency",
    "seconds",
    "rounds_to_converge",
    "seconds_to_converge",
)


@dataclass
class Findings:
    """A model's figures. One that is None has its cause in `reasons`."""

    model_hash: str
    architecture: Architecture
    ancestry: frozenset[str]
    metrics: dict[str, float | None] = field(default_factory=lambda: dict.fromkeys(METRICS))
    intervals: dict[str, list[float]] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    domains: dict[str, float] = field(default_factory=dict)

    def record_rate(self, metric: str, tally: Tally, if_empty: str, repeats: int = 1) -> None:
        """Note a rate with its 95% Wilson interval. Each sample was counted `repeats` times."""
        from scipy.stats import binomtest

        self.metrics[metric] = tally.rate
        if tally.rate is None:
            self.reasons[metric] = if_empty
            return
        samples = tally.total // repeats
        interval = binomtest(round(tally.rate * samples), samples).proportion_ci(method="wilson")
        low, high = min(interval.low, tally.rate), max(interval.high, tally.rate)
        self.intervals[metric] = [float(low), float(high)]
