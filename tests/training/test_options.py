"""Schedules, clipping, class weights, and keeping the best round."""

import pytest
import torch
from support.runs import FAST, checkpoint, model_hash, rounds_of

import fu_flower
from fu_flower import BadInput
from fu_flower.engine import LocalTrainer
from fu_flower.models import Vectors
from fu_flower.models.losses import label_corrections
from fu_flower.settings import validate
from fu_flower.store.model import Model
from fu_flower.strategies import FedAvg
from fu_flower.strategies.training.learning_rates import rate_factor

TINY = FAST | {"model.name": "fu_flower.testing:backbone", "forget.method": "retrain"}
TINY |= {"engine.cores": 1}


def train(out, values):
    return fu_flower.train(out, values, progress=False)


@pytest.mark.parametrize(
    ("values", "factors"),
    [
        ({"train.schedule": "constant"}, [1, 1, 1, 1, 1, 1]),
        ({"train.schedule": "linear"}, [1, 0.76, 0.52, 0.28, 0.04, 0.04]),
        ({"train.schedule": "step"}, [1, 1, 0.2, 0.04, 0.04, 0.04]),
        ({"train.schedule": "cosine"}, [1, 0.8594, 0.52, 0.1806, 0.04, 0.04]),
        ({"train.schedule": "linear", "train.warmup": 2}, [1 / 3, 2 / 3, 1, 0.52, 0.04, 0.04]),
    ],
)
def test_a_schedule_of_four_rounds(values, factors):
    settings = validate(values | {"train.final-lr": 0.04}).train
    assert [rate_factor(settings, n, 4) for n in range(1, 7)] == pytest.approx(factors, abs=1e-4)


def test_training_on_restarts_the_rate_and_a_retraining_repeats_the_rates(tmp_path, monkeypatch):
    rates, run = [], LocalTrainer.run

    def watched(self, start, workloads, lr):
        rates.append(lr)
        return run(self, start, workloads, lr)

    monkeypatch.setattr(LocalTrainer, "run", watched)
    train(tmp_path, TINY | {"train.schedule": "linear", "train.lr": 0.1, "train.final-lr": 0.05})
    train(tmp_path, {"train.rounds": 4})
    fu_flower.forget(tmp_path, "1")
    assert rates == pytest.approx(2 * [0.1, 0.0525, 0.015, 0.01])


def test_clipping_bounds_a_step(tmp_path):
    values = TINY | {"train.algorithm": "fedavg", "train.schedule": "constant", "train.lr": 0.5}
    lengths = {}
    for clip in (0, 0.01):
        run = train(tmp_path / str(clip), values | {"train.clip": clip, "train.batch-size": 1000})
        before = Model.load(checkpoint(run.path / "checkpoints", 1))
        flatten = Vectors(before.architecture).flatten
        lengths[clip] = (flatten(run.model().weights) - flatten(before.weights)).norm()
    assert 0 < lengths[0.01] <= 0.5 * 0.01 < lengths[0]


def test_balanced_weights_give_each_of_a_clients_classes_the_same_total():
    settings = validate({"train.class-weights": "balanced"})
    corrections = label_corrections(settings, torch.tensor([0, 0, 0, 2]), ["a", "b", "c"])
    assert corrections["class_weights"][[0, 2]].tolist() == pytest.approx([2 / 3, 2])
    assert corrections["log_prior"][0] == pytest.approx(corrections["log_prior"][2])


@pytest.mark.parametrize("method", ["retrain", "zerofu"])
def test_a_heavy_class_gets_a_higher_logit(tmp_path, method):
    def bias(name, weights):
        values = TINY | {"data.partition": "iid", "forget.method": method}
        run = train(tmp_path / name, values | {"train.class-weights": weights})
        return run.model().weights["head.bias"][7]

    assert bias("heavy", "7:20") > bias("even", "") + 0.01


@pytest.mark.parametrize(
    ("weights", "message"), [("seven:2", "class 'seven'"), ("7:0", "above 0"), ("2", "ill:5")]
)
def test_bad_class_weights_are_refused(tmp_path, weights, message):
    with pytest.raises(BadInput, match=message):
        train(tmp_path, TINY | {"train.class-weights": weights})
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.parametrize("interrupted", [False, True])
def test_the_best_round_by_validation_is_kept(tmp_path, monkeypatch, interrupted):
    values = TINY | {"train.schedule-rounds": 4}
    second = train(tmp_path / "second", values)
    accuracies = [0.3, 0.9, 0.4, *[KeyboardInterrupt] * interrupted, 0.5]

    def score(*_):
        if (accuracy := accuracies.pop(0)) is KeyboardInterrupt:
            raise KeyboardInterrupt
        return {"val_acc": accuracy}

    monkeypatch.setattr(FedAvg, "score", score)
    values |= {"train.rounds": 4, "train.keep": "best"}
    if interrupted:
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / "best", values)
    best = train(tmp_path / "best", values)
    assert (model_hash(best), best.rounds) == (model_hash(second), 4)
    assert rounds_of(best, "train")[-1]["kept_round"] == 2


def test_the_best_round_needs_a_validation_split(tmp_path):
    with pytest.raises(BadInput, match=r"data\.validation"):
        train(tmp_path, TINY | {"train.keep": "best", "data.validation": 0})
