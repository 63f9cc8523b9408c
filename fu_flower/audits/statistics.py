"""Computes the few statistics that a verdict rests on, and tests each against its margin.

docs/explanation/audit.md gives the reason for each constant.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from fu_flower.stats.distances import Distances
from fu_flower.stats.estimate import Estimate
from fu_flower.stats.trace import Measurement, Trace, distance, moderated, trace
from fu_flower.store.audit_metrics import RETAINED_TEST, STATISTICS
from fu_flower.store.audit_schema import EquivalenceTest, Outcome

HALF_WAY = 0.5
"""The trace that a model must be shown to lie below."""
_MOST_EXCUSED = 0.9
"""The most of the original's gap that is put down to the noise that a descendant keeps."""
_LEAST_SIGNAL = 0.75
"""The share of the original's gap that must be due to the leaver for a statistic to tell."""
LEAST_SAMPLES = 20
_NATS = 20.0
"""This factor turns `audit.margin` into the least gap in log-odds: 5 points become 1 nat."""
_SUSPECTED, _CERTIFIED, _PROVEN = 0.9, 0.95, 0.999
"""The one-sided levels at which a value raises doubt, excludes half-way, and counts as shown."""
_ROUNDING = 1e-9
_GROSS_LOSS = 5
"""No noise among the references excuses a loss of retained accuracy of this many margins."""


@dataclass
class Statistics:
    """The tests of one model.

    Attributes:
        harm: The test of retained accuracy, if that was measured.
        tests: The tests on the scale of the trace.
        certified: The names of those that show the model to be less than half-way to the original.
        missing: The names of those that should have run, and could not.
        unchanged: The names of those on which the model's scores are nearly the original's.
        could_tell: Whether more references might tell the original from retraining.
    """

    harm: EquivalenceTest | None = None
    tests: list[EquivalenceTest] = field(default_factory=list)
    certified: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    could_tell: bool = False

    def add(self, name: str, measured: Measurement, telling: bool, noise: float) -> bool:
        """Add a statistic's test, and return whether it is within its margin.

        One that is not `telling` can show no forgetting, and raises doubt only beyond its `noise`.
        """
        statistic = STATISTICS[name]
        size = abs(measured.value) if statistic.is_two_sided else measured.value
        outcome: Outcome = "within"
        if size > statistic.margin:
            if not telling and size <= noise:
                return False
            outcome = "beyond" if telling and size > measured.bound(_PROVEN) else "unsure"
        test = EquivalenceTest(
            metric=name,
            retrained=0.0,
            difference=measured.value,
            interval=measured.interval(),
            margin=statistic.margin,
            original_difference=1.0,
            telling=telling,
            outcome=outcome,
        )
        self.tests.append(test)
        return outcome == "within"

    def headline(self) -> EquivalenceTest | None:
        """Return the test whose value is the model's `trace`, if any tells the original apart.

        That is the one farthest from 0 among those that fail, and else among those that tell.
        """
        telling = [t for t in self.tests if t.telling and STATISTICS[t.metric].is_primary]
        failed = [t for t in self.tests if t.outcome != "within" and t.metric != "distance"]
        beyond = [test for test in failed if test.outcome == "beyond"]
        primary = [test for test in beyond if STATISTICS[test.metric].is_primary]
        chosen = primary or beyond or (telling and (failed or telling))
        return max(chosen, key=lambda test: abs(test.difference), default=None)


def trace_statistics(
    distances: Mapping[str, Distances],
    model: int,
    references: Sequence[int],
    controls: Sequence[int],
    margin: float,
) -> Statistics:
    """Test a model on each kind of score that the leavers returned.

    Models are given by their position. `controls` are the original's references, and `margin` is
    `audit.margin`.
    """
    statistics = Statistics()
    for name in (name for name in STATISTICS if name in distances):
        between, statistic = distances[name], STATISTICS[name]
        kept = [[n for n in some if n not in between.missing] for some in (references, controls)]
        if {0, model} & set(between.missing) or min(map(len, kept)) < 2:
            statistics.missing.append(name)
            continue
        nearest = min(between.squares[0][n] for n in kept[0])
        if between.squares[0][model] < statistic.unchanged_within**2 * nearest:
            statistics.unchanged.append(name)
        located = trace(between, model, *kept) if statistic.has_trace else None
        if located is None or located.gap < margin * (_NATS if statistic.in_log_odds else 1):
            continue
        is_measurable = distances["probability"].samples >= LEAST_SAMPLES
        telling = is_measurable and located.signal >= _LEAST_SIGNAL and located.bound(_PROVEN) < 1
        if not statistic.is_primary:
            kept_noise = min(_MOST_EXCUSED, 1 - located.signal * (1 - statistic.margin))
            statistics.add(name, located, telling, max(kept_noise, located.bound(_SUSPECTED)))
            continue
        statistics.could_tell |= is_measurable and located.signal >= HALF_WAY
        if located.signal >= HALF_WAY:
            is_within = statistics.add(name, located, telling, located.bound(_SUSPECTED))
            if telling and is_within and _is_below_half_way(located):
                statistics.certified.append(name)
        if name == "probability" and telling:
            apart = distance(between, model, kept[0], located)
            statistics.add("distance", apart, apart.bound(_PROVEN) < 1, apart.bound(0.975))
    return statistics


def harm_test(
    accuracy: Estimate, model: int, references: Sequence[int], margin: float
) -> EquivalenceTest:
    """Test whether a model's retained accuracy lies below the mean of its references.

    A loss beyond `margin` never passes. Noise only decides whether it is shown, or in doubt.
    """
    difference, sampling = accuracy.difference(model, references)
    values = [accuracy.contrast({n: 1})[0] for n in references]
    mean, count = fmean(values), len(values)
    spread = sum((value - mean) ** 2 for value in values) / max(1, count - 1)
    sampling += 1 / accuracy.samples**2  # Models that agree on all samples may differ on the next.
    among, freedom = moderated(spread, count, (margin / 2) ** 2)
    measured = Measurement(difference, max(among, sampling**0.5), freedom)
    shown = min(measured.bound(0.995), max(_GROSS_LOSS * margin, 3 * sampling**0.5))
    outcome: Outcome = "within"
    if -difference > margin + _ROUNDING:
        outcome = "beyond" if -difference > shown else "unsure"
    return EquivalenceTest(
        metric=RETAINED_TEST,
        retrained=mean,
        difference=difference,
        interval=measured.interval(),
        margin=margin,
        original_difference=accuracy.difference(0, references)[0],
        telling=False,
        outcome=outcome,
    )


def _is_below_half_way(measured: Trace) -> bool:
    return measured.value + measured.bound(_CERTIFIED) < HALF_WAY
