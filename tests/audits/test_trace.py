import numpy as np
import pytest

from fu_flower.stats.distances import Distances
from fu_flower.stats.trace import distance, trace

REFERENCES = [2, 3, 4, 5]


def scores(rng, place, samples=200):
    """The original, a model at `place`, and four retrainings, with noise on classes and samples."""
    effect = np.linspace(0, 4, samples)
    noise = (
        0.3 * rng.normal(size=(6, 4)).repeat(samples // 4, 1) + rng.normal(size=(6, samples)) / 4
    )
    return np.array([1, place, 0, 0, 0, 0])[:, None] * effect + noise


def test_the_distances_give_what_the_samples_would():
    by_model = scores(np.random.default_rng(0), 0.4)
    mean, noise = by_model[2:].mean(axis=0), by_model[2:].var(axis=0, ddof=1).mean()
    square = np.mean((by_model[0] - mean) ** 2) - noise / 4
    along = ((by_model - mean) * (by_model[0] - mean)).mean(axis=1)
    variance = (3 * along[2:].var(ddof=1) / square**2 + 2 * noise / square / 4) / 5
    measured = trace(Distances.between(by_model), 1, REFERENCES, REFERENCES)
    assert measured.value == pytest.approx((along[1] - noise / 4) / square)
    assert (measured.error, measured.freedom) == (pytest.approx((variance * 5 / 4) ** 0.5), 5)
    assert (measured.gap, measured.signal) == pytest.approx((square**0.5, 1 - noise / square))
    assert trace(Distances.between(by_model), 0, REFERENCES, REFERENCES).value == pytest.approx(1)


def test_pooling_leavers_equals_one_leaver_with_all_their_samples():
    by_model = scores(np.random.default_rng(0), 0.4)
    pooled = Distances.of_terms(
        sum(Distances.between(part).as_terms() for part in np.hsplit(by_model, [30]))
    )
    assert np.allclose(pooled.squares, Distances.between(by_model).squares)


@pytest.mark.parametrize("place", [0, 0.5, -1])
def test_the_interval_covers_the_true_place(place):
    rng = np.random.default_rng(1)
    traces = [
        trace(Distances.between(scores(rng, place)), 1, REFERENCES, REFERENCES) for _ in range(300)
    ]
    assert np.mean([measured.value for measured in traces]) == pytest.approx(place, abs=0.04)
    if place == 0:
        assert 0.93 < np.mean([low < 0 < high for low, high in (f.interval() for f in traces)]) < 1


def test_too_much_of_one_class_and_too_little_of_another_cancel_only_in_the_trace():
    by_model = np.random.default_rng(0).normal(size=(6, 100)) / 100
    by_model[0] += 1
    by_model[1] += np.repeat([1, -1], 50)
    distances = Distances.between(by_model)
    measured = trace(distances, 1, REFERENCES, REFERENCES)
    assert measured.value == pytest.approx(0, abs=0.02)
    assert distance(distances, 1, REFERENCES, measured).value == pytest.approx(1, abs=0.02)


def test_another_network_is_set_against_its_own_references():
    by_model = np.random.default_rng(0).normal(size=(6, 100)) / 100
    by_model += np.array([1, 5.5, 0, 0, 5, 5])[:, None]
    assert trace(Distances.between(by_model), 1, [4, 5], [2, 3]).value == pytest.approx(
        0.5, abs=0.02
    )
