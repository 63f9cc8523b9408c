"""Users' own classifiers, and torchvision's."""

import pytest
import torch
from support.runs import FAST
from torchvision import models

import fu_flower
from fu_flower import BadInput
from fu_flower.models import build, initial_weights
from fu_flower.models.architecture import Architecture


def shape(name, size=32, **more):
    return Architecture(backbone=name, channels=1, image_size=size, classes=10, **more)


def test_a_classifier_is_parted_at_its_last_layer(tmp_path):
    assert build(shape("support.backbones:classifier")).head.in_features == 16
    run = fu_flower.train(tmp_path, FAST | {"model.name": "support.backbones:classifier"})
    assert fu_flower.forget(run, "1").model().weights["embeddings"].shape == (10, 16)


def test_a_misspelt_network_gets_a_suggestion():
    with pytest.raises(BadInput, match="Did you mean 'resnet50'"):
        build(shape("resnet-50"))


@pytest.mark.parametrize(
    ("name", "size", "width"),
    [
        ("shufflenet-v2-x0-5", 32, 1024),
        ("squeezenet1_1", 32, 512),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("googlenet", 32, 1024),
                ("inception-v3", 75, 2048),
                ("vit-b-32", 64, 768),
                ("swin-t", 32, 768),
                ("convnext-tiny", 32, 768),
                ("efficientnet-b0", 32, 1280),
                ("torchvision.models:densenet121", 32, 1024),
            ]
        ),
    ],
)
def test_torchvisions_classifiers_train(name, size, width):
    network = build(shape(name, size))
    network(torch.randn(2, 1, size, size)).sum().backward()
    assert network.head.in_features == width
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_training_starts_from_pretrained_weights(tmp_path, monkeypatch):
    name, theirs = "shufflenet-v2-x0-5", models.shufflenet_v2_x0_5().state_dict()
    torch.save(theirs, tmp_path / "w.pth")
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: theirs)
    for given in (str(tmp_path / "w.pth"), "default"):
        start = initial_weights(shape(name, pretrained=given), 1)
        assert torch.equal(start["backbone.1.conv5.0.weight"], theirs["conv5.0.weight"])
    with pytest.raises(BadInput, match="does not fit cnn: it lacks"):
        fu_flower.train(tmp_path / "run", FAST | {"model.weights": tmp_path / "w.pth"})
    with pytest.raises(BadInput, match="IMAGENET1K_V1"):
        initial_weights(shape(name, pretrained="imagenet"), 1)
