"""The manual's calls in Python, and a run folder that the release wrote."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.clientapp import ClientApp
from PIL import Image
from safetensors.torch import load_file
from torch import nn

import fu_flower
from fu_flower import Run
from fu_flower.models import restore
from fu_flower.store.model import Model
from release.surface import SMALL, lines

STORED = Path(__file__).parents[1] / "formats" / "1"


def classifier(channels, size, classes):
    layers = nn.Linear(channels * size**2, 16), nn.ReLU(), nn.Linear(16, classes)
    return nn.Sequential(nn.Flatten(), *layers)


def partition(client):
    return [(torch.zeros(1, 16, 16), int(client))]


def test_the_main_job_and_its_export_in_plain_pytorch(tmp_path):
    values = SMALL | {"forget.client": "3", "forget.method": "retrain"}
    run = fu_flower.run(tmp_path / "run", values, progress=False)
    assert (os.fspath(run), run.path) == (str(tmp_path / "run"), tmp_path / "run")
    assert (list(run.members), run.pending, run.rounds) == (["0", "1", "2"], None, 2)
    assert (run.settings.train.batch_size, run.architecture().classes) == (8, 10)
    (request,) = run.record.requests
    assert (request.id, request.leavers, request.state) == ("1", ["3"], "applied")
    assert run.model(before=request).hash == request.hash_before
    assert Model.load(run.result_path(request)).hash == run.status()["model_hash"]
    assert Run.find(tmp_path) is None
    assert (run.path / "report.html").exists()
    assert fu_flower.audit(run)["rows"][-1]["verdict"] == "forgotten"

    weights = fu_flower.export(run, tmp_path / "model", client=0)
    Image.linear_gradient("L").save(photo := tmp_path / "photo.png")
    about = json.loads(weights.with_name("model.json").read_bytes())
    net = torch.export.load(weights.with_name("model.pt2")).module()
    image = Image.open(photo).convert(about["preprocessing"]["mode"])
    copies = (np.array(image.resize((n, n), Image.BILINEAR)) for n in about["input_sizes"])
    logits = net(*(torch.from_numpy(np.atleast_3d(copy))[None] for copy in copies))
    (predicted,) = fu_flower.predict(run, photo, client=0)
    assert predicted["probability"] == pytest.approx(logits.softmax(1).max().item(), abs=1e-4)
    assert predicted["label"] == about["classes"][logits.argmax()]
    restored = restore(run.architecture(), load_file(weights)).state_dict()
    assert all(value.equal(restored[name]) for name, value in run.model().weights.items())


def test_a_model_of_ones_own_is_imported_and_handed_back(tmp_path):
    net = classifier(1, 16, 10)
    values = SMALL | {"model.name": "release.test_library:classifier", "not.recovery-rounds": 1}
    run = fu_flower.import_model(net.state_dict(), range(4), tmp_path / "run", values)
    fu_flower.export(run, tmp_path / "model")
    exported = load_file(tmp_path / "model" / "classifier.safetensors")
    assert all(exported[name].equal(value) for name, value in net.state_dict().items())
    assert list(fu_flower.forget(run, "2", "not").members) == ["0", "1", "3"]


def test_add_forgetting_leaves_an_app_its_own_training():
    app = ClientApp()
    assert fu_flower.add_forgetting(app, data=partition) is None
    app.train()(lambda message, context: message)  # Flower refuses a second handler.


@pytest.mark.parametrize("name", ["applied", "purged"])
def test_a_run_of_the_release_takes_a_second_request(name, tmp_path):
    run = shutil.copytree(STORED / name, tmp_path / "run")
    before = fu_flower.train(run, {"train.rounds": 4}, progress=False).model().hash
    done = fu_flower.forget(run, 2, "retrain", ticket="REQ-2", progress=False)
    assert (done.model().ancestry, done.rounds, lines(run)[-1]["clients"]) == ({"0"}, 4, ["0"])

    rows = fu_flower.audit(run, progress=False)["rows"]
    assert [row["role"] for row in rows] == ["original", "reference", "unlearned"]
    assert (rows[0]["model_hash"], rows[-1]["model_hash"]) == (before, done.model().hash)
    assert "REQ-2" in fu_flower.report(run).read_text("utf-8")

    plans = []
    assert fu_flower.purge(run, confirm=lambda plan: bool(plans.append(plan))) == []
    assert [request.id for request in plans[0].requests] == ["1", "2"]
    assert all(trace.path.exists() and trace.kind for trace in plans[0].traces)
    receipts = fu_flower.purge(run, progress=False)
    assert [(own["ticket"], own["clients"]) for own in receipts] == [
        ("REQ-1", ["1"]),
        ("REQ-2", ["2"]),
    ]
    assert receipts[1]["verdict"] == rows[-1]["verdict"]
    requests = fu_flower.status(run)["requests"]
    assert [(own["state"], own["derived"]) for own in requests] == [("purged", {})] * 2
    assert Run.open(run).model().hash == done.model().hash
