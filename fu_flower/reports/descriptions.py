"""Says how the report names and prints each metric and statistic, known to this release or not."""

from dataclasses import dataclass

from fu_flower.store.audit_metrics import METRICS, RETAINED_TEST, STATISTICS

TRACE = "trace"
CANARY_P = "canary_p"
_UNITS = {TRACE: "trace", CANARY_P: "p-value"}


@dataclass(frozen=True)
class Description:
    """What readers are told of a metric or a statistic.

    Attributes:
        title: Its name for readers.
        meaning: The sentence that explains it.
        unit: How `text.amount` prints it.
        group: The part of the report that shows it.
        limited_below: Whether its margin applies below retraining's value.
        limited_above: Whether its margin applies above that value.
    """

    title: str
    meaning: str = ""
    unit: str = "number"
    group: str = "retained"
    limited_below: bool = True
    limited_above: bool = True


def describe_metric(name: str) -> Description:
    """Return a metric's description, or a bare one for a metric of another release."""
    if (metric := METRICS.get(name)) is None:
        return Description(name)
    unit = _UNITS.get(name, metric.unit)
    return Description(
        metric.title, metric.meaning, unit, metric.group, limited_above=not metric.one_sided
    )


def describe_statistic(name: str) -> Description:
    """Return the description of one of a row's `statistics`."""
    if name == RETAINED_TEST:
        return describe_metric(name)
    if (statistic := STATISTICS.get(name)) is None:
        return Description(name, "", "trace", "trace")
    return Description(statistic.title, statistic.meaning, "trace", "trace", statistic.is_two_sided)
