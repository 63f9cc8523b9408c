"""The rule, on made-up scores. The models are the original, the judged one and its references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fu_flower.audits.statistics import harm_test, trace_statistics
from fu_flower.audits.verdict import Facts, Loss, decide
from fu_flower.stats.distances import Distances
from fu_flower.stats.estimate import Estimate
from fu_flower.store.audit_metrics import STATISTICS

CLOSE = (0.30, 0.31, 0.32)
PASSED = (0.95, 0.32, *CLOSE)
IN_LOG_ODDS = (6, -2, -2.1, -2, -1.9)
RETURNED = (6, 6, -2.1, -2, -1.9)


def distances(means, samples):
    noise = np.random.default_rng(0).normal(size=(len(means), samples)) / 100
    noise[1] = noise[0] if means[0] == means[1] else noise[1]
    return Distances.between(np.array(means, float)[:, None] + noise)


def verdict(probability=PASSED, retained=None, samples=100, facts=None, **others):
    references = list(range(2, len(probability)))
    by_score = {"probability": probability} | others
    by_score = {name: distances(means, samples) for name, means in by_score.items()}
    statistics = trace_statistics(by_score, 1, references, references, 0.05)
    wanted = np.array(retained or [0.9] * len(probability))[:, None]
    if references:
        accuracy = Estimate.of_means((np.arange(2000) < 2000 * wanted) * 1.0)
        statistics.harm = harm_test(accuracy, 1, references, 0.05)
    return decide(statistics, Facts(len(references), 0.05, 10, **facts or {}))


def lost(accuracy):
    return {"loss": Loss(accuracy, accuracy - 0.02)}


FRESH, ALONE = {"is_fresh": True}, (0.95, 0.32)


@pytest.mark.parametrize(
    ("given", "expected", "why"),
    [
        ({}, "forgotten", "The trace is 0.0"),
        ({"probability": (0.95, 0.95, *CLOSE)}, "not-forgotten", "The trace is 1.00"),
        ({"probability": (0.95, 0.63, *CLOSE)}, "not-forgotten", "The trace is 0.50"),
        ({"probability": (0.95, 0.0, *CLOSE)}, "not-forgotten", "overshooting"),
        ({"log_odds": (6, 2, -2.1, -2, -1.9)}, "not-forgotten", "The trace is 0.50"),
        ({"raw_log_odds": (6, -30, -2.1, -2, -1.9)}, "not-forgotten", "overshooting"),
        ({"backdoor": (0.9, 0.6, 0, 0, 0)}, "not-forgotten", "backdoor"),
        ({"backdoor_log_odds": (6, -7, -2.1, -2, -1.9)}, "not-forgotten", "overshooting"),
        ({"general": RETURNED}, "not-forgotten", "no client's condition"),
        ({"relearned": RETURNED}, "not-forgotten", "After more training"),
        ({"refitted": RETURNED}, "not-forgotten", "last layer refitted"),
        ({"relearned": IN_LOG_ODDS, "refitted": IN_LOG_ODDS}, "forgotten", "The trace"),
        ({"refitted": (1, 1, -9, 0, 9)}, "inconclusive", "nearly the original"),
        ({"pattern": (0, 0.4, 1, -1, 1)}, "inconclusive", "nearly the original"),
        ({"pattern": (0, 0.6, 1, 1, 1)}, "forgotten", "The trace"),
        # What could not run, or shows nothing.
        ({"relearned": (6, np.nan, -2.1, -2, -1.9)}, "inconclusive", "could not run"),
        ({"relearned": (np.nan, -2, -2.1, -2, -1.9)}, "inconclusive", "could not run"),
        ({"probability": (0.33, 0.31, *CLOSE)}, "inconclusive", "Nothing tells"),
        ({"samples": 12}, "inconclusive", "Nothing tells"),
        ({"probability": (0.95, 0.3, 0.3)}, "inconclusive", "One retraining"),
        ({"probability": ALONE}, "inconclusive", "no retraining"),
        ({"facts": {"all_leavers": False}}, "inconclusive", "leaver connected"),
        # Noise.
        ({"probability": (0.95, 0.71, 0.05, 0.3, 0.55)}, "inconclusive", "max-retrainings=6"),
        ({"probability": (0.95, 0.3, 0.05, 0.3, 0.55)}, "inconclusive", "max-retrainings=6"),
        ({"probability": (0.95, 0.5, 0.24, 0.3, 0.36)}, "inconclusive", "too thin"),
        ({"retained": (0.9, 0.65, 0.7, 0.8, 0.9)}, "inconclusive", "Retained accuracy"),
        ({"retained": [0.12] * 5}, "inconclusive", "chance"),
        ({"facts": {"weakness": "chance"}}, "inconclusive", "hardly learnt"),
        ({"facts": {"weakness": "condition"}}, "inconclusive", "learnt little"),
        # Harm, whatever the lineage.
        ({"retained": (0.9, 0.7, 0.9, 0.9, 0.9)}, "damaged", "20.0 points below"),
        ({"retained": (0.9, 0.86, 0.9, 0.9, 0.9)}, "forgotten", "The trace"),
        ({"retained": (0.9, 0.99, 0.9, 0.9, 0.9)}, "forgotten", "The trace"),
        ({"retained": (0.9, 0.1, 0.9, 0.9, 0.9), "facts": FRESH}, "damaged", "80.0 points"),
        ({"retained": (0.9, 0.1, 0.5, 0.7, 0.9), "facts": FRESH}, "damaged", "60.0 points"),
        ({"probability": ALONE, "facts": FRESH | lost(0.5)}, "damaged", "since the original"),
        ({"probability": ALONE, "facts": FRESH | lost(0.08)}, "forgotten", "ancestry"),
        ({"probability": ALONE, "facts": FRESH | lost(0.11)}, "inconclusive", "been harmed"),
        ({"retained": (1, 0.922, 1, 1, 1)}, "inconclusive", "7.8 points below"),
        ({"retained": (1, 0.94, 1, 1, 1), "facts": FRESH}, "inconclusive", "been harmed"),
        ({"retained": (1, 0.95, 1, 1, 1)}, "forgotten", "The trace"),
        ({"probability": ALONE, "facts": lost(0.08)}, "damaged", "since the original"),
        ({"facts": FRESH | {"is_outdone": True} | lost(0.08)}, "damaged", "since the original"),
        ({"facts": {"is_outdone": True}}, "inconclusive", "imported original"),
        # Canaries.
        ({"probability": ALONE, "facts": {"canary_p": 0.004}}, "not-forgotten", "canaries"),
        ({"probability": ALONE, "facts": {"canary_p": 0.6}}, "inconclusive", "alone does not"),
        ({"facts": {"canary_p": 0.004}}, "not-forgotten", "canaries"),
        ({"facts": FRESH | {"canary_p": 0.004}}, "forgotten", "ancestry"),
        ({"facts": FRESH | {"canary_p": 1 / 20_000}}, "not-forgotten", "canaries"),
    ],
)
def test_verdicts(given, expected, why):
    judged = verdict(**given)
    assert (judged.verdict, why in judged.reason) == (expected, True), judged.reason


def test_only_a_verdict_that_references_could_settle_is_open():
    assert verdict((0.95, 0.5, 0.24, 0.3, 0.36)).is_open
    assert verdict((0.33, 0.31, 0.3, 0.32)).is_open
    assert not verdict((0.33, 0.31, *CLOSE)).is_open
    assert not verdict().is_open
    assert not verdict(facts={"weakness": "chance"}).is_open


@given(st.lists(st.floats(0, 1), min_size=2, max_size=7), st.floats(0.5, 3))
def test_no_model_half_way_to_the_original_or_beyond_is_forgotten(values, place):
    original, *references = values
    model = np.mean(references) + place * (original - np.mean(references))
    assert verdict((original, model, *references)).verdict != "forgotten"


@given(st.lists(st.floats(0.4, 1), min_size=2, max_size=6), st.floats(0.052, 0.3), st.booleans())
def test_no_noise_lets_a_loss_beyond_the_margin_pass(references, loss, is_fresh):
    retained = (0.9, np.mean(references) - loss, *references)
    probability = (0.95, 0.32, *np.linspace(0.3, 0.32, len(references)))
    judged = verdict(probability, retained, facts={"is_fresh": is_fresh})
    assert judged.verdict in ("damaged", "inconclusive")


@given(st.lists(st.floats(-9, 9), min_size=4, max_size=7), st.sampled_from(sorted(STATISTICS)))
def test_no_noise_widens_the_margin_of_a_trace(scores, name):
    references = list(range(2, len(scores)))
    by_score = dict.fromkeys({"probability", name} - {"distance"}, distances(scores, 100))
    for test in trace_statistics(by_score, 1, references, references, 0.05).tests:
        assert test.margin == STATISTICS[test.metric].margin
        assert test.outcome != "within" or test.difference <= test.margin
