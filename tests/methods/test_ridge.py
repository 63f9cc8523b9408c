import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge
from support.runs import FAST, everything_below, model_hash, places

import fu_flower
from fu_flower.clients import ridge as at_clients
from fu_flower.strategies.ridge import solve

VALUES = FAST | {"forget.method": "ridge", "data.limit": 600}


def sums(features, labels):
    ones = F.pad(features, (0, 1), value=1)
    return (ones.T @ ones)[tuple(torch.triu_indices(len(ones.T), len(ones.T)))], ones.T @ labels


def problem(noise):
    random = torch.Generator().manual_seed(0)
    features = torch.randn(80, 30, generator=random, dtype=torch.float64) + 3
    scores = features[:, :4] + noise * torch.randn(80, 4, generator=random)
    return features, F.one_hot(scores.argmax(dim=1)).double()


def test_it_is_scikit_learns_ridge_regression():
    features, labels = problem(0)
    weight, bias = solve(*sums(features, labels), 0.1)
    penalty = 0.1 * len(features) * float(features.var(dim=0, correction=0).mean())
    central = Ridge(penalty).fit(features.numpy(), labels.numpy())
    np.testing.assert_allclose(weight.T, central.coef_, atol=1e-9)
    np.testing.assert_allclose(bias, central.intercept_, atol=1e-9)


def test_cross_validation_shrinks_more_where_the_labels_are_noise():
    clean, noisy = (solve(*sums(*problem(noise)), None)[0].norm() for noise in (0, 100))
    assert noisy < clean / 3


def test_a_request_encodes_nothing(tmp_path, monkeypatch):
    run = fu_flower.train(tmp_path / "run", VALUES)
    sample = next(name for name, place in places(run).items() if place == ("2", "train"))
    with monkeypatch.context() as patch:
        patch.setattr(at_clients, "received_network", lambda *_: pytest.fail("it encoded"))
        fu_flower.forget(run, samples=sample)
        fu_flower.forget(run, "1")
    assert fu_flower.evaluate(run)["accuracy"] > 0.85

    monkeypatch.setenv("FU_CACHE", str(tmp_path / "empty"))
    unprepared = fu_flower.train(tmp_path / "other", VALUES | {"train.prepare-for": "retrain"})
    fu_flower.forget(fu_flower.forget(unprepared, "1"), samples=sample)
    assert model_hash(unprepared) == model_hash(run)


def test_no_sum_is_stored_and_an_erased_class_is_never_given(tmp_path):
    run = fu_flower.train(tmp_path / "run", VALUES | {"data.partition": "iid"})
    fu_flower.forget(run, classes="3")
    assert b'"gram"' not in everything_below(run.path)
    assert not fu_flower.Run.open(run).model().weights["head.weight"][3].any()
