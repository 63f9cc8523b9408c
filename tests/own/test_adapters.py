"""LoRA, a user's own classifier of text, and the preprocessing of pretrained weights."""

import shutil

import pytest
import torch
from support.runs import FAST, rounds_of
from support.tables import reviews, save_csv, save_encoder
from support.transformers_models import ENCODER, save_vit

import fu_flower
from fu_flower import BadInput
from fu_flower.clients.node import Node
from fu_flower.models import build, initial_weights
from fu_flower.models.architecture import Architecture
from fu_flower.models.hub import preprocessing
from fu_flower.utils import importing

pytestmark = pytest.mark.light

QUICK = {"runtime": "inline", "device": "cpu", "engine.cores": 1, "train.rounds": 2}


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return save_vit(tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    rows = [[f"P{n // 6}-{n % 3}", *row] for n, row in enumerate(reviews())]
    source = save_csv(folder / "t.csv", rows, ["patient", "client", "text", "label"])
    return save_encoder(folder / "encoder"), QUICK | {"data.source": source, "data.tokens": 12}


def trained(model):
    return {name: value for name, value in model.weights.items() if name not in model.base}


def test_only_adapters_and_the_head_train_travel_and_are_stored(vit, tmp_path, monkeypatch):
    monkeypatch.setattr(Node, "keep_base", lambda *_: pytest.fail("the base was sent"))
    run = fu_flower.train(
        tmp_path / "run", FAST | {"model.name": vit, "model.lora": 4, "forget.method": "auto"}
    )
    model, settings = run.model(), run.settings
    assert all("lora_" in name or name.startswith("head.") for name in trained(model))
    assert all(value.any() for value in trained(model).values())
    start = initial_weights(model.architecture, 5)
    assert all(value.equal(start[name]) for name, value in model.base.items())
    size = sum(value.nbytes for value in trained(model).values())
    assert run.model_path().stat().st_size < size + 4000
    assert rounds_of(run, "train")[-1]["bytes"] < 3.1 * size * len(run.members)
    assert (model.architecture.mean, settings.data.resample) == ((0.4, 0.5, 0.6), "bicubic")


def test_a_retraining_has_fresh_adapters_and_the_audit_and_the_purge_follow(text, tmp_path):
    encoder, values = text
    run = fu_flower.train(tmp_path / "run", values | {"model.name": encoder, "model.lora": 2})
    before = run.model()
    after = fu_flower.forget(run, "site0").model()
    assert all(value.equal(after.base[name]) for name, value in before.base.items())
    assert (after.hash != before.hash, after.rounds) == (True, 2)
    assert fu_flower.audit(run, {"audit.retrainings": 0})["rows"][-1]["verdict"] == "forgotten"
    fu_flower.purge(run)
    assert not list(run.path.glob("checkpoints/*.safetensors"))
    assert fu_flower.Run.open(run).model().hash == after.hash


@pytest.mark.slow
def test_each_method_keeps_the_base(vit, tmp_path):
    values = {"model.name": vit, "model.lora": 2, "train.prepare-for": "all", "data.public": 40}
    run = fu_flower.train(tmp_path / "run", FAST | values | {"train.rounds": 2})
    base, quick = run.model().base, {"audit.retrainings": 0}
    with pytest.raises(BadInput, match="needs a network with convolutions that train"):
        fu_flower.forget(shutil.copytree(run.path, tmp_path / "prune"), method="prune", classes="1")
    for name in (row["name"] for row in fu_flower.methods(run) if "all" in row["scopes"]):
        copy = shutil.copytree(run.path, tmp_path / name)
        model = fu_flower.forget(copy, "1", name, quick, force=True).model()
        assert (model.is_finite(), bool(model.architecture.lora)) == (True, name != "ridge")
        for weights in model.networks.values() if name != "ridge" else ():
            assert all(weights[key].equal(value) for key, value in base.items()), name


@pytest.mark.parametrize("factory", ["with_peft", "BagOfWords"])
def test_your_own_classifier_of_text(factory, text, tmp_path, monkeypatch):
    encoder, values = text
    monkeypatch.setenv(ENCODER, encoder.removeprefix("hf://"))
    own = {"model.name": f"support.transformers_models:{factory}", "model.tokeniser": encoder}
    run = fu_flower.train(tmp_path / "run", values | own | {"train.lr": 0.03, "train.epochs": 4})
    assert fu_flower.evaluate(run)["accuracy"] > 0.8
    is_adapted = all("lora_" in n or n.startswith("head.") for n in trained(run.model()))
    assert is_adapted == (factory == "with_peft")
    if is_adapted:
        assert fu_flower.export(run, tmp_path / "out", format="transformers").exists()


@pytest.mark.parametrize(
    "name", ["timm:test_vit", "timm:test_resnet", "timm:swin_tiny_patch4_window7_224"]
)
def test_timms_networks_take_adapters_and_other_sizes(name):
    shape = {"channels": 3, "image_size": 56, "classes": 2, "freeze": ("requires_grad=False",)}
    network = build(Architecture(backbone=name, lora=2, **shape))
    network(torch.rand(2, 3, 56, 56)).sum().backward()
    moving = {name for name in network.state_dict() if name not in network.frozen}
    assert moving == {name for name, value in network.named_parameters() if value.grad is not None}


def test_published_preprocessing_is_applied_once():
    from torchvision.models import googlenet

    assert preprocessing("timm:x", "hf://timm/resnet18.a1_in1k")[1:] == (
        (0.229, 0.224, 0.225),
        224,
        True,
    )
    published, theirs = preprocessing("googlenet", "DEFAULT"), preprocessing("resnet50", "DEFAULT")
    pixels, (mean, std) = (
        torch.rand(1, 3, 4, 4),
        (torch.tensor(v)[:, None, None] for v in theirs[:2]),
    )
    inside = googlenet(transform_input=True, init_weights=False)._transform_input
    torch.testing.assert_close(
        (pixels - published.mean[0]) / published.std[0], inside((pixels - mean) / std)
    )


def test_lora_says_what_it_lacks(vit, tmp_path, monkeypatch):
    with pytest.raises(BadInput, match="adapts pretrained weights"):
        fu_flower.train(tmp_path / "a", FAST | {"model.lora": 2})
    monkeypatch.setattr(importing, "find_spec", lambda name: None)
    with pytest.raises(BadInput, match=r"pip install 'fu-flower\[lora\]'"):
        fu_flower.train(tmp_path / "b", FAST | {"model.name": vit, "model.lora": 3})
