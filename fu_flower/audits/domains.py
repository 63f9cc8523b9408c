"""Domain inconsistency (Eq. 3 of FedSycle): how unevenly the retained domains were affected."""

from collections.abc import Iterable
from statistics import pvariance

from fu_flower.audits.findings import Findings

_LEAST_CHANGE = 0.01


def inconsistency(changes: Iterable[float], overall: float) -> float:
    """Return the variance of the domains' changes in accuracy, each relative to the overall one."""
    return pvariance([abs(change / overall) for change in changes])


def note_inconsistency(model: Findings, original: Findings) -> dict[str, float]:
    """Record the DI of `model`, and return each domain's change since `original`."""
    changes = {name: model.domains[name] - was for name, was in original.domains.items()}
    overall = (model.metrics["retained_acc"] or 0) - (original.metrics["retained_acc"] or 0)
    if model is original:
        changes, reason = {}, "It is the change from this model that is measured."
    elif len(changes) < 2:
        reason = "The retained clients' test data has fewer than two domains."
    elif abs(overall) < _LEAST_CHANGE:
        reason = "It divides by the overall change in accuracy, which is under one point."
    else:
        model.metrics["domain_inconsistency"] = inconsistency(changes.values(), overall)
        return changes
    model.reasons["domain_inconsistency"] = reason
    return changes
