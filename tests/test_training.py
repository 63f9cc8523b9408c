import errno
import json
import shutil
from pathlib import Path

import pytest
import torch
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import Strategy
from support.internals import context_of, train_on
from support.runs import FAST, PLAIN_SGD, checkpoint, model_hash, rounds_of

import fu_flower
from fu_flower import Run, RunFailed, client_app
from fu_flower.clients import training
from fu_flower.engine import LocalTrainer
from fu_flower.runtime.inline import InlineGrid, simulated_nodes
from fu_flower.store.model import Model
from fu_flower.strategies import make_trainer

NORMED = FAST | {"model.name": "support.backbones:normed"}


def train(out, values):
    return fu_flower.train(out, values, progress=False)


def spoil(monkeypatch, change):
    """Let `change` see each client's result before it is summed."""
    run = LocalTrainer.run

    def spoiled(*arguments):
        for trained in run(*arguments):
            change(trained)
            yield trained

    monkeypatch.setattr(training.LocalTrainer, "run", spoiled)


@pytest.mark.parametrize("method", ["zerofu", "retrain"])
def test_training_learns(tmp_path, method):
    longer = {"data.limit": 600, "train.rounds": 12, "train.epochs": 2}
    run = train(tmp_path, FAST | longer | {"forget.method": method})
    assert run.record.architecture.conditioned == (method == "zerofu")
    assert (tmp_path / "labels.json").exists() == (method == "zerofu")
    assert rounds_of(run, "train")[-1]["val_acc"] > 0.7


@pytest.mark.parametrize("values", [FAST, NORMED], ids=["cnn", "dropout"])
def test_nodes_and_cores_do_not_change_the_weights(tmp_path, values):
    values = values | {"train.fraction": 0.75}
    hashes = set()
    for nodes, cores in ((1, 1), (1, 2), (3, 1), (6, 2)):
        grid, out = (
            InlineGrid(client_app.app, simulated_nodes(nodes)),
            tmp_path / f"{nodes}-{cores}",
        )
        hashes.add(model_hash(train_on(grid, out, values | {"engine.cores": cores})))
    assert len(hashes) == 1
    assert model_hash(train(tmp_path / "other", values | {"seed": 1, "data.seed": 0})) not in hashes


def test_a_fraction_of_the_clients_trains_and_makes_the_ancestry(tmp_path):
    run = train(tmp_path, FAST | {"data.clients": 10, "train.fraction": 0.2, "train.rounds": 3})
    sampled = [tuple(line["clients"]) for line in rounds_of(run, "train")]
    assert [len(clients) for clients in sampled] == [2, 2, 2]
    assert len(set(sampled)) > 1
    assert run.model().ancestry == {client for clients in sampled for client in clients}


def test_the_round_is_the_mean_by_size_batch_norm_statistics_included(tmp_path, monkeypatch):
    results = []
    spoil(monkeypatch, results.append)
    model = train(tmp_path, NORMED | {"train.rounds": 1}).model()
    total = sum(len(result.workload) for result in results)
    assert len({len(result.workload) for result in results}) > 1
    for name, value in model.weights.items():
        mean = sum(result.weights[name] * len(result.workload) / total for result in results)
        torch.testing.assert_close(
            value, mean if value.is_floating_point() else mean.round().long()
        )


def test_a_client_that_returns_nan_is_refused_by_name(tmp_path, monkeypatch, caplog):
    spoil(monkeypatch, lambda r: r.workload.name == "2" and r.weights["head.bias"].fill_(torch.nan))
    run = train(tmp_path / "on", FAST)
    assert "round 1 goes on without client 2" in caplog.text
    assert run.model().is_finite()
    assert run.model().ancestry == {"0", "1", "3"}
    with pytest.raises(RunFailed, match=r"round 1.*train\.quorum.*client 2"):
        train(tmp_path / "strict", FAST | {"train.quorum": 1})


def test_a_rate_that_diverges_fails_and_can_be_corrected(tmp_path):
    with pytest.raises(RunFailed, match=r"round 1: 0 of 4.*train\.lr"):
        train(tmp_path, FAST | {"train.lr": 1e30})
    assert fu_flower.status(tmp_path)["rounds"] == 0
    assert train(tmp_path, FAST).rounds == 2


def test_a_model_that_raises_fails_with_the_client_and_its_message(tmp_path):
    with pytest.raises(RunFailed, match=r"clients 0, 1, 2, 3: ValueError: not in training mode"):
        train(tmp_path, FAST | {"model.name": "support.backbones:Raises"})
    assert Run.open(tmp_path).rounds == 0


@pytest.mark.parametrize("damage", ["none", "checkpoint", "metrics"])
def test_resuming_ends_like_an_unbroken_run(trained, tmp_path, damage):
    if damage == "checkpoint":
        last = checkpoint(trained / "checkpoints")
        last.write_bytes(last.read_bytes()[:-100])
    if damage == "metrics":
        with (trained / "metrics.jsonl").open("a") as file:
            file.write('{"stage": "train", "rou')
    train(trained, {"train.rounds": 4})
    whole = train(
        tmp_path / "whole",
        FAST
        | {
            "train.rounds": 4,
            "train.schedule-rounds": 2,
            "train.restarts": "2",
            "train.restart-rates": "0.2",
        },
    )
    assert model_hash(trained) == model_hash(whole)
    lines = (trained / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["round"] for line in lines] == [1, 2, 3, 4]


def test_the_rate_decays_after_the_first_round(trained, tmp_path):
    run = train(tmp_path / "decayed", FAST | {"train.lr-decay": 1e-9, "train.algorithm": "fedavg"})
    first = Model.load(checkpoint(trained / "checkpoints", 1))
    torch.testing.assert_close(run.model().weights, first.weights)


def test_the_strategy_runs_as_a_flower_strategy(trained):
    run = Run.open(trained)
    context = context_of(run, "train", trained / "rounds")
    strategy, seen = make_trainer(context), []
    arrays = ArrayRecord(strategy.fresh(run.record.architecture).weights)
    grid = InlineGrid(client_app.app, simulated_nodes(2))
    ours = strategy.start(grid, arrays, 2, evaluate_fn=lambda number, arrays: seen.append(number))
    flowers = Strategy.start(make_trainer(context), grid, arrays, 2)
    for result in (ours, flowers):
        torch.testing.assert_close(
            dict(result.arrays.to_torch_state_dict()), run.model().weights, rtol=0, atol=0
        )
    assert seen == list(ours.train_metrics_clientapp) == [1, 2]


@pytest.mark.parametrize("command", ["train --out RUN train.rounds=3", "forget RUN --client 1"])
def test_a_full_disk_loses_nothing(fu, trained, tmp_path, monkeypatch, command):
    spare, before, write = (
        shutil.copytree(trained, tmp_path / "spare"),
        model_hash(trained),
        Path.write_bytes,
    )

    def fills_up(path, content):
        write(path, content[:100_000])
        if len(content) > 100_000:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fills_up)
        status, _, err = fu(*command.replace("RUN", str(trained)).split())
    assert (status, "The disk is full" in err, model_hash(trained)) == (1, True, before)
    assert not list(trained.rglob("*.partial"))
    assert [fu(*command.replace("RUN", str(run)).split())[0] for run in (trained, spare)] == [0, 0]
    assert model_hash(trained) == model_hash(spare) != before


def test_the_optimiser_and_its_decay_are_those_that_were_named(tmp_path):
    """A feature that is always 0 gets no gradient, so only the decay moves its weights."""
    values = (
        FAST | PLAIN_SGD | {"model.name": "support.backbones:Blind", "forget.method": "retrain"}
    )
    values |= {"train.optimiser": "adamw", "train.lr": 0.1, "train.batch-size": 1000}
    kept, decayed = (
        train(tmp_path / str(decay), values | {"train.weight-decay": decay}).model().weights
        for decay in (0, 2)
    )
    torch.testing.assert_close(decayed["head.weight"], kept["head.weight"] * (1 - 0.1 * 2) ** 2)
    coupled = train(
        tmp_path / "adam", values | {"train.optimiser": "adam", "train.weight-decay": 2}
    )
    assert not coupled.model().weights["head.weight"].allclose(decayed["head.weight"], atol=1e-3)
