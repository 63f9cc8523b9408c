"""What methods make of a trained run, set against the same worked out from its files."""

import pytest
import torch
from support.internals import context_of, history_of
from support.methods import SMALL
from support.runs import contents, model_hash, rounds_of, vector
from torch import tensor
from torch.testing import assert_close

import fu_flower
from fu_flower import Run
from fu_flower.store.model import Model
from fu_flower.strategies import (
    FedKDU,
    FedRecovery,
    HistoryKind,
    Method,
    NoT,
)


def by_hand(method, prepared, tmp_path, **values):
    """Return a method whose model has two weights and this history, and the model at its end."""
    run = Run(tmp_path / "by-hand", Run.open(prepared).record)
    history, start = history_of(run, rounds=0), torch.zeros(2)
    for number, updates in enumerate([([4.0, 0], [0.0, 0]), ([0.0, 2], [0.0, 2])], start=1):
        trained = {c: start + tensor(update) for c, update in zip("10", updates, strict=True)}
        history.record(number, start, trained, {"1": 0.25, "0": 0.75})
        start = 0.25 * trained["1"] + 0.75 * trained["0"]
    settings = fu_flower.settings.validate({"train.algorithm": "fedavg"} | values)
    strategy = method(
        context_of(run, "forget", None, {}, settings, leavers=("1",), history=history)
    )
    strategy.vectors.shapes, strategy.vectors.length = {"w": torch.Size([2])}, 2
    strategy.vectors._names = {"w": ["w"]}
    return strategy, Model(None, {"w": start, "running_var": tensor([9.0])})


def test_fedrecovery_subtracts_the_residuals_by_their_rounds_squared_lengths(prepared, tmp_path):
    # The steps are (1, 0) and (0, 2), and without the leaver (0, 0) and (0, 2). So q = (1/5, 4/5).
    strategy, model = by_hand(FedRecovery, prepared, tmp_path, **{"fedrecovery.sigma": 0})
    result = strategy.forget(None, model).weights
    assert_close(result, {"w": tensor([1 - 1 / 5, 2.0]), "running_var": tensor([9.0])})


def test_fedrecovery_allows_for_the_servers_rate_and_momentum(prepared, tmp_path):
    values = {"train.algorithm": "fedavgm", "train.server-learning-rate": 0.5}
    strategy, model = by_hand(FedRecovery, prepared, tmp_path, **values, **{"fedrecovery.sigma": 0})
    assert_close(strategy.forget(None, model).weights["w"], tensor([1 - 0.5 / 0.2 / 5, 2.0]))


def test_fedkdu_subtracts_all_that_the_leaver_added(prepared, tmp_path):
    strategy, model = by_hand(FedKDU, prepared, tmp_path)
    assert_close(strategy.subtract(model.weights)["w"], tensor([1 - 1.0, 2 - 0.5]))


def test_not_negates_the_first_layers_weight_alone(prepared):
    run = Run.open(prepared)
    weights = run.model().weights
    flipped = NoT(context_of(run, "forget")).negate(weights)
    assert_close(flipped, weights | {"backbone.0.weight": -weights["backbone.0.weight"]})


def test_continue_is_more_rounds_without_the_leaver(prepared, monkeypatch):
    started = []
    monkeypatch.setattr(
        Method, "recover", lambda *a, go=Method.recover: started.append(a[2].hash) or go(*a)
    )
    before = model_hash(prepared)
    fu_flower.forget(prepared, "1", "continue")
    assert started == [before]
    assert [line["clients"] for line in rounds_of(prepared, "continue")] == [list("0234")] * 2


def test_the_stored_updates_add_up_to_the_model(prepared):
    history, momentum = (
        history_of(Run.open(prepared)),
        Run.open(prepared).settings.train.server_momentum,
    )
    weights, velocity, total = history.start(), 0, 0
    for stored in history.rounds():
        update = sum(s * history.update(stored.number, c) for c, s in stored.shares.items())
        mean, velocity, total = weights + update, momentum * velocity + update, total + update
        weights = weights + velocity
    assert_close(weights, vector(Run.open(prepared).model()))
    assert_close(sum(history.latest(HistoryKind.SUMS, c) for c in "01234"), total)
    last = sum(s * history.latest(HistoryKind.LAST_MODELS, c) for c, s in stored.shares.items())
    assert_close(last, mean)


def test_federaser_starts_from_the_retained_clients_first_updates(prepared):
    history = history_of(Run.open(prepared))
    shares = {c: share for c, share in next(history.rounds()).shares.items() if c != "1"}
    mean = sum(share * history.update(1, c) for c, share in shares.items()) / sum(shares.values())
    run = fu_flower.forget(prepared, "1", "federaser", {"federaser.interval": 3})
    assert_close(vector(run.model()), history.start() + mean)


def test_knot_rolls_back_to_just_before_the_leavers_first_round(tmp_path):
    values = {"train.prepare-for": "knot", "train.fraction": 0.2, "knot.clusters": 1}
    run = fu_flower.train(tmp_path, SMALL | values | {"train.rounds": 6})
    stages = (
        rounds_of(p.parent, "knot original cluster 1") for p in tmp_path.rglob("metrics.jsonl")
    )
    drawn = [line["clients"][0] for lines in stages for line in lines]
    leaver = list(dict.fromkeys(drawn))[-1]
    fu_flower.forget(run, leaver, "knot")
    redone = [line["round"] for line in rounds_of(tmp_path, "knot cluster 1")]
    assert redone == list(range(drawn.index(leaver) + 1, 7))
    assert 1 not in redone


@pytest.mark.parametrize(
    ("method", "kinds"),
    [
        ("continue", set()),
        ("federaser", {"first-round"}),
        ("fedrecovery", {"updates"}),
        ("fedkdu,pga", {"sums", "last-models"}),
    ],
)
def test_training_stores_only_what_is_needed_and_says_so_first(method, kinds, tmp_path, capsys):
    run = fu_flower.train(tmp_path / "a", SMALL | {"train.prepare-for": method})
    printed = capsys.readouterr().err
    assert {p.name for p in run.path.glob("history/*/")} - {"rounds"} == kinds
    plain = fu_flower.train(tmp_path / "b", SMALL | {"train.prepare-for": "retrain"})
    assert model_hash(run) == model_hash(plain)
    if kinds:
        assert printed.index("of disk") < printed.index("train: 1 of 3")
        kilobytes = float(printed.partition("up to ")[2].partition(" kB")[0])
        assert 1000 * kilobytes == pytest.approx(history_of(run).size(), rel=0.05)


def test_training_is_refused_when_the_updates_will_not_fit(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 1000}))
    with pytest.raises(fu_flower.BadInput, match=r"of disk, and 1\.0 kB are free"):
        fu_flower.train(tmp_path, SMALL | {"train.prepare-for": "fedrecovery"})


def test_the_history_survives_a_lost_checkpoint(prepared, prepared_once):
    max(prepared.glob("checkpoints/round-*")).unlink()
    fu_flower.train(prepared)
    again, before = (list(contents(p / "history").items()) for p in (prepared, prepared_once))
    assert sorted(digest for _, digest in again) == sorted(digest for _, digest in before)


@pytest.mark.parametrize("method", ["mode", "fedosd", "federaser", "pga", "knot"])
def test_an_interrupted_method_resumes_to_the_same_weights(method, prepared, monkeypatch):
    values = {"federaser.interval": 1}
    rows = fu_flower.compare(prepared, "1", method, values | {"audit.retrainings": 0})["rows"]
    save, saved = Model.save, []

    def interrupted(model, path, **options):
        saved.append(path)
        if len(saved) == 2 + (method == "mode") * 2:
            raise KeyboardInterrupt
        save(model, path, **options)

    monkeypatch.setattr(Model, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fu_flower.forget(prepared, "1", method, values)
    assert model_hash(fu_flower.forget(prepared, "1", method, values)) == rows[-1]["model_hash"]


def test_a_purge_takes_all_that_was_prepared_and_compared(prepared):
    fu_flower.compare(prepared, "0", "knot,pga")
    fu_flower.forget(prepared, "1", "federaser")
    fu_flower.report(prepared)
    derived = fu_flower.status(prepared)["requests"][0]["derived"]
    assert derived.keys() >= {"stored updates", "comparisons", "methods' own originals", "reports"}
    fu_flower.purge(prepared)
    for gone in ("history/*", "**/clusters.json", "comparisons/*", "report*"):
        assert not list(prepared.glob(gone))
    assert fu_flower.train(prepared, {"train.rounds": 4}).rounds == 4
    with pytest.raises(fu_flower.BadInput, match="only the first request"):
        fu_flower.forget(prepared, "2", "fedrecovery")
