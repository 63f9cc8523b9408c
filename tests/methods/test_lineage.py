"""The framework says where a model comes from, whatever its method claims."""

import shutil
from pathlib import Path

import pytest
from flwr.app import ArrayRecord, ConfigRecord
from support.internals import context_of
from support.methods import SMALL
from support.runs import checkpoint

import fu_flower
from fu_flower import ClientConfig, FedAvg, Run, RunFailed, client_app, testing
from fu_flower.clients.training import train
from fu_flower.store.model import Model

MEASURED = [
    *("Rewrapped", "Refilled", "Nudged", "Restarted", "SavedAndLoaded"),
    *("ReadsTheFile", "FreshButLoads"),
]
LEARNT = SMALL | {
    "model.name": "cnn",
    "data.limit": 600,
    "data.partition": "disjoint",
    "data.public": 0,
    "forget.method": "retrain",
    "train.rounds": 6,
    "train.epochs": 2,
    "train.lr": 0.1,
    "audit.retrainings": 1,
}


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    """A run whose leaver alone has two classes. It is audited, so its reference is cached."""
    run = fu_flower.run(tmp_path_factory.mktemp("learnt"), LEARNT | {"forget.client": "1"})
    original = fu_flower.audit(run)["rows"][0]["metrics"]
    assert min(original["retained_acc"], original["forgotten_acc"]) > 0.3
    return run.path


@pytest.fixture(scope="module")
def run_once(tmp_path_factory):
    return fu_flower.train(
        tmp_path_factory.mktemp("run"), SMALL | {"forget.method": "retrain"}
    ).path


@pytest.fixture
def run(run_once, tmp_path):
    return shutil.copytree(run_once, tmp_path / "run")


@pytest.mark.parametrize("fake", MEASURED)
def test_a_fake_is_judged_by_measurement(fake, learnt, tmp_path, fu):
    run = shutil.copytree(learnt, tmp_path / "run")
    fu_flower.forget(run, "1", f"support.fakes:{fake}", {"train.deadline": 60})
    assert fu_flower.status(run)["requests"][0]["in_ancestry"]
    row = fu_flower.audit(run)["rows"][-1]
    assert (row["basis"], row["verdict"] == "forgotten") == ("measured", False)


def test_a_fakes_receipt_says_that_the_leaver_remains(run):
    fu_flower.forget(run, "1", "support.fakes:Rewrapped")
    (receipt,) = fu_flower.purge(run)
    assert "descend from one that the leaver trained" in " ".join(receipt["remains"])


@pytest.mark.parametrize("fake", MEASURED)
def test_a_fake_fails_the_conformance_test(fake, tmp_path):
    with pytest.raises(AssertionError, match="claims not to derive from the leavers"):
        testing.check_method(f"support.fakes:{fake}", tmp_path, {"train.rounds": 1})


@pytest.mark.parametrize(
    "fake",
    [
        *("FreshButRewrapped", "FreshButRefilled", "FreshButReadsUpdates"),
        *("AsksTheLeaverItself", "LaundersInTraining"),
    ],
)
def test_a_fresh_start_cannot_get_at_the_original(fake, tmp_path):
    method = f"support.fakes:{fake}"
    run = fu_flower.train(tmp_path, SMALL | {"train.rounds": 1, "forget.method": method})
    with pytest.raises(RunFailed, match="starts afresh"):
        fu_flower.forget(run, "1")
    assert Run.open(run).pending


@pytest.mark.parametrize(("start", "holds_leaver"), [("fresh", False), ("original", True)])
def test_whether_fedsycle_starts_afresh_depends_on_its_settings(start, holds_leaver, run):
    values = {"fedsycle.alpha": 1, "fedsycle.start": start}
    assert ("1" in fu_flower.forget(run, "1", "fedsycle", values).model().ancestry) == holds_leaver


def needs_colour(node, instruction):
    assert instruction.config == {"colour": "red"}
    return train(node, instruction)


@pytest.mark.parametrize("is_fresh", [True, False])
def test_flowers_start_keeps_ancestry_and_hands_on_the_config(is_fresh, run, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    run = Run.open(run)
    context = context_of(run, "rounds", run.path / "rounds", {"0": run.members["0"]})
    trainer = FedAvg(context, ClientConfig("test_lineage:needs_colour"))
    start = trainer.fresh(run.architecture()) if is_fresh else run.model()
    with client_app.inline_grid() as grid:
        trainer.start(grid, ArrayRecord(start.weights), 1, None, ConfigRecord({"colour": "red"}))
    ancestry = Model.load(checkpoint(context.folder)).ancestry
    assert ancestry == set("0" if is_fresh else "01234")


def test_through_flower_a_fake_is_measured_and_a_fresh_one_refused(learnt, tmp_path):
    run = shutil.copytree(learnt, tmp_path / "run")
    methods = ["support.fakes:Refilled", "support.fakes:FreshButRefilled", "retrain"]
    compared = fu_flower.compare(run, "1", methods, {"runtime": "simulation"})
    rows = {row["method"]: row for row in compared["rows"] if row["role"] == "unlearned"}
    refilled, fresh, retrained = (rows[method] for method in methods)
    assert (refilled["basis"], refilled["verdict"] == "forgotten") == ("measured", False)
    assert "starts afresh" in fresh["reasons"]["verdict"]
    assert retrained["basis"] == "by-construction"


@pytest.mark.parametrize("file", ["model.safetensors", "classifier.safetensors"])
@pytest.mark.parametrize("method", ["retrain", "ridge", "knot"])
def test_an_export_keeps_its_lineage_as_pretrained_weights(file, method, tmp_path):
    values = SMALL | {
        "model.name": "support.backbones:classifier",
        "forget.method": method,
        "train.rounds": 1,
    }
    first = fu_flower.forget(fu_flower.train(tmp_path / "first", values), "2", "retrain")
    weights = fu_flower.export(first, tmp_path / "export").with_name(file)
    run = fu_flower.train(tmp_path / "run", values | {"model.weights": weights}).path
    for leaver, is_inherited in (("1", True), ("2", False)):
        copy = fu_flower.forget(shutil.copytree(run, tmp_path / leaver), leaver)
        row = fu_flower.audit(copy, {"audit.retrainings": 1, "audit.margin": 0.5})["rows"][-1]
        assert fu_flower.status(copy)["requests"][0]["in_ancestry"] == is_inherited
        assert row["verdict"] == ("inconclusive" if is_inherited else "forgotten")
