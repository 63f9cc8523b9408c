"""The training algorithms, and the server optimiser's state."""

import shutil

import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flowers
from support.internals import history_of
from support.runs import FAST, checkpoint, model_hash

import fu_flower
from fu_flower import BadInput, Run, client_app
from fu_flower.engine import LocalTrainer, Schedule, Workload
from fu_flower.engine.hardware import Hardware
from fu_flower.models import Vectors
from fu_flower.runtime.inline import InlineGrid, simulated_nodes
from fu_flower.store.model import Model
from fu_flower.strategies import FedAvg, HistoryKind

TINY = FAST | {"model.name": "support.backbones:normed", "forget.method": "retrain"}
TINY |= {"audit.relearning-rounds": 1, "audit.features": 0, "train.schedule-rounds": 4}
ADAPTIVE = {"eta": 0.02, "beta_1": 0.8, "beta_2": 0.95, "tau": 0.002}


def train(out, values):
    return fu_flower.train(out, values, progress=False)


@pytest.fixture
def local_rounds(monkeypatch):
    """Each round's first weights, and every client's trained weights and number of samples."""
    rounds, run = [], LocalTrainer.run

    def watched(self, start, *arguments):
        rounds.append((start, []))
        for trained in run(self, start, *arguments):
            weights = {name: value.clone() for name, value in trained.weights.items()}
            rounds[-1][1].append((weights, len(trained.workload)))
            yield trained

    monkeypatch.setattr(LocalTrainer, "run", watched)
    return rounds


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FedAvg", {}),
        ("FedProx", {"proximal_mu": 0.5}),
        ("FedAvgM", {"server_learning_rate": 0.7, "server_momentum": 0.6}),
        ("FedAdam", ADAPTIVE),
        ("FedYogi", ADAPTIVE),
    ],
)
def test_an_algorithm_agrees_with_flowers_and_only_averages_batch_norm(
    tmp_path, local_rounds, name, options
):
    values = {f"train.{key}": value for key, value in options.items()}
    run = train(
        tmp_path, TINY | values | {"train.algorithm": name, "train.rounds": 3, "engine.cores": 1}
    )
    parameters = list(Vectors(run.record.architecture).shapes)
    theirs, grid = getattr(flowers, name)(**options), InlineGrid(client_app.app, simulated_nodes(4))

    def arrays(weights):
        return ArrayRecord({key: weights[key].contiguous() for key in parameters})

    ends = [start for start, _ in local_rounds[1:]] + [run.model().weights]
    assert len(ends) == 3
    for number, ((start, results), end) in enumerate(zip(local_rounds, ends, strict=True), 1):
        asked = theirs.configure_train(number, arrays(start), ConfigRecord(), grid)
        contents = (
            RecordDict({"arrays": arrays(weights), "metrics": MetricRecord({"num-examples": size})})
            for weights, size in results
        )
        replies = [Message(c, reply_to=m) for c, m in zip(contents, asked, strict=True)]
        expected = theirs.aggregate_train(number, replies)[0].to_torch_state_dict()
        for key in parameters:
            torch.testing.assert_close(end[key], expected[key].float(), atol=5e-6, rtol=1e-5)
        for key in (key for key in end if "running" in key):
            mean = sum(w[key] * size for w, size in results) / sum(size for _, size in results)
            torch.testing.assert_close(end[key], mean)


def test_fedprox_adds_the_proximal_term_to_the_loss():
    def loss(network, batch):
        return network(batch["input"]).square().mean()

    def pulled(network, batch):
        distance = sum((p - start[n]).square().sum() for n, p in network.named_parameters())
        return loss(network, batch) + 3 / 2 * distance

    def trained(loss, schedule):
        trainer = LocalTrainer(torch.nn.Linear(3, 2), loss, schedule, Hardware())
        return next(trainer.run(start, [Workload("a", samples, 0)], 0.1)).weights

    torch.manual_seed(0)
    start, samples = torch.nn.Linear(3, 2).state_dict(), {"input": torch.randn(12, 3)}
    ours = trained(loss, Schedule(2, 4, proximal_mu=3))
    torch.testing.assert_close(ours, trained(pulled, Schedule(2, 4)))
    assert not ours["weight"].allclose(trained(loss, Schedule(2, 4))["weight"], atol=1e-3)


def test_fedprox_is_fedavg_only_without_its_term(tmp_path):
    plain = model_hash(train(tmp_path / "plain", TINY | {"train.algorithm": "fedavg"}))
    for mu in (0, 1):
        values = TINY | {"train.algorithm": "fedprox", "train.proximal-mu": mu}
        assert (model_hash(train(tmp_path / str(mu), values)) == plain) == (mu == 0)


@pytest.mark.parametrize("name", ["fedavgm", "fedadam", "fedyogi", "support.algorithms:Momentum"])
def test_the_state_resumes_to_the_same_bits(tmp_path, name):
    values = TINY | {"train.algorithm": name}
    whole = train(tmp_path / "whole", values | {"train.rounds": 4})
    first = train(tmp_path / "parts", values).path
    stateless = shutil.copytree(first, tmp_path / "stateless")
    shutil.rmtree(stateless / "checkpoints" / "optimiser")
    assert model_hash(train(first, {"train.rounds": 4})) == model_hash(whole)
    assert model_hash(train(stateless, {"train.rounds": 4})) != model_hash(whole)


def test_the_users_class_is_an_algorithm_like_ours(tmp_path):
    users = train(tmp_path / "own", TINY | {"train.algorithm": "support.algorithms:Momentum"})
    assert model_hash(users) == model_hash(
        train(tmp_path / "ours", TINY | {"train.server-momentum": 0.5})
    )


def test_every_training_uses_the_runs_algorithm(tmp_path, monkeypatch):
    used, combine = {}, FedAvg.combine

    def watched(self, *arguments):
        used.setdefault(self.context.stage.name, set()).add(type(self).__name__)
        return combine(self, *arguments)

    monkeypatch.setattr(FedAvg, "combine", watched)
    fu_flower.run(tmp_path, TINY | {"train.algorithm": "fedyogi", "forget.recovery-rounds": 1})
    assert len(used) >= 5, "the original, retrain, recovery, a reference and relearning"
    assert set.union(*used.values()) == {"FedYogi"}


def test_a_request_drops_the_state_and_a_purge_leaves_none_of_the_leaver(tmp_path, monkeypatch):
    run = train(tmp_path, TINY | {"train.keep": "best"})
    assert checkpoint(tmp_path / "checkpoints" / "optimiser")
    first_states, combine = {}, FedAvg.combine

    def watched(self, *arguments):
        first_states.setdefault(self.context.folder, dict(self.optimiser_state))
        return combine(self, *arguments)

    monkeypatch.setattr(FedAvg, "combine", watched)
    fu_flower.forget(run, "1", method="continue", settings={"continue.rounds": 2})
    assert not list((tmp_path / "checkpoints").glob("*/*"))
    train(tmp_path, {"train.rounds": 4})
    assert list(first_states.values()) == [{}, {}]
    fu_flower.purge(run)
    kept = [Model.load(path) for path in tmp_path.rglob("*.safetensors")]
    assert {model.hash for model in kept if "1" in model.ancestry} == {model_hash(run)}


def test_the_clients_contributions_add_up_to_all_that_momentum_moved(tmp_path, local_rounds):
    values = {"train.prepare-for": "fedkdu", "data.public": 20, "train.server-learning-rate": 0.5}
    run = train(tmp_path, TINY | values | {"train.rounds": 5, "train.fraction": 0.5})
    history = history_of(run, {HistoryKind.SUMS}, momentum=run.settings.train.server_momentum)
    flatten = Vectors(run.record.architecture).flatten
    added = sum(part for part in map(history.contribution, run.members) if part is not None)
    moved = flatten(run.model().weights) - flatten(local_rounds[0][0])
    torch.testing.assert_close(0.5 * added, moved)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"train.algorithm": "fedadma"}, "fedadam"),
        ({"train.algorithm": "flwr.serverapp.strategy:FedAdam"}, "subclass of fu_flower.FedAvg"),
        ({"train.algorithm": "fedadam", "forget.method": "fedkdu"}, "fedkdu.*linear"),
        ({"train.algorithm": "fedyogi", "train.prepare-for": "fedrecovery"}, "fedrecovery.*linear"),
        (
            {"train.algorithm": "fedavgm", "forget.method": "support.plugins:Replay"},
            "plain averaging",
        ),
        ({"train.keep": "best", "train.prepare-for": "federaser"}, "train.keep=best"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, values, message):
    with pytest.raises(BadInput, match=message):
        train(tmp_path / "run", TINY | values)
    assert not (tmp_path / "run").exists()


def test_preparing_for_all_names_the_methods_that_the_algorithm_rules_out(tmp_path, caplog):
    values = {"train.algorithm": "fedadam", "train.prepare-for": "all", "train.rounds": 1}
    train(tmp_path, TINY | values | {"data.public": 20})
    assert "fedrecovery will not be possible" in caplog.text
    with pytest.raises(BadInput, match="linear"):
        fu_flower.forget(tmp_path, "1", method="fedrecovery")
    assert not Run.open(tmp_path).record.requests
