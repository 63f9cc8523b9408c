"""Frozen layers and input normalisation, through training, the methods, export and import."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from support import backbones
from support.files import some_digits, write_folders
from support.methods import FOR_CLIENTS, SMALL
from support.processes import Command
from support.runs import ROOT, model_hash, pairs

import fu_flower
from fu_flower.engine import Hardware
from fu_flower.models import Vectors, build, cross_entropy, initial_weights, restore
from fu_flower.models.architecture import Architecture
from fu_flower.models.networks import frozen_part
from fu_flower.settings import gather
from fu_flower.zerofu.distillation.teacher_student import TeacherStudent

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TUNED = SMALL | {
    "model.freeze": "0,1",
    "model.mean": MEAN,
    "model.std": STD,
    "train.augment": "crop,rotate,flip,colour,erase",
    "train.weight-decay": 0.01,
    "train.rounds": 2,
}


def shape(name, channels=3, **more):
    return Architecture(backbone=name, channels=channels, image_size=32, classes=10, **more)


def bits(weights):
    return {name: value.numpy().tobytes() for name, value in weights.items()}


def test_an_architecture_without_them_is_stored_as_before():
    assert not {"freeze", "mean", "std"} & shape("cnn").model_dump().keys()


@pytest.mark.parametrize(
    ("architecture", "layers"),
    [
        (
            shape("resnet18", freeze=("layer1.0.bn*", "conv1")),
            ["conv1", "layer1.0.bn1", "layer1.0.bn2"],
        ),
        (shape("resnet18-lstm", 1, frames=2, freeze=("bn1",)), ["network.1.bn1"]),
        (shape("cnn", freeze=("backbone",)), ["0", "3", "7"]),
        (shape("cnn", freeze=("backbone.3.bias",)), ["3"]),
        (
            shape("support.tied:Twice", 1, freeze=("features",)).model_copy(
                update={"image_size": 16}
            ),
            ["conv", "features.0"],
        ),
    ],
)
def test_layers_are_named_as_in_their_own_network(architecture, layers):
    network = build(architecture)
    owners = {name.removeprefix("backbone.").rpartition(".")[0] for name in network.frozen}
    assert sorted(owners) == layers
    for name, parameter in network.named_parameters():
        assert parameter.requires_grad != (name in network.frozen)
    assert not Vectors(architecture).shapes.keys() & set(network.frozen)


def test_no_gradient_is_computed_through_a_frozen_prefix():
    network, tracked = build(shape("cnn", freeze=("0", "3"))), []
    for layer in network.backbone:
        layer.register_forward_hook(lambda _, __, output: tracked.append(output.requires_grad))
    cross_entropy(network, {"image": torch.zeros(2, 32, 32, 3), "label": torch.arange(2)})
    assert tracked == 7 * [False] + 2 * [True]


@pytest.mark.parametrize("algorithm", ["fedavg", "fedavgm", "fedprox", "fedadam", "fedyogi"])
def test_frozen_layers_keep_the_bits_of_the_pretrained_ones(algorithm, tmp_path, caplog):
    given = backbones.normed(3).state_dict()
    given["0.bias"][0], given["1.running_mean"][0] = -0.0, 0.25
    save_file(given, tmp_path / "given.safetensors")
    values = TUNED | {
        "model.name": "support.backbones:normed",
        "model.weights": tmp_path / "given.safetensors",
        "train.algorithm": algorithm,
    }
    trained = bits(fu_flower.train(tmp_path / "run", values).model().weights)
    for name, before in bits(given).items():
        assert (trained[f"backbone.{name}"] == before) == name.startswith(("0.", "1.")), name
    assert "random values" not in caplog.text


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    return fu_flower.train(tmp_path_factory.mktemp("tuned"), TUNED | {"train.prepare-for": "all"})


@pytest.mark.parametrize(
    "method",
    [
        pytest.param(m, marks=[pytest.mark.slow] * (m == "fedsycle"))
        for m in FOR_CLIENTS
        if m != "ridge"  # It has features of its own.
    ],
)
def test_every_method_moves_the_other_layers_alone(method, tuned, tmp_path):
    before = tuned.model()
    after = fu_flower.forget(shutil.copytree(tuned.path, tmp_path / "run"), "1", method).model()
    frozen = bits(frozen_part(before.architecture, before.weights))
    assert "backbone.1.running_var" in frozen
    assert frozen.items() <= bits(after.weights).items()
    assert not after.weights["backbone.5.weight"].equal(before.weights["backbone.5.weight"])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.freeze=layer5", "Choose from: conv1, bn1, layer1, layer1.0,"),
        ("model.freeze=layer1.0.conv", "layer1.0.conv1, layer1.0.bn1"),
        ("model.freeze=conv1,fc", "the head, which always trains"),
        ("model.freeze=relu", "names no layer that has weights"),
        ("model.mean=0.1,0.2", "model.mean has 2 values"),
        ("model.mean=123,116,103", "less than or equal to 1"),
        ("model.std=0", "model.std='0' is not allowed"),
        ("model.std=nan", "model.std='nan' is not allowed"),
        ("train.augment=flipp", "Did you mean 'flip'"),
        ("train.augment=rotate:far", "the largest angle in degrees"),
        ("train.augment=crop:2", "at most 1"),
        ("train.augment=color,colour", "twice"),
    ],
)
def test_bad_input_is_refused_before_training(setting, message, fu, tmp_path):
    network = "resnet18" if "freeze" in setting else "cnn"
    status, _, error = fu(
        "train", *pairs(SMALL), f"model.name={network}", setting, "--out", tmp_path / "run"
    )
    assert (status, message in " ".join(error.split())) == (2, True), error
    assert not (tmp_path / "run/run.json").exists()


def test_a_run_keeps_its_normalisation(tuned, fu):
    status, _, error = fu("train", "--out", tuned.path, "model.mean=0.5")
    assert (status, "model.mean=0.485,0.456,0.406" in error) == (2, True), error


@pytest.mark.parametrize("channels", [1, 3])
def test_clips_and_generated_images_are_normalised_like_stored_images(channels):
    architecture = shape("cnn", channels, mean=MEAN, std=STD, conditioned=True)
    weights, counts = initial_weights(architecture, 0), torch.ones(1, 10)
    pixels = torch.randint(256, (2, 32, 32, channels), generator=torch.manual_seed(0)).byte()
    expected = ((pixels / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).movedim(-1, 1)
    network = restore(architecture, weights)
    torch.testing.assert_close(network.task.preprocess({"image": pixels}), expected)
    clips = network.task.preprocess({"image": pixels[:, None].expand(-1, 3, -1, -1, -1)})
    torch.testing.assert_close(clips[:, :, 1], expected)
    models = TeacherStudent(architecture, weights, counts, counts, Hardware(), 0)
    generated = models.run_backbone(models.teacher, pixels.movedim(-1, 1) / 127.5 - 1)
    torch.testing.assert_close(generated.features, network.backbone(expected))


def test_predict_both_exports_and_an_import_agree(tmp_path, caplog):
    values = TUNED | {
        "model.name": "support.backbones:classifier",
        "model.freeze": "0.0,0.1",
        "forget.method": "retrain",
    }
    run = fu_flower.train(tmp_path / "run", values)
    assert "leaves the layers in model.freeze at random values" in caplog.text
    fu_flower.export(run, out := tmp_path / "out")
    photo = next(write_folders(tmp_path / "one", *some_digits(1)).glob("*/*"))
    (wanted,) = fu_flower.predict(run, [photo])

    about = json.loads((out / "model.json").read_text())["preprocessing"]
    assert (about["mode"], about["mean"], about["std"]) == ("L", list(MEAN), list(STD))
    pixels = torch.from_numpy(np.array(Image.open(photo).resize(about["size"], Image.BILINEAR)))
    plain = backbones.classifier(3, 10).eval()
    plain.load_state_dict(exported := load_file(out / "classifier.safetensors"))
    floats = (pixels[..., None] / 255 - torch.tensor(about["mean"])) / torch.tensor(about["std"])
    program = torch.export.load(out / "model.pt2").module()
    for logits in (plain(floats.movedim(-1, 0)[None]), program(pixels[None, ..., None])):
        assert logits.softmax(1).max().item() == pytest.approx(wanted["probability"], 1e-4)

    def imported(name):
        file = out / "classifier.safetensors"
        return fu_flower.import_model(file, list(run.members), tmp_path / name, values)

    assert fu_flower.predict(imported("same"), [photo]) == [wanted]
    assert "is not that of model.weights" not in caplog.text
    save_file(exported | {"0.0.bias": exported["0.0.bias"] + 1}, out / "classifier.safetensors")
    other = imported("other")
    assert "backbone.0.0.bias is not that of model.weights" in caplog.text
    before = other.model().weights["backbone.0.0.bias"]
    assert fu_flower.forget(other, "1", "mode").model().weights["backbone.0.0.bias"].equal(before)


@pytest.mark.slow
def test_the_preset_takes_any_folder_of_domains_even_a_grey_one(tmp_path):
    from torchvision.models import resnet18

    save_file(resnet18().state_dict(), weights := tmp_path / "resnet.safetensors")
    pixels, labels = some_digits(60)
    for n, domain in enumerate(("north", "south")):
        write_folders(tmp_path / "data" / domain, pixels[n::2], labels[n::2] % 3)
    values = {"data.source": tmp_path / "data", "model.weights": weights, "train.rounds": 1}
    preset = gather(ROOT / "experiments/finetune-pacs.toml", values | {"runtime": "inline"})
    run = fu_flower.train(tmp_path / "run", preset)
    assert list(run.members) == ["north", "south"]
    before, after = load_file(weights), run.model().weights
    assert after["backbone.conv1.weight"].equal(before["conv1.weight"])
    assert not after["backbone.layer4.1.conv2.weight"].equal(before["layer4.1.conv2.weight"])


@pytest.mark.slow
def test_flower_gives_the_weights_of_inline_with_everything_on(tmp_path):
    values = TUNED | {
        "model.mean": "0.485,0.456,0.406",
        "model.std": "0.229,0.224,0.225",
        "train.rounds": 4,
        "train.class-weights": "balanced",
        "train.clip": 0.5,
        "train.schedule": "cosine",
        "train.warmup": 1,
        "train.keep": "best",
        "train.algorithm": "fedadam",
    }
    simulated = pairs(values | {"runtime": "simulation"})
    status, _, error = Command("train", *simulated, "--out", tmp_path / "flower").finish()
    assert status == 0, error
    inline = fu_flower.train(tmp_path / "inline", values | {"engine.cores": 1})
    assert model_hash(tmp_path / "flower") == model_hash(inline.path)
    plain = fu_flower.train(tmp_path / "plain", values | {"train.augment": ""})
    assert model_hash(plain.path) != model_hash(inline.path)
