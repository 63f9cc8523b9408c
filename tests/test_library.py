"""What the Python functions return, and the forms in which every setting can be given."""

import json
import os
import shutil

import pytest
from flwr.clientapp import ClientApp
from support.methods import SMALL
from support.runs import ROOT, pairs, rounds_of

import fu_flower
from fu_flower import Run
from fu_flower.settings import as_flat, validate


def test_the_main_job_returns_its_run(tmp_path):
    values = SMALL | {"forget.client": "3", "forget.method": "retrain"}
    run = fu_flower.run(tmp_path / "run", values)
    assert (os.fspath(run), run.path) == (str(tmp_path / "run"), tmp_path / "run")
    assert (list(run.members), run.rounds, run.settings.train.batch_size) == (list("0124"), 3, 8)
    (request,) = run.status()["requests"]
    assert (request["state"], request["verdict"]) == ("applied", "forgotten")
    assert request["hash_before"] != request["hash_after"] == run.model().hash
    assert (run.path / "report.html").exists()


def partition(client):
    return []


def test_add_forgetting_leaves_an_app_its_own_training():
    app = ClientApp()
    fu_flower.add_forgetting(app, data=partition)
    app.train()(lambda message, context: message)  # Flower refuses a second handler.


@pytest.mark.parametrize("name", ["applied", "purged"])
def test_a_stored_run_takes_a_second_request_and_one_purge_takes_both(name, tmp_path):
    run = shutil.copytree(ROOT / "tests/formats/1" / name, tmp_path / "run")
    before = fu_flower.train(run, {"train.rounds": 4}).model().hash
    after = fu_flower.forget(run, 2, "retrain", ticket="REQ-2").model()
    assert (after.ancestry, rounds_of(run, "retrain")[-1]["clients"]) == ({"0"}, ["0"])
    original, _, unlearned = fu_flower.audit(run)["rows"]
    assert (original["model_hash"], unlearned["model_hash"]) == (before, after.hash)
    assert "REQ-2" in fu_flower.report(run).read_text("utf-8")

    plans = []
    assert fu_flower.purge(run, confirm=lambda plan: bool(plans.append(plan))) == []
    assert [request.id for request in plans[0].requests] == ["1", "2"]
    assert all(trace.path.exists() and trace.kind for trace in plans[0].traces)
    first, second = fu_flower.purge(run)
    assert (first["ticket"], first["clients"]) == ("REQ-1", ["1"])
    assert (second["ticket"], second["verdict"]) == ("REQ-2", unlearned["verdict"])
    requests = fu_flower.status(run)["requests"]
    assert [(request["state"], request["derived"]) for request in requests] == [("purged", {})] * 2
    assert Run.open(run).model().hash == after.hash


def test_the_version_is_shown(fu):
    assert fu("--version")[:2] == (0, f"fu-flower {fu_flower.__version__}\n")


def test_every_setting_takes_its_default_as_an_argument_and_in_a_preset(fu, tmp_path):
    def word(value):
        if isinstance(value, list):
            return ",".join(map(str, value))
        return "" if value is None else str(value).lower()

    defaults = as_flat(validate({}))
    lines = (f"{key} = {json.dumps(value)}" for key, value in defaults.items() if value is not None)
    (preset := tmp_path / "preset.toml").write_text("\n".join(lines))
    expected = fu("data", "--json")[:2]
    assert fu("data", "--json", preset)[:2] == expected
    assert fu("data", "--json", *pairs({k: word(v) for k, v in defaults.items()}))[:2] == expected
