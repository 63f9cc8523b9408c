"""Every command and every kind of input works on a closed-form run, and its limits are refused."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support.closed_form import DIGITS, RIDGE
from support.files import some_digits, write_folders
from support.runs import pairs, places
from support.tables import patients, reviews, save_csv, save_encoder
from support.videos import write_moving_digits

import fu_flower
from fu_flower import BadInput, Run
from fu_flower.models import backbones, build, hub
from fu_flower.models.architecture import Architecture, FeatureSpec
from fu_flower.serving.program import inputs_of
from fu_flower.tasks import task_of
from fu_flower.tasks.transformer import MeanOfTokens

INLINE = RIDGE | {"runtime": "inline", "data.clients": 3, "data.partition": "iid"}


def test_from_training_to_a_certificate(tmp_path, fu):
    run, page = tmp_path / "run", tmp_path / "certificate.html"
    assert fu("train", "--out", run, *pairs(DIGITS | {"ridge.width": 432}))[0] == 0
    found = fu_flower.evaluate(run)
    assert found["accuracy"] >= found["general_accuracy"] > 0.93
    status, _, errors = fu("forget", run, "--client", "1")
    assert (status, "auto chooses ridge" in errors) == (0, True)
    assert Run.open(run).record.requests[0].method == "ridge"
    original, *_, result = fu_flower.audit(run)["rows"]
    assert (original["verdict"], result["verdict"]) == ("not-forgotten", "forgotten")
    assert result["metrics"]["retained_acc"] == pytest.approx(fu_flower.evaluate(run)["accuracy"])
    assert "closed-form" in fu_flower.report(run).read_text("utf-8")
    fu_flower.purge(run)
    exported = fu_flower.export(run, tmp_path / "export")
    assert fu("certify", run, "--to", page)[0] == 0
    assert fu("verify", page.with_suffix(".json"), "--model", exported)[0] == 0
    assert [m["name"] for m in fu_flower.methods(run) if m["possible"]] == ["retrain", "ridge"]


def test_a_client_gets_its_own_prior_in_predictions_and_in_an_export(tmp_path):
    run = fu_flower.train(tmp_path / "run", DIGITS | {"ridge.width": 16})
    found = fu_flower.evaluate(run)
    assert found["accuracy"] > found["general_accuracy"] + 0.05
    folder, seen = write_folders(tmp_path / "new", *some_digits(20)), []
    for client in (None, "0"):
        predicted = fu_flower.predict(run, folder, client=client)
        program = fu_flower.export(run, tmp_path / "export", client).with_name("model.pt2")
        task = task_of(run.architecture())
        images = np.stack([task.read_file(tmp_path / row["image"]) for row in predicted])
        logits = torch.export.load(program).module()(torch.from_numpy(images))
        seen.append([row["probability"] for row in predicted])
        np.testing.assert_allclose(logits.softmax(1).amax(1).detach(), seen[-1], atol=1e-4)
    assert seen[0] != seen[1]


def xor(folder):
    rows = np.random.default_rng(0).normal(size=(900, 4)).round(4)
    table = [[*row, int(row[1] * row[3] > 0)] for row in rows]
    return {
        "data.source": save_csv(folder / "t.csv", table, [*"abcd", "label"]),
        "ridge.width": 400,
    }


def table(folder):
    source = save_csv(folder / "t.csv", patients(gap=1.5))
    return {"data.source": source, "data.columns": "client:hospital,group:patient"}


def texts(folder):
    source = save_csv(folder / "t.csv", reviews(), ["client", "review", "label"])
    return {"data.source": source, "model.weights": save_encoder(folder / "encoder")}


def tokens(folder):
    values = texts(folder)
    return {"data.source": values["data.source"], "model.name": values["model.weights"]}


def clips(folder):
    write_moving_digits(folder / "clips")
    return {"data.source": folder / "clips", "data.frames": 2, "ridge.width": 512}


def pretrained(folder):
    torch.manual_seed(0)
    save_file(backbones.resnet18(3).state_dict(), folder / "resnet.safetensors")
    values = {"model.name": "resnet18", "model.weights": folder / "resnet.safetensors"}
    return values | {"data.limit": 600, "data.image-size": 32, "ridge.width": None}


@pytest.mark.parametrize(
    ("make", "kind", "more"),
    [
        (xor, "fourier", {}),
        (table, "fourier", {}),
        (table, "last", {"ridge.features": "last"}),
        (texts, "last", {}),
        (tokens, "last", {}),
        (clips, "patches", {}),
        (pretrained, "stages", {}),
    ],
)
def test_each_task_learns_forgets_and_exports(make, kind, more, tmp_path):
    run = fu_flower.train(tmp_path / "run", INLINE | make(tmp_path) | more)
    assert run.architecture().features.kind == kind
    fu_flower.forget(run, list(run.members)[-1], settings={"ridge.noise": 0})
    least = {xor: 0.9, clips: 0.4}.get(make, 0.75)
    assert fu_flower.evaluate(run)["general_accuracy"] > least
    exported = fu_flower.export(run, tmp_path / "export")
    inputs = (example for example, _ in inputs_of(task_of(run.architecture())).values())
    logits = torch.export.load(exported.with_name("model.pt2")).module()(*inputs)
    assert logits.shape == (2, len(run.record.classes))
    if make is pretrained:
        described = json.loads(exported.with_name("model.json").read_text())
        assert described["preprocessing"]["mean"] == [0.485, 0.456, 0.406]


def test_no_text_is_encoded_twice(tmp_path, monkeypatch):
    values = INLINE | texts(tmp_path) | {"data.partition": "natural", "ridge.noise": 0}
    run = fu_flower.train(tmp_path / "run", values)
    monkeypatch.setattr(MeanOfTokens, "forward", lambda *_: pytest.fail("it encoded"))
    for sample in list(places(run))[:2]:
        fu_flower.purge(fu_flower.forget(run, samples=sample))
    assert fu_flower.evaluate(run)["general_accuracy"] > 0.75


@pytest.mark.parametrize(
    ("name", "size", "stages"),
    [
        ("resnet18", 64, ["layer4", "layer3", "layer2", "layer1"]),
        ("timm:test_vit", 160, ["blocks.5", "blocks.4", "blocks.3", "blocks.2"]),
    ],
)
def test_stages_are_found_in_convolutional_networks_and_in_transformers(name, size, stages):
    spec = FeatureSpec(kind="stages", width=4000)
    shape = {"channels": 3, "image_size": size, "classes": 2}
    network = build(Architecture(backbone=name, features=spec, **shape))
    assert list(dict.fromkeys(layer for layer, _ in network.backbone.blocks)) == stages


def test_pretrained_weights_get_their_published_mean_and_spread(tmp_path):
    assert (
        hub.preprocessing("timm:vit", "hf://timm/vit_tiny_patch16_224.augreg_in21k").mean[0] == 0.5
    )
    assert hub.preprocessing("resnet18", "hf://timm/resnet18.a1_in1k").std == (0.229, 0.224, 0.225)
    published = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(published))
    assert hub.preprocessing(*[f"hf://{tmp_path}"] * 2)[:2] == ((0.1, 0.2, 0.3), (0.4, 0.5, 0.6))
    assert hub.preprocessing("googlenet", "DEFAULT").mean == (0.5,)


def test_a_class_with_no_samples_left_is_never_given(tmp_path):
    run = fu_flower.train(tmp_path / "run", DIGITS | {"ridge.width": 720})
    fu_flower.forget(run, classes="3", settings={"ridge.noise": 0})
    predicted = fu_flower.predict(run, write_folders(tmp_path / "new", *some_digits(100)))
    assert {row["label"] for row in predicted} == set("012456789")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"ridge.width": 10**7}, r"GB of memory.*ridge\.width=\d+ or less"),
        ({"ridge.features": "fourier"}, "not for image data.*patches"),
        ({"audit.canaries": 4}, "audit.canaries needs training in rounds"),
        ({"model.conditioned": True}, "model.conditioned needs training in rounds"),
        ({"forget.method": "zerofu"}, "solved in closed form"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(values, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        fu_flower.train(tmp_path / "run", DIGITS | values)
    assert not (tmp_path / "run").exists()


def test_the_features_of_a_run_cannot_change(tmp_path):
    run = fu_flower.train(tmp_path / "run", DIGITS)
    with pytest.raises(BadInput, match=r"ridge\.width=144, which cannot change"):
        fu_flower.forget(run, "1", settings={"ridge.width": 72})
