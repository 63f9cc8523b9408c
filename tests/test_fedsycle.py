import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support.files import write_folders
from support.internals import context_of
from support.processes import Command
from support.runs import ROOT, STYLED, model_hash, pairs, rounds_of

import fu_flower
from fu_flower import BadInput, Run, RunFailed
from fu_flower.data.simulated import simulate
from fu_flower.data.styled_digits import styled_digits
from fu_flower.engine import UpdateSum
from fu_flower.federation import protocol
from fu_flower.fedsycle import auxiliary
from fu_flower.fedsycle import network as content
from fu_flower.models import build
from fu_flower.models.architecture import Architecture
from fu_flower.settings import validate
from fu_flower.strategies import FedSycle
from fu_flower.strategies.training import server_data


def write_domains(folder, change=lambda pixels, domain: pixels):
    pixels, labels, domains = (np.array(column)[:320] for column in styled_digits())
    for domain in set(domains):
        write_folders(
            folder / domain, change(pixels[domains == domain], domain), labels[domains == domain]
        )
    return folder


@pytest.fixture(scope="module")
def styled_once(tmp_path_factory):
    return fu_flower.train(tmp_path_factory.mktemp("styled"), STYLED).path


@pytest.fixture
def styled(styled_once, tmp_path):
    return Run.open(shutil.copytree(styled_once, tmp_path / "styled"))


def test_the_update_is_equation_6(styled):
    values = {"fedsycle.alpha": 0.75, "fedsycle.weighting": "equal", "train.algorithm": "fedavg"}
    settings = validate(values, styled.settings)
    strategy = FedSycle(context_of(styled, "forget", styled.path, settings=settings))
    assert {strategy.client_weight(client) for client in styled.members} == {1.0}
    updates = UpdateSum({"w": torch.tensor([1.0, 1.0])})
    updates.add({"w": torch.tensor([5.0, 1.0])}, 0.5)
    updates.add({"w": torch.tensor([1.0, 9.0])}, 0.5)
    strategy._server = server_data.ServerTraining(None, {}, {}, 0.75)
    strategy._server._weights = {"w": torch.tensor([-3.0, 5.0])}
    # (1, 1) + 0.75 * mean((4, 0), (0, 8)) + 0.25 * (-4, 4)
    assert strategy.combine(updates, 1.0)["w"].tolist() == [1.5, 5.0]


@pytest.mark.parametrize("prepared", ["fedsycle", "zerofu"])
def test_alpha_1_without_content_is_retraining(tmp_path, prepared):
    run = fu_flower.train(tmp_path, STYLED | {"train.prepare-for": prepared})
    retrained = model_hash(fu_flower.forget(run, "sky", "retrain"))
    plain = {"fedsycle.alpha": 1, "fedsycle.content": False}
    assert model_hash(fu_flower.forget(run, "sky", "fedsycle", plain)) == retrained
    assert (
        model_hash(fu_flower.forget(run, "sky", "fedsycle", plain | {"fedsycle.alpha": 0.9}))
        != retrained
    )


def test_its_messages_hold_no_image_label_or_content_feature(styled, monkeypatch):
    sent, pack = [], protocol.Payload.pack
    monkeypatch.setattr(
        protocol.Payload, "pack", lambda payload: sent.append(payload) or pack(payload)
    )
    model = fu_flower.forget(styled, "sky", force=True).model()
    answers = [payload for payload in sent if isinstance(payload, protocol.Reply)]
    assert {type(a) for a in answers} == {
        protocol.Roster,
        protocol.Profiles,
        protocol.QueryReply,
        protocol.Update,
        protocol.Reply,
    }
    for answer in answers:
        shapes = {name: tuple(tensor.shape) for name, tensor in answer.tensors.items()}
        sums = {name: tensor.numel() for name, tensor in answer.sums.items()}
        assert sums.pop("validation", 2) == 2
        if isinstance(answer, protocol.QueryReply):
            assert set(shapes) == {"brick", "chalk", "paper"}
            assert all(
                k <= 2 and width == model.architecture.encoder.style_width
                for k, width in shapes.values()
            )
        elif isinstance(answer, protocol.Update):
            weights = sum(map(torch.numel, model.weights.values()))
            assert (shapes, sums) == ({}, {"update": weights, "loss": 5})
        else:
            assert not shapes | sums
        assert "label" not in answer.model_dump_json(exclude_none=True)
    assert not any("sky" in p.clients for p in sent if isinstance(p, protocol.ModelInstruction))


def test_changing_the_leavers_domain_leaves_the_result_equal(tmp_path):
    values = STYLED | {"data.limit": None, "data.public": 120, "fedsycle.compact-encoder": "fixed"}
    requests = []
    for n, change in enumerate(
        (lambda p, domain: p, lambda p, domain: 255 - p if domain == "sky" else p)
    ):
        data = write_domains(tmp_path / f"data{n}", change)
        run = fu_flower.train(tmp_path / f"run{n}", values | {"data.source": data})
        requests += fu_flower.forget(run, "sky").record.requests
    assert requests[0].hash_before != requests[1].hash_before
    assert requests[0].hash_after == requests[1].hash_after


@pytest.mark.parametrize("bad", [0.0, float("nan")])
def test_black_or_non_finite_images_are_never_trained_on(styled, monkeypatch, caplog, bad):
    class Spoilt:
        batch_size, missing_labels = 10, frozenset()

        def __init__(self, every):
            self.id, self.every = f"spoilt-{every}", every

        def generate(self, centroid, labels, seeds):
            images = torch.full((len(labels), 16, 16, 3), 0.5)
            images[:: self.every] = bad
            return images

    before, seen, task = model_hash(styled), [], server_data.Workload
    monkeypatch.setattr(
        server_data,
        "Workload",
        lambda name, samples, *rest: seen.append(samples) or task(name, samples, *rest),
    )
    monkeypatch.setattr(auxiliary, "open_generator", lambda *arguments: Spoilt(every=1))
    with pytest.raises(RunFailed, match="black or not finite"):
        fu_flower.forget(styled, "sky")
    assert (model_hash(styled), seen) == (before, [])
    monkeypatch.setattr(auxiliary, "open_generator", lambda *arguments: Spoilt(every=2))
    fu_flower.forget(styled, "sky")
    assert seen[0]["image"].unique().tolist() == [128]
    assert f"{len(seen[0]['label'])} of {2 * len(seen[0]['label'])} generated" in caplog.text


def test_each_image_is_encoded_once_across_rounds_and_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("FU_CACHE", str(tmp_path / "cache"))
    opened, open_encoder = [], content.open_encoder
    monkeypatch.setattr(content, "open_encoder", lambda *a: opened.append(a) or open_encoder(*a))
    for name in "ab":
        fu_flower.forget(
            fu_flower.train(tmp_path / name, STYLED), "sky", settings={"fedsycle.alpha": 1}
        )
    assert len(opened) == 3 * 2  # Three clients, each with a training and a validation split.


def test_the_audit_has_the_backdoor_the_domains_and_a_reference_with_the_same_encoder(tmp_path):
    learning = {
        "data.limit": None,
        "train.rounds": 5,
        "train.lr": 0.1,
        "train.epochs": 2,
        "train.batch-size": 16,
    }
    run = fu_flower.run(
        tmp_path, STYLED | learning | {"audit.backdoor": True, "forget.client": "sky"}
    )
    original, plain, reference, unlearned = json.loads((tmp_path / "audit.json").read_text())[
        "rows"
    ]
    assert (original["references"], unlearned["references"]) == ([plain["id"]], [reference["id"]])
    assert (unlearned["verdict"], unlearned["basis"]) == ("forgotten", "by-construction")
    assert original["metrics"]["asr"] > 0.5 > unlearned["metrics"]["asr"]
    assert unlearned["metrics"]["retained_acc"] > 0.8
    assert list(unlearned["domain_changes"]) == ["brick", "chalk", "paper"]
    assert unlearned["metrics"]["domain_inconsistency"] >= 0
    assert 1 <= unlearned["metrics"]["rounds_to_converge"] <= 5
    assert 0 < unlearned["metrics"]["seconds_to_converge"] <= unlearned["metrics"]["seconds"]
    assert unlearned["metrics"]["image_mse"] > unlearned["metrics"]["real_mse"] > 0
    assert original["metrics"]["image_ssim"] is None
    assert len(list(run.path.glob("requests/1/*/generated/contact-sheet.png"))) == 1

    test = simulate(run.settings)["chalk"].read("test")
    files = sorted(
        write_folders(tmp_path / "images", test.inputs, test.labels.codes).rglob("*.png")
    )
    answers = fu_flower.predict(run, files)
    assert np.mean([a["label"] == f.parent.name for a, f in zip(answers, files, strict=True)]) > 0.7
    exported = json.loads(
        fu_flower.export(run, tmp_path / "model").with_suffix(".json").read_text()
    )
    assert exported["architecture"]["encoder"]["kind"] == "fixed"


def test_the_other_settings(styled):
    probe = fu_flower.forget(
        styled, "sky", settings={"fedsycle.backbone": False, "fedsycle.rounds": 3}
    )
    assert set(probe.model().weights) == {"head.weight", "head.bias"}
    assert len(rounds_of(styled, "fedsycle")) == 3
    assert "sky" not in probe.model().ancestry
    assert (
        "sky"
        in fu_flower.forget(styled, "sky", settings={"fedsycle.start": "original"}).model().ancestry
    )
    assert fu_flower.train(styled, {"train.rounds": 3}).model().architecture.encoder


def test_zerofu_is_refused_once_fedsycle_has_replaced_the_conditioned_model(tmp_path):
    run = fu_flower.train(tmp_path, STYLED | {"train.prepare-for": "all"})
    fu_flower.forget(run, "sky", settings={"fedsycle.alpha": 1})
    with pytest.raises(BadInput, match="conditioned model"):
        fu_flower.forget(run, "brick", "zerofu")
    assert fu_flower.forget(run, "sky", "zerofu").model().architecture.conditioned


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        ({"data.source": "digits", "data.partition": "iid"}, "server.data"),
        ({"data.source": "digits", "server.data": "digits"}, "<domain>/<class>"),
        (
            {"fedsycle.backend": "deadiff", "fedsycle.deadiff-weights": "/no/such/folder"},
            "deadiff-weights",
        ),
        ({"server.data": "no/such/folder"}, "does not exist"),
    ],
)
def test_what_is_missing_is_named_before_any_work(tmp_path, values, remedy):
    with pytest.raises(BadInput, match=remedy):
        fu_flower.run(tmp_path / "run", STYLED | values)
    assert Run.find(tmp_path / "run") is None


def test_a_client_smaller_than_a_batch_trains_and_weighs_its_real_count(tmp_path, caplog):
    pixels, labels, _ = styled_digits()
    for domain, rows in {"a": slice(6), "b": slice(6, 66), "c": slice(66, 126)}.items():
        write_folders(tmp_path / "data" / domain, pixels[rows], labels[rows])
    values = {
        "data.source": tmp_path / "data",
        "data.split": "stratified",
        "server.data": "styled-digits-public",
        "fedsycle.compact-encoder": "fixed",
    }
    run = fu_flower.forget(fu_flower.train(tmp_path / "run", STYLED | values), "c")
    assert [client.examples for client in run.record.clients] == [3, 39, 39]
    assert rounds_of(run, "fedsycle")[0]["clients"] == ["a", "b"]
    assert "client a: it has fewer images than fedsycle.min-cluster" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mobilenet-v2", "resnet18", "vgg16"])
def test_each_backbone_works_with_both_methods(tmp_path, name):
    small = {
        "model.name": name,
        "data.image-size": 32,
        "data.limit": 80,
        "train.rounds": 1,
        "train.lr": 1e-4,
    }
    run = fu_flower.train(
        tmp_path, STYLED | small | {"train.prepare-for": "all", "zerofu.rounds": 1}
    )
    Image.new("L", (40, 30), 90).save(tmp_path / "grey.png")
    for method in ("zerofu", "fedsycle"):
        fu_flower.forget(run, "sky", method, {"fedsycle.alpha": 1})
        assert 0 < fu_flower.predict(run, tmp_path / "grey.png")[0]["probability"] <= 1
    grey = build(Architecture(backbone=name, channels=1, image_size=32, classes=3))
    assert grey(torch.zeros(2, 1, 32, 32)).shape == (2, 3)


@pytest.mark.slow
def test_through_real_flower_it_gives_the_weights_of_inline(styled):
    inline = fu_flower.train(styled.path.with_name("inline"), STYLED)
    status, _, err = Command(
        "forget", styled.path, "--client", "sky", *pairs({"runtime": "simulation"})
    ).finish()
    assert status == 0, err
    assert model_hash(styled) == model_hash(fu_flower.forget(inline, "sky"))


@pytest.mark.slow
def test_the_digits_preset(tmp_path):
    assert (
        Command("run", ROOT / "experiments" / "fedsycle-digits.toml", "--out", tmp_path).finish()[0]
        == 0
    )
    original, *_, unlearned = json.loads((tmp_path / "audit.json").read_text())["rows"]
    assert unlearned["metrics"]["retained_acc"] > 0.9
    assert original["metrics"]["asr"] > unlearned["metrics"]["asr"] + 0.3
