"""No cached result outlives what it was made from."""

import shutil
import sys
import types

import numpy as np
import pytest
from safetensors.torch import save_file
from support.methods import SMALL
from support.runs import model_hash, rounds_of

import fu_flower
from fu_flower import RunFailed, testing
from fu_flower.store.model import Model
from fu_flower.strategies.baselines import knot

PLAIN = SMALL | {"forget.method": "retrain", "train.rounds": 2}
CELL = """
from fu_flower import ClientConfig, Method, Need
from fu_flower.clients.training import train_locally
from fu_flower.models import cross_entropy
from fu_flower.settings import Options

SCALE = 1.0

def loss(network, batch):
    return SCALE * 2 * cross_entropy(network, batch)

def handler(node, instruction):
    return train_locally(node, instruction, loss)

class Mine(Method):
    name = "mine"
    needs = frozenset({Need.LEAVER_ONLINE})
    epochs = 1

    def forget(self, grid, original):
        return self.at_leavers(grid, original, ClientConfig(handler, 0.01, self.epochs))
"""
NETWORK = """
from torch import nn

def make(channels):
    return nn.Sequential(nn.Conv2d(channels, 4, 3, stride=4), nn.ReLU(), nn.Flatten())
"""


@pytest.fixture(scope="module")
def run_once(tmp_path_factory):
    return fu_flower.train(tmp_path_factory.mktemp("run"), PLAIN).path


@pytest.fixture
def run(run_once, tmp_path):
    return shutil.copytree(run_once, tmp_path / "run")


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Write a user's module, and make the next import read it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def write(name, text):
        (tmp_path / f"{name}.py").write_text(text)
        names.add(name)
        for written in names:
            sys.modules.pop(written, None)

    yield write
    for name in names:
        sys.modules.pop(name, None)


def hashes(run, method, values=None):
    """Return the hash of each row of a comparison, and then that of the request's result."""
    rows = fu_flower.compare(run, "1", method, values)["rows"][1:]
    return [
        *(row["model_hash"] for row in rows),
        model_hash(fu_flower.forget(run, "1", method, values)),
    ]


def all_differ(before, after):
    return all(old and new and old != new for old, new in zip(before, after, strict=True))


@pytest.mark.parametrize(
    "edited",
    [
        CELL.replace("0.01", "0.02"),
        CELL.replace("epochs = 1", "epochs = 2"),
        "SCALE = 3.0",
        "def loss(network, batch): return -cross_entropy(network, batch)",
    ],
    ids=["method", "attribute", "constant", "function"],
)
def test_a_method_that_is_edited_in_a_notebook(edited, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "notebook", notebook := types.ModuleType("notebook"))
    exec(CELL, vars(notebook))
    before = hashes(run, "notebook:Mine")
    trained = len(rounds_of(run, "mine leaver"))
    exec(CELL, vars(notebook))
    assert (hashes(run, "notebook:Mine"), len(rounds_of(run, "mine leaver"))) == (before, trained)
    exec(edited, vars(notebook))
    assert all_differ(before, hashes(run, "notebook:Mine"))


@pytest.mark.parametrize(
    "named",
    ["theirs.handler", "late()", '"theirs:handler"'],
    ids=["imported", "imported-late", "by-name"],
)
def test_an_edited_handler_in_another_module(named, run, write_module):
    method = CELL.replace("ClientConfig(handler", f"ClientConfig({named}")
    late = "def late():\n    from theirs import handler\n    return handler\n"
    write_module("theirs", CELL)
    write_module("mine", method + ("import theirs\n" if "." in named else late))
    before = hashes(run, "mine:Mine")
    write_module("theirs", CELL.replace("SCALE = 1.0", "SCALE = 3.0"))
    assert all_differ(before, hashes(run, "mine:Mine"))


def test_an_edited_model_factory(tmp_path, write_module):
    write_module("network", NETWORK)
    run = fu_flower.train(tmp_path / "run", PLAIN | {"model.name": "network:make"}).path
    before = hashes(run, "retrain", {"audit.retrainings": 1})
    write_module("network", NETWORK.replace("ReLU", "Tanh"))
    assert all_differ(before, hashes(run, "retrain", {"audit.retrainings": 1}))


def test_an_edited_file_of_pretrained_weights(tmp_path):
    save_file(testing.backbone(1).state_dict(), file := tmp_path / "start.safetensors")
    run = fu_flower.train(tmp_path / "run", PLAIN | {"model.weights": file}).path
    before = hashes(run, "retrain", {"audit.retrainings": 1})
    save_file(testing.backbone(1).state_dict(), file)
    assert all_differ(before, hashes(run, "retrain", {"audit.retrainings": 1}))


def test_edited_server_data(tmp_path):
    def write(seed):
        images = np.random.default_rng(seed).integers(256, size=(20, 16, 16), dtype=np.uint8)
        np.savez(tmp_path / "server.npz", images=images, labels=np.arange(20) % 10)

    run = fu_flower.train(tmp_path / "run", PLAIN | {"forget.method": "fedkdu"}).path
    write(0)
    before = hashes(run, "fedkdu", values := {"server.data": tmp_path / "server.npz"})
    write(1)
    assert all_differ(before, hashes(run, "fedkdu", values))


def test_rounds_that_a_redo_discarded_stay_discarded(run):
    result = model_hash(fu_flower.forget(run, "1", "retrain"))
    fu_flower.train(run, {"train.rounds": 3})
    fu_flower.forget(run, "1", "continue", force=True)
    again = fu_flower.forget(run, "1", "retrain")
    assert (model_hash(again), again.rounds, len(rounds_of(run, "train"))) == (result, 2, 2)


@pytest.fixture
def trained_on_after_a_failure(tmp_path):
    values = PLAIN | {"train.prepare-for": "fedrecovery,federaser,pga"}
    run = fu_flower.train(tmp_path / "run", values).path
    with pytest.raises(RunFailed):
        fu_flower.forget(run, "1", "support.methods:NotFinite")
    return fu_flower.train(run, {"train.rounds": 3}).path


@pytest.mark.parametrize("method", ["fedrecovery", "federaser", "pga"])
def test_updates_are_stored_until_a_request_is_applied(method, trained_on_after_a_failure):
    run = fu_flower.forget(trained_on_after_a_failure, "1", method)
    assert run.record.requests[0].state == "applied"
    assert fu_flower.purge(run)[0]["erased"]["stored updates"] == 1


def test_a_gap_in_the_stored_updates_is_told_beforehand(trained_on_after_a_failure):
    (trained_on_after_a_failure / "history/rounds/000003.json").unlink()
    listed = {method["name"]: method for method in fu_flower.methods(trained_on_after_a_failure)}
    assert (listed["fedrecovery"]["possible"], listed["pga"]["possible"]) == (False, True)


def test_knot_without_validation_data_says_how_it_chooses(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(knot, "assign", lambda points, _: [0, 0, 1, 1, 1][: len(points)])
    values = PLAIN | {"data.validation": 0, "forget.method": "knot"}
    run = fu_flower.forget(fu_flower.train(tmp_path, values), "1")
    assert "serves the one with the most training samples" in caplog.text
    sizes = [sum(run.members[client].examples for client in clients) for clients in ("02", "34")]
    candidates = run.path.glob(f"**/cluster-{np.argmax(sizes) + 1}/round-000002.safetensors")
    assert run.model().hash in {Model.load(path).hash for path in candidates}
