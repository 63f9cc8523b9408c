"""Domain inconsistency (Eq. 3 of FedSycle): how unevenly the retained domains were affected."""

from collections.abc import Iterable, Mapping
from statistics import pvariance

import numpy as np

from fu_flower.audits.model_set import Findings
from fu_flower.stats.estimate import Estimate

_LEAST_CHANGE = 0.01
_DRAWS = 2000


def inconsistency(changes: Iterable[float], overall: float) -> float:
    """Return the variance of the domains' changes in accuracy, each relative to the overall one."""
    return pvariance([abs(change / overall) for change in changes])


def note_inconsistency(findings: Findings, domains: Mapping[str, Estimate], model: int) -> None:
    """Record each domain's change since the original, and DI with a bootstrap interval."""
    measured = {name: estimate.difference(model, [0]) for name, estimate in domains.items()}
    findings.domain_changes = {name: change for name, (change, _) in measured.items()}
    if len(domains) < 2:
        reason = "The retained clients' test data has fewer than two domains."
        return findings.mark_missing(reason, "domain_inconsistency")
    changes, variances = np.array(list(measured.values())).T
    sizes = [estimate.samples for estimate in domains.values()]
    if abs(overall := float(np.average(changes, weights=sizes))) < _LEAST_CHANGE:
        reason = "It divides by the overall change in accuracy, which is under one point."
        return findings.mark_missing(reason, "domain_inconsistency")
    drawn = np.random.default_rng(0).normal(changes, variances**0.5, (_DRAWS, len(changes)))
    relative = np.abs(drawn / np.average(drawn, axis=1, weights=sizes, keepdims=True))
    low, high = np.quantile(relative.var(axis=1), [0.025, 0.975])
    findings.record("domain_inconsistency", inconsistency(changes.tolist(), overall), (low, high))
