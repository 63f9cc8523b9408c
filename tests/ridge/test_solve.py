"""The sums are exact, and the head is that of a ridge regression on the pooled features."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge
from support.closed_form import DIGITS, head, pooled

import fu_flower
from fu_flower.clients.ridge import features_of
from fu_flower.engine import Hardware
from fu_flower.models import build
from fu_flower.models.architecture import Architecture, FeatureSpec
from fu_flower.ridge import solve
from fu_flower.ridge.calibration import Candidates
from fu_flower.ridge.sums import LEVELS, FeatureSums, rounded, strips, zeros


def summed(features, labels, classes=4):
    sums = FeatureSums(zeros(features.shape[1] + 1, classes))
    sums.add(rounded(F.pad(features, (0, 1), value=1)), labels)
    return solve.Moments.of(sums.total())


def problem(noise, count=400, width=60):
    random = torch.Generator().manual_seed(0)
    features = torch.rand(count, width, generator=random) - 0.5
    scores = features[:, :4] + noise * torch.randn(count, 4, generator=random)
    return features, scores.argmax(dim=1)


def test_sums_of_the_largest_values_are_exact_and_come_out_again(gpu):
    random = torch.Generator().manual_seed(0)
    rows = (LEVELS - torch.randint(2, (5000, 300), generator=random)).to(torch.int8)
    labels, sums = torch.randint(3, (5000,), generator=random), FeatureSums(zeros(300, 3), gpu)
    sums.add(rows, labels)
    sums.add(rows[:7], labels[:7], -1)
    left = rows[7:].long()
    assert sums.total()["labels"].equal(left.T @ F.one_hot(labels[7:]))
    gram = left.T @ left
    assert all(part.equal(gram[a, b]) for a, b, part in strips(sums.total()["gram"], 300))


def test_a_runs_head_is_scikit_learns_on_the_pooled_features(tmp_path):
    run = fu_flower.train(tmp_path / "run", DIGITS | {"ridge.penalty": 0.1, "ridge.width": 300})
    features, labels = pooled(run)
    penalty = 0.1 * len(labels) * float(features[:, :-1].var(dim=0, correction=0).mean())
    central = Ridge(penalty).fit(features[:, :-1].numpy(), F.one_hot(labels).numpy())
    np.testing.assert_allclose(head(run)[:, :-1], central.coef_, atol=2e-4)
    np.testing.assert_allclose(head(run)[:, -1], central.intercept_, atol=1e-3)


def test_cross_validation_finds_the_best_penalty_and_shrinks_noise_more():
    penalties = []
    for noise in (0, 100):
        moments = summed(*problem(noise))
        errors = [solve.Fit(moments, 10 ** (step / 2)).error for step in range(-8, 9)]
        fit = solve.fit(moments, None)
        assert fit.error == min(errors)
        penalties.append(fit.penalty)
    assert penalties[1] > 30 * penalties[0]


@pytest.mark.parametrize("count", [1, 2, 12])
def test_fewer_samples_than_features_are_fitted(count):
    features, labels = problem(0, count, 200)
    fit = solve.fit(summed(features, labels), None)
    assert np.isfinite(fit.head(fit.default_noise)).all()
    scores = F.pad(features, (0, 1), value=1).numpy() @ fit.head(0)
    assert set(scores.argmax(1)) <= set(labels.tolist())


@pytest.mark.parametrize("penalty", [None, 1e-30])
def test_constant_features_give_the_classes_shares(penalty):
    labels = torch.tensor([0] * 30 + [2] * 10)
    fit = solve.fit(summed(torch.full((40, 9), 0.3), labels), penalty)
    scores = np.append(np.full(9, round(0.3 * LEVELS) / LEVELS), 1) @ fit.head(0)
    np.testing.assert_allclose(scores, [0.75, 0, 0.25, 0], atol=1e-4)


def test_calibration_recovers_the_scale_and_uses_a_prior_only_if_it_helps():
    random = torch.Generator().manual_seed(0)
    features = torch.randn(2000, 3, generator=random) / 4
    weights = {"head.weight": torch.eye(3), "head.bias": torch.zeros(3)}
    weights["prior"], shares = torch.full((3,), 1 / 3), torch.tensor([0.9, 0.05, 0.05])
    candidates, found = Candidates(None, True), []
    for offsets in (0, shares.log()):
        labels = (8 * features + offsets).softmax(1).multinomial(1, generator=random)[:, 0]
        found.append(candidates.best(candidates.terms(weights, features, labels, shares)))
    assert (found[0].scale, found[0].adaptation) == (pytest.approx(8, rel=0.2), 0)
    assert found[1].adaptation >= 0.9
    assert candidates.best(candidates.zeros()).accuracy is None


@pytest.mark.parametrize("in_integers", [False, True])
def test_sums_are_exact_at_the_largest_values(in_integers, monkeypatch):
    monkeypatch.setattr("fu_flower.ridge.sums.has_integer_products", lambda: in_integers)
    random = torch.Generator().manual_seed(0)
    rows = (254 * (torch.rand(5000, 260, generator=random) < 0.9) - 127).to(torch.int8)
    labels, sums = torch.arange(5000) % 3, FeatureSums(zeros(260, 3))
    sums.add(rows, labels)
    sums.add(rows[:7], labels[:7], -1)
    total, kept = sums.total(), rows[7:].double()
    for down, across, strip in strips(total["gram"], 260):
        assert strip.equal((kept.T @ kept)[down, across].long())
    assert total["labels"].equal((kept.T @ torch.eye(3).double()[labels[7:]]).long())


@pytest.mark.parametrize("kind", ["patches", "stages"])
def test_features_are_the_same_on_any_number_of_cores(kind):
    spec = FeatureSpec(kind=kind, width=256)
    shape = Architecture(backbone="cnn", channels=1, image_size=20, classes=3, features=spec)
    network, images = build(shape).eval(), torch.randint(256, (300, 20, 20, 1), dtype=torch.uint8)
    one, several = (features_of(network, images.split(8), 8, Hardware(workers=n)) for n in (1, 4))
    assert one.equal(several)
    assert len(one.unique(dim=0)) == 300
