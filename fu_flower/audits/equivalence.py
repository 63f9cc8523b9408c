"""Tests whether one metric of a model is equivalent to that of its references.

These tests are diagnostics. The verdict rests on those of `statistics.py`.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import fmean, variance

from scipy.special import stdtrit

from fu_flower.stats.estimate import Estimate, Interval
from fu_flower.store.audit_metrics import LEAVER_TESTS, METRICS, RETAINED_TEST
from fu_flower.store.audit_schema import EquivalenceTest, Outcome

NOISE_WIDTHS = 4.0
"""The margin is at least this many standard deviations of a retraining."""
AFFORDABLE = 1 / 3
"""Doubt about that deviation may widen the margin up to this share of the original's gap."""
NATS = 40.0
"""This factor turns `audit.margin` into the least margin for log-odds: 5 points become 2 nats."""
ENOUGH_REFERENCES = 3
ENOUGH_SAMPLES = 20


def equivalence_tests(
    estimates: Mapping[str, Estimate],
    model: int,
    references: Sequence[int],
    controls: Sequence[int],
    margin: float,
) -> list[EquivalenceTest]:
    """Return the test of each tested metric that the model and its references have."""
    made = (
        equivalence_test(metric, estimates[metric], model, references, controls, margin)
        for metric in (RETAINED_TEST, *LEAVER_TESTS)
        if metric in estimates
    )
    return [test for test in made if test]


def equivalence_test(
    metric: str,
    estimate: Estimate,
    model: int,
    references: Sequence[int],
    controls: Sequence[int],
    least: float,
) -> EquivalenceTest | None:
    """Test one metric of `model` against its `references`, or return None if either lacks it.

    Models are given by their position in `estimate`. Model 0 is the original, and `controls` are
    its references. `least` is the smallest margin for a rate.
    """
    references, controls = (
        [n for n in positions if estimate.values[n] is not None]
        for positions in (references, controls)
    )
    value = estimate.values[model]
    if value is None or not references:
        return None
    is_rate, one_sided = METRICS[metric].unit == "rate", METRICS[metric].one_sided
    least *= 1 if is_rate else NATS
    # A rate on which all samples agree shows no variance, though the next sample might differ.
    unseen = is_rate / estimate.samples**2
    spread, sampling = _noise(estimate, references)
    has_control = bool(controls) and estimate.values[0] is not None
    gap = estimate.difference(0, controls)[0] if has_control else None
    margin = max(
        least,
        NOISE_WIDTHS * (max(spread, sampling) + unseen) ** 0.5,
        min(_prediction_bound(spread, len(references)), AFFORDABLE * abs(gap or 0)),
    )
    difference, error = estimate.difference(model, references)
    interval = equivalence_interval(
        difference, error + unseen + spread / len(references), estimate.samples
    )

    # Few retrainings cannot show their own spread, so it takes a wider gap to count against one.
    few = len(references) < ENOUGH_REFERENCES
    bar = max(2 * margin, abs(gap or 0) / 2) if few else margin
    low, high = interval
    if one_sided:
        low, high = min(low, 0), min(high, 0)
    # However much retrainings differ, they do not excuse this much harm to the retained clients.
    is_harm = metric == RETAINED_TEST and difference < -2 * least
    outcome: Outcome = "unsure"
    if estimate.samples >= ENOUGH_SAMPLES:
        if low > bar or high < -bar:
            outcome = "beyond"
        elif -margin <= low and high <= margin and not is_harm:
            outcome = "within"
    exposure = -(gap or 0) if one_sided else abs(gap or 0)
    telling = exposure >= 2 * margin and estimate.samples >= ENOUGH_SAMPLES
    return EquivalenceTest(
        metric=metric,
        retrained=value - difference,
        difference=difference,
        interval=interval,
        margin=margin,
        original_difference=gap,
        telling=telling,
        outcome=outcome,
    )


def equivalence_interval(difference: float, error: float, samples: int) -> Interval:
    """Return the 90% interval of a difference whose variance is `error`.

    It lies within a margin if both one-sided t-tests pass at 5%.
    """
    half = float(stdtrit(max(1, samples - 1), 0.95)) * error**0.5
    return difference - half, difference + half


def _prediction_bound(spread: float, count: int) -> float:
    """Return how far from the mean of `count` retrainings another one lies, 99 times in 100."""
    return float(stdtrit(max(1, count - 1), 0.995)) * (spread * (1 + 1 / count)) ** 0.5


def _noise(estimate: Estimate, references: Sequence[int]) -> tuple[float, float]:
    """Return the variance between the retrainings, and what sampling alone would make of it."""
    if len(references) == 1:
        return 0.0, estimate.contrast({references[0]: 1})[1]
    paired = fmean(estimate.difference(a, [b])[1] for a, b in combinations(references, 2))
    return variance(estimate.contrast({n: 1})[0] for n in references), paired / 2
