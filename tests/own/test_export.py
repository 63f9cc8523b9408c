"""An exported model in a process that has PyTorch, and no fu-flower."""

import json
import subprocess
import sys

import pytest
import torch
from support.files import some_digits, write_folders
from support.pages import blocks
from support.runs import FAST, STYLED

import fu_flower
from fu_flower.models import initial_weights, restore
from fu_flower.models.architecture import Architecture
from fu_flower.models.program import program

SNIPPET = blocks("docs/how-to/export-a-model.md", "An export in plain PyTorch")[1][1]


@pytest.mark.parametrize(
    "values",
    [
        FAST,
        pytest.param(STYLED | {"fedsycle.alpha": 1}, marks=pytest.mark.slow),
        pytest.param(
            FAST | {"model.name": "resnet18", "forget.method": "not"}, marks=pytest.mark.slow
        ),
    ],
)
def test_the_snippet_gives_the_answer_of_predict(values, tmp_path):
    run = fu_flower.train(tmp_path / "run", values)
    leaver, client, *_ = run.members
    fu_flower.export(fu_flower.forget(run, leaver), tmp_path / "model", client)
    photo = next(write_folders(tmp_path, *some_digits(1)).glob("0/*")).rename(
        tmp_path / "photo.png"
    )
    script = f"import sys; sys.modules['fu_flower'] = None\n{SNIPPET}"
    script += "print(logits.softmax(1).max().item())"
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    (wanted,) = fu_flower.predict(run, photo, client)
    assert (said[0], float(said[1])) == (
        wanted["label"],
        pytest.approx(wanted["probability"], 1e-4),
    )


def test_a_program_takes_any_number_of_clips(tmp_path):
    name = "fu_flower.testing:backbone-lstm"
    shape = Architecture(backbone=name, channels=3, image_size=16, classes=4, frames=2)
    (tmp_path / "a.pt2").write_bytes(program(shape, weights := initial_weights(shape, 0), None))
    loaded = torch.export.load(tmp_path / "a.pt2").module()
    for count in (1, 5):
        clips = torch.randint(256, (count, 2, 16, 16, 3), dtype=torch.uint8)
        torch.testing.assert_close(loaded(clips), restore(shape, weights).logits({"image": clips}))


@pytest.mark.parametrize("conditioned", [False, True])
def test_a_network_that_takes_the_len_of_its_batch_still_takes_any_batch(tmp_path, conditioned):
    name, shares = "support.backbones:Counts", [0.25] * 4 if conditioned else None
    shape = Architecture(
        backbone=name, channels=1, image_size=16, classes=4, conditioned=conditioned
    )
    (tmp_path / "a.pt2").write_bytes(program(shape, weights := initial_weights(shape, 0), shares))
    image = torch.randint(256, (1, 16, 16, 1), dtype=torch.uint8)
    logits = torch.export.load(tmp_path / "a.pt2").module()(image)
    torch.testing.assert_close(logits, restore(shape, weights).logits({"image": image}))


def test_a_model_that_cannot_be_traced_is_exported_without_a_program(tmp_path, caplog):
    run = fu_flower.train(tmp_path / "own", FAST | {"model.name": "support.backbones:Peeks"})
    (to := tmp_path / "model").mkdir()
    (to / "model.pt2").write_text("an earlier model")
    fu_flower.export(run, to)
    assert sorted(path.name for path in to.iterdir()) == [
        "model.json",
        "model.safetensors",
        "signature.json",
    ]
    assert json.loads((to / "model.json").read_text())["classes"] == list("0123456789")
    assert "no model.pt2" in caplog.text
