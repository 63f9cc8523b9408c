"""Training on clips, and forgetting from it."""

import pytest
import torch
from support.methods import FOR_CLIENTS, QUICK, SMALL
from support.videos import write_moving_digits

import fu_flower
from fu_flower.models import build
from fu_flower.models.architecture import Architecture


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = write_moving_digits(tmp_path_factory.mktemp("clips"))
    data = {"source": folder, "frames": 3, "image-size": 16, "partition": "disjoint", "public": 30}
    return SMALL | {
        **{f"data.{key}": value for key, value in data.items()},
        "model.name": "fu_flower.testing:backbone-lstm",
        "train.optimiser": "adamw",
        "train.rounds": 2,
        "fedsycle.compact-encoder": "fixed",
        "fedsycle.min-cluster": 2,
    }


def network(name):
    return build(Architecture(backbone=name, channels=3, image_size=32, classes=4, frames=3)).eval()


@pytest.mark.parametrize(
    ("name", "sees_order"),
    [("resnet50-lstm", True), ("cnn", False), ("support.backbones:cube", True)],
)
def test_an_image_is_a_clip_that_stands_still_and_some_networks_see_order(name, sees_order):
    net, clips = network(name), torch.randn(2, 3, 3, 32, 32)
    still = clips[:, :, :1].expand_as(clips)
    torch.testing.assert_close(net(clips[:, :, 0]), net(still), atol=1e-3, rtol=1e-3)
    assert torch.allclose(net(clips), net(clips.flip(2)), atol=1e-6) != sees_order


def test_fedsycle_paints_frames_and_each_label_is_a_domain(clips, tmp_path):
    given = {"forget.method": "fedsycle", "audit.backdoor": True, "audit.retrainings": 1}
    run = fu_flower.train(tmp_path / "run", clips | given)
    row = fu_flower.audit(fu_flower.forget(run, "0"), {"audit.margin": 0.4})["rows"][-1]
    assert (row["verdict"], len(row["domain_changes"]) > 4) == ("forgotten", True)
    assert None not in (row["metrics"]["asr"], row["metrics"]["image_ssim"])
    (answer,) = fu_flower.predict(run, next(clips["data.source"].glob("*/*")))
    assert answer["label"] in run.record.classes


def test_a_model_of_images_refuses_a_video(trained, clips):
    with pytest.raises(fu_flower.BadInput, match="is a video"):
        fu_flower.predict(trained, next(clips["data.source"].glob("*/*")))


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["inline", "simulation"])
def test_every_method_works_on_clips(clips, runtime, tmp_path):
    given = clips | QUICK | {"train.prepare-for": "all"}
    rows = fu_flower.compare(fu_flower.train(tmp_path, given), "1", "all", {"runtime": runtime})
    assert {row["id"] for row in rows["rows"] if row["verdict"]} >= set(FOR_CLIENTS)
