"""The tests of single metrics, which explain a verdict and do not decide it."""

import numpy as np
import pytest

from fu_flower.audits.equivalence import equivalence_tests
from fu_flower.stats.estimate import Estimate

CLOSE = (0.30, 0.31, 0.32)


def rates(*wanted, samples=2000):
    """The original, the model and its references. Each gets the easiest samples right."""
    return Estimate.of_means((np.arange(samples) < np.array(wanted)[:, None] * samples) * 1.0)


@pytest.mark.parametrize(
    ("metric", "estimate", "outcome", "telling"),
    [
        ("forgotten_acc", rates(0.95, 0.32, *CLOSE), "within", True),
        ("forgotten_acc", rates(0.95, 0.95, *CLOSE), "beyond", True),
        ("forgotten_acc", rates(0.95, 0.0, *CLOSE), "beyond", True),
        ("forgotten_acc", rates(0.95, 0.425, *CLOSE), "unsure", True),
        ("forgotten_acc", rates(0.33, 0.31, *CLOSE), "within", False),
        ("forgotten_acc", rates(1, 0, 0, 0, 0, samples=12), "unsure", False),
        ("retained_acc", rates(0.9, 0.7, 0.9, 0.9, 0.9), "beyond", False),
        ("retained_acc", rates(0.9, 0.99, 0.9, 0.9, 0.9), "within", False),
    ],
)
def test_outcomes(metric, estimate, outcome, telling):
    (test,) = equivalence_tests({metric: estimate}, 1, [2, 3, 4], [2, 3, 4], 0.05)
    assert (test.outcome, test.telling) == (outcome, telling)
