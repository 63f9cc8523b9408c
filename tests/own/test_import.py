"""Forgetting in a model that stock Flower trained: within its own app, and by `fu import`."""

import runpy
import shutil
from contextlib import chdir

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.files import write_folders
from support.runs import ROOT

import fu_flower
from fu_flower import Run
from fu_flower.models import to_classifier
from fu_flower.runtime.simulation import new_scratch, running

APP = ROOT / "examples" / "own-app"
task = runpy.run_path(APP / "task.py")


@pytest.fixture(scope="module")
def own_run(tmp_path_factory, private_environment):
    """What the example leaves, after real Flower has run it."""
    folder, scratch = tmp_path_factory.mktemp("own"), new_scratch()
    app = shutil.copytree(APP, scratch / APP.name)
    config = (app / "pyproject.toml").read_text().replace('out = ""', f'out = "{folder / "run"}"')
    (app / "pyproject.toml").write_text(config)
    with chdir(folder), running(app, "num-supernodes=3", scratch, folder / "log") as supervisor:
        supervisor.wait()
    assert (folder / "run" / "report.html").exists(), (folder / "log").read_text()
    return Run.open(folder / "run")


@pytest.fixture
def two_of_three(tmp_path, monkeypatch):
    """Work beside the app's model, and the data of clients 0 and 1. Returns the settings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(APP)
    for client in "01":
        images, labels = task["partition"](client)[0].dataset[:150]
        write_folders(
            tmp_path / "scans" / client,
            ((images.movedim(1, -1) + 1) * 127.5).byte().numpy(),
            labels.tolist(),
        )
    given = "model.name=task:Net", "data.source=scans", "data.partition=natural", "runtime=inline"
    return [*given, "train.rounds=3", "train.optimiser=adam", "train.lr=0.003"]


def test_an_app_with_its_own_strategies_forgets(own_run):
    status = own_run.status()
    assert (status["ancestry"], status["requests"][0]["verdict"]) == (["0", "1"], "forgotten")


def test_a_stock_model_is_imported_without_its_leaver_and_exported(own_run, two_of_three, fu):
    stock = own_run.model(before=own_run.record.requests[0])
    theirs = to_classifier(stock.architecture, stock.weights)
    task["Net"]().load_state_dict(theirs)
    torch.save({"state_dict": theirs, "round": 3}, "stock.pt")
    status, _, error = fu("import", "stock.pt", "--client", "0,1,2", "--out", "run", *two_of_three)
    assert (status, "Client 2 is not there" in error) == (0, True), error
    assert fu_flower.status("run")["model_hash"] == stock.hash
    assert fu("forget", "run", "--client", 2, "--method", "zerofu")[0] == 2
    assert fu("forget", "run", "--client", 2, "--method", "not")[0] == 0
    original, *_, ours = fu_flower.audit("run", {"audit.retrainings": 1})["rows"]
    assert (original["metrics"]["retained_acc"] > 0.6, ours["verdict"] != "forgotten") == (
        True,
    ) * 2
    assert fu_flower.report("run").exists()

    fu_flower.export("run", "model")
    exported = load_file("model/classifier.safetensors")
    task["Net"]().load_state_dict(exported)
    assert any(
        value.equal(Run.open("run").model().weights["head.bias"]) for value in exported.values()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--client", "0", "model.name=cnn"], "Set model.name"),
        (["--client", "north"], "those that are: 0, 1"),
        (["--client", "0", "train.prepare-for=pga"], "nothing can be prepared"),
    ],
)
def test_a_bad_import_leaves_nothing(arguments, message, two_of_three, fu, tmp_path):
    save_file(task["Net"]().state_dict(), "net.safetensors")
    status, _, error = fu("import", "net.safetensors", "--out", "run", *two_of_three, *arguments)
    assert (status, message in error, (tmp_path / "run").exists()) == (2, True, False), error
