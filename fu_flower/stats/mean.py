"""The mean of repeated experiments, with its t-interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy.special import stdtrit


@dataclass(frozen=True)
class Mean:
    """A mean with the values' standard deviation, and the half-width of its 95% interval."""

    value: float
    deviation: float | None
    half_width: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> "Mean":
        """Return the mean of `values`. For a single value its spread is None."""
        if len(values) == 1:
            return cls(values[0], None, None)
        deviation, count = stdev(values), len(values)
        return cls(
            fmean(values), deviation, float(stdtrit(count - 1, 0.975)) * deviation / count**0.5
        )
