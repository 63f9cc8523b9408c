"""Each export's own example, in a process without fu-flower, agrees with `fu predict`."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from support.runs import FAST, LIGHT, STYLED
from support.tables import patients, reviews, save_csv, save_encoder
from support.transformers_models import save_vit
from support.videos import write_moving_digits

import fu_flower
from fu_flower import BadInput, RunFailed
from fu_flower.models import initial_weights, restore
from fu_flower.models.architecture import Architecture
from fu_flower.serving import program as tracing
from fu_flower.serving.program import program
from fu_flower.serving.resizing import resized

QUICK = {"runtime": "inline", "device": "cpu", "train.rounds": 2}
WITHOUT_US = (
    "import runpy, sys; sys.modules.update(fu_flower=None, peft=None); sys.argv.pop(0); "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


def photos(folder):
    """Write a turned photo, a cut-out, and a 16-bit scan."""
    rng, turned = np.random.default_rng(0), Image.Exif()
    turned[274] = 6
    colours = rng.integers(256, size=(6, 9, 4), dtype=np.uint8).repeat(7, 0).repeat(11, 1)
    Image.fromarray(colours[..., :3]).save(folder / "phone.jpg", exif=turned)
    Image.fromarray(colours).save(folder / "cut-out.png")
    Image.fromarray(colours[..., 0].astype(np.uint16) * 250).save(folder / "scan.png")
    return [folder / name for name in ("phone.jpg", "cut-out.png", "scan.png")]


def images(**more):
    return lambda folder: (
        FAST | {key.replace("_", "."): v for key, v in more.items()},
        photos(folder),
    )


def vit(folder):
    values = {"model.name": save_vit(folder / "vit"), "model.lora": 2, "data.image-size": 24}
    values["forget.method"] = "retrain"
    return FAST | values, photos(folder)


def table(folder):
    rows = [
        [*row[:6], ward, row[7]]
        for row in patients(9)
        for ward in ("A, east", "café.", "New", None)
    ]
    source = save_csv(folder / "t.csv", patients())
    return QUICK | {"data.source": source}, [save_csv(folder / "new.csv", rows, missing="NA")]


def texts(key, **more):
    def write(folder):
        source = save_csv(folder / "t.csv", reviews(), ["client", "text", "label"])
        (folder / "new.txt").write_text("great\nthe  meal is poor dull awful\n" + "the " * 40)
        values = {"data.source": source, "data.tokens": 12, key: save_encoder(folder / "e5-small")}
        return QUICK | values | more, [folder / "new.txt"]

    return write


def clips(folder):
    values = {"data.source": write_moving_digits(folder / "in", 40), "data.partition": "iid"}
    values |= {
        "data.clients": 2,
        "data.frames": 2,
        "data.image-size": 16,
        "forget.method": "retrain",
    }
    return QUICK | values, sorted(p for p in (folder / "in").rglob("*") if p.is_file())[:2]


CASES = {
    "conditioned": (images(), "torch", "onnx"),
    "LoRA": (vit, "transformers", "onnx", "torch"),
    "table": (table, "onnx", "torch"),
    "frozen encoder": (texts("model.weights"), "onnx", "torch"),
    "LoRA on text": (texts("model.name", **{"model.lora": 2}), "transformers", "onnx", "torch"),
    "closed form": (
        images(train_algorithm="ridge", ridge_width=64, forget_method="ridge"),
        "onnx",
        "torch",
    ),
    "plain": (images(model_name="resnet18", forget_method="retrain"), "onnx", "torch"),
    "FedSycle": (lambda folder: (STYLED | {"fedsycle.alpha": 1}, photos(folder)), "onnx", "torch"),
    "video": (clips, "onnx", "torch"),
}


@pytest.mark.parametrize(
    ("case", "form"),
    [
        pytest.param(case, form, marks=[pytest.mark.slow] * (n > 4 or form != forms[0]))
        for n, (case, (_, *forms)) in enumerate(CASES.items())
        for form in forms
    ],
)
def test_the_example_gives_the_answer_of_predict(case, form, tmp_path):
    values, files = CASES[case][0](tmp_path)
    run, out = fu_flower.train(tmp_path / "run", values), tmp_path / "model"
    leaver, client, *_ = run.members
    run = fu_flower.forget(run, leaver) if case == "FedSycle" else run
    assert fu_flower.export(run, out, client, format=form).exists()
    command = [sys.executable, "-c", WITHOUT_US, out / "example.py", *files]
    said = list(map(json.loads, subprocess.check_output(command, text=True).splitlines()))
    wanted = [row["probabilities"] for row in fu_flower.predict(run, files, client)]
    assert said == [pytest.approx(row, abs=1e-4) for row in wanted]
    assert (out / "example.py").read_text() in (out / "README.md").read_text()
    for file in out.iterdir():
        paths = (str(tmp_path), sys.prefix, fu_flower.__path__[0])
        assert [path for path in paths if path.encode() in file.read_bytes()] == [], file.name


@pytest.mark.parametrize("resample", ["bilinear", "bicubic"])
def test_resizing_is_pillows_to_the_bit(resample):
    rng = np.random.default_rng(0)
    for height, width, size in rng.integers(2, 300, size=(40, 3)).tolist():
        pixels = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
        wanted = Image.fromarray(pixels).resize((size, size), Image.Resampling[resample.upper()])
        assert np.array_equal(resized(torch.from_numpy(pixels), size, resample), wanted)


def test_a_refused_export_changes_nothing_and_a_card_is_signed(tmp_path, monkeypatch):
    run, out = (
        fu_flower.train(tmp_path / "run", LIGHT | {"forget.method": "retrain"}),
        tmp_path / "out",
    )
    fu_flower.export(fu_flower.forget(run, "1"), out)
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    assert b"follows 1 erasure." in before["README.md"]
    with pytest.raises(BadInput, match=r"no transformers classifier\. Use torch or onnx"):
        fu_flower.export(run, out, format="transformers")
    monkeypatch.setattr(tracing, "resized", lambda *given: 255 - resized(*given))
    with pytest.raises(BadInput, match="probabilities differ"):
        fu_flower.export(run, out, format="onnx")
    monkeypatch.undo()
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before
    (tmp_path / "README.md").write_text("Mine")
    with pytest.raises(BadInput, match=r"README\.md is not from an export"):
        fu_flower.export(run, tmp_path)
    fu_flower.certify(run, tmp_path / "c.html")
    (out / "example.py").write_text("")
    with pytest.raises(RunFailed, match=r"example\.py is not as it was signed"):
        fu_flower.verify(tmp_path / "c.json", model=out)


def test_a_program_takes_any_number_of_clips():
    name = "fu_flower.testing:backbone-lstm"
    shape = Architecture(backbone=name, channels=3, image_size=16, classes=4, frames=2)
    loaded = program(shape, weights := initial_weights(shape, 0), None).module()
    for count in (1, 5):
        clips = torch.randint(256, (count, 2, 16, 16, 3), dtype=torch.uint8)
        torch.testing.assert_close(loaded(clips), restore(shape, weights).logits({"image": clips}))


@pytest.mark.parametrize("conditioned", [False, True])
def test_a_network_that_takes_the_len_of_its_batch_still_takes_any_batch(conditioned):
    name, shares = "support.backbones:Counts", [0.25] * 4 if conditioned else None
    shape = Architecture(
        backbone=name, channels=1, image_size=16, classes=4, conditioned=conditioned
    )
    traced = program(shape, weights := initial_weights(shape, 0), shares)
    image = torch.randint(256, (1, 16, 16, 1), dtype=torch.uint8)
    logits = traced.module()(image)
    torch.testing.assert_close(logits, restore(shape, weights).logits({"image": image}))


def test_a_model_that_cannot_be_traced_is_exported_without_a_program(tmp_path, caplog):
    run = fu_flower.train(tmp_path / "own", FAST | {"model.name": "support.backbones:Peeks"})
    (to := tmp_path / "model").mkdir()
    (to / "model.pt2").write_text("an earlier model")
    fu_flower.export(run, to)
    assert sorted(path.name for path in to.iterdir()) == [
        "README.md",
        "model.json",
        "model.safetensors",
        "signature.json",
    ]
    assert json.loads((to / "model.json").read_text())["classes"] == list("0123456789")
    assert "no model.pt2" in caplog.text
