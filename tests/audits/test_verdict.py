import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fu_flower.audits.rows import equivalence_tests
from fu_flower.audits.verdict import judge
from fu_flower.stats.estimate import Estimate
from fu_flower.store.audit_metrics import LEAVER_TESTS


def rates(original, model, *references, samples=2000):
    """Each model gets the easiest samples right."""
    wanted = np.array([original, model, *references])[:, None]
    return Estimate.of_means((np.arange(samples) < wanted * samples).astype(float))


def verdict(**estimates):
    count = len(next(iter(estimates.values())).values)
    estimates = {"retained_acc": rates(*[0.9] * count)} | estimates
    references = list(range(2, count))
    return judge(equivalence_tests(estimates, 1, references, references, 0.05), len(references), 10)


CLOSE = (0.30, 0.31, 0.32)
PASSED = rates(0.95, 0.32, *CLOSE)


@pytest.mark.parametrize(
    ("estimates", "expected", "why"),
    [
        ({"forgotten_acc": PASSED}, "forgotten", "Within the margin"),
        ({"forgotten_acc": rates(0.95, 0.95, *CLOSE)}, "not-forgotten", "64.0 points above"),
        ({"forgotten_acc": rates(0.95, 0.0, *CLOSE)}, "not-forgotten", "31.0 points below"),
        ({"forgotten_acc": rates(0.95, 0.425, *CLOSE)}, "inconclusive", "too thin"),
        ({"forgotten_acc": rates(0.33, 0.31, *CLOSE)}, "inconclusive", "No test tells"),
        ({"forgotten_acc": rates(0.95, 0.3, 0.05, 0.3, 0.55)}, "inconclusive", "retrainings=5"),
        ({"forgotten_acc": rates(1, 0, 0, 0, 0, samples=12)}, "inconclusive", "leaver's data"),
        ({"forgotten_acc": rates(1, 0, 0, 0, 0, samples=1)}, "inconclusive", "leaver's data"),
        ({"forgotten_acc": rates(0.95, 0.5, 0.3)}, "inconclusive", "retrainings=3"),
        ({"forgotten_acc": rates(0.95, 0.9, 0.3)}, "not-forgotten", "above"),
        ({"forgotten_acc": PASSED, "retained_acc": rates(*[0.12] * 5)}, "inconclusive", "chance"),
        (
            {"forgotten_acc": PASSED, "retained_acc": rates(0.9, 0.65, 0.7, 0.8, 0.9)},
            "inconclusive",
            "Retained",
        ),
        (
            {"forgotten_acc": PASSED, "confidence_general": rates(0.4, 0.4, *CLOSE)},
            "inconclusive",
            "exactly as sure",
        ),
        ({"retained_acc": rates(*[0.9] * 5)}, "inconclusive", "retained data alone"),
        (
            {"forgotten_acc": PASSED, "mia_auc": rates(0.5, 0.05, 0.5, 0.5, 0.5)},
            "not-forgotten",
            "Membership AUC is 45.0 points below",
        ),
        (
            {"forgotten_acc": PASSED, "retained_acc": rates(0.9, 0.7, 0.9, 0.9, 0.9)},
            "damaged",
            "Retained accuracy is 20.0 points below",
        ),
        (
            {"forgotten_acc": PASSED, "retained_acc": rates(0.9, 0.85, 0.9, 0.9, 0.9)},
            "inconclusive",
            "Retained accuracy",
        ),
        (
            {"forgotten_acc": PASSED, "retained_acc": rates(0.9, 0.99, 0.9, 0.9, 0.9)},
            "forgotten",
            "Within the margin",
        ),
    ],
)
def test_verdicts(estimates, expected, why):
    judged = verdict(**estimates)
    assert (judged.verdict, why in judged.reason) == (expected, True), judged.reason


def test_one_silent_leaver_of_several_keeps_the_verdict_open():
    estimates = {"retained_acc": rates(*[0.9] * 5), "forgotten_acc": PASSED}
    tests = equivalence_tests(estimates, 1, [2, 3, 4], [2, 3, 4], 0.05)
    assert judge(tests, 3, 10, all_leavers=True).verdict == "forgotten"
    assert judge(tests, 3, 10, all_leavers=False).verdict == "inconclusive"


@given(st.sampled_from(LEAVER_TESTS), st.lists(st.floats(0, 1), min_size=2, max_size=5))
@example("agreement", [0.8, 0.5, 0.5])
def test_the_original_is_never_forgotten_whatever_its_figures(metric, values):
    original, *references = values
    assert verdict(**{metric: rates(original, original, *references)}).verdict != "forgotten"
