"""Specs, and finding the weights that they name."""

import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from fu_flower.fedsycle.backends import check_available, open_encoder, starting_point
from fu_flower.fedsycle.options import FedSycleOptions
from fu_flower.fedsycle.pretrained import Pretrained
from fu_flower.fedsycle.spec import encoder_spec
from fu_flower.models import initial_weights, restore
from fu_flower.models.architecture import Architecture, EncoderSpec
from fu_flower.serving.program import program
from fu_flower.utils.errors import BadInput


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty cache of a Hub that cannot be reached."""

    def refuse(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", refuse)
    return tmp_path / "hub"


@pytest.fixture
def dinov2(tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, patch_size=56)
    Dinov2Model(config).save_pretrained(tmp_path / "dinov2")
    stem = torch.nn.ModuleDict(
        {"conv1": torch.nn.Conv2d(3, 64, 7), "bn1": torch.nn.BatchNorm2d(64)}
    )
    (tmp_path / "resnet").mkdir()
    save_file(stem.state_dict(), tmp_path / "resnet" / "model.safetensors")
    folders = {f"{name}_weights": str(tmp_path / name) for name in ("dinov2", "resnet")}
    return FedSycleOptions(**folders)


@pytest.mark.parametrize(
    ("backend", "source", "expected"),
    [
        ("compact", "styled-digits", ("fixed", 192, 6, "noise")),
        ("compact", "digits", ("fixed", 192, 6, "noise")),
        ("compact", "pacs", ("dinov2", 384, 128, "edited-public")),
        ("deadiff", "digits", ("deadiff", 12288, 12288, "noise")),
        ("ip-adapter", "pacs", ("ip-adapter", 1024, 1024, "noise")),
    ],
)
def test_default_specs_need_no_network(hub, backend, source, expected):
    options = FedSycleOptions(backend=backend)
    spec = encoder_spec(options, source)
    start = starting_point(options, spec)
    assert (spec.kind, spec.content_width, spec.style_width, start) == expected
    assert EncoderSpec.model_validate_json(spec.model_dump_json()) == spec


def test_specs_need_no_torch():
    code = "import sys, fu_flower.fedsycle.spec; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("backend", "setting"),
    [("compact", "dinov2"), ("deadiff", "deadiff"), ("ip-adapter", "ip-adapter")],
)
def test_unreachable_weights_give_the_remedy(hub, backend, setting):
    options = FedSycleOptions(backend=backend)
    with pytest.raises(BadInput, match=rf"no route\. Set fedsycle\.{setting}-weights"):
        check_available(options, encoder_spec(options, "pacs"), has_public=True)


def test_a_cached_download_needs_no_network(hub):
    source = Pretrained("owner/name", "sd-weights", ("unet/config.json",))
    with pytest.raises(BadInput, match="Cannot download"):
        source.fetch()
    snapshot = hub / "models--owner--name" / "snapshots" / "abc"
    for path in (snapshot / "unet" / "config.json", snapshot.parents[1] / "refs" / "main"):
        path.parent.mkdir(parents=True)
        path.write_text("abc")
    source.check()
    assert source.fetch() == snapshot


def test_a_wrong_folder_is_explained(ip_adapter, tmp_path):
    spec = encoder_spec(ip_adapter, "pacs")
    for folder, cause in ((tmp_path, "lacks model_index.json"), (tmp_path / "x", "no such folder")):
        with pytest.raises(BadInput, match=rf"{cause}.*fedsycle\.sd-weights"):
            check_available(ip_adapter.model_copy(update={"sd_weights": str(folder)}), spec, False)


def test_no_back_end_stands_in_for_another(ip_adapter, generator_of):
    with pytest.raises(BadInput, match=r"server\.data.*data\.public"):
        generator_of(FedSycleOptions(), public=None)
    with pytest.raises(BadInput, match="cannot use styles from the encoder fixed"):
        check_available(ip_adapter, encoder_spec(FedSycleOptions(), "digits"), True)
    with pytest.raises(BadInput, match="cannot edit public images"):
        generator_of(ip_adapter.model_copy(update={"paint_from": "edited-public"}))


def test_the_dinov2_encoder_is_kept_and_treats_rows_alone(dinov2, digits):
    spec = encoder_spec(dinov2, "pacs")
    encoder = open_encoder(spec, "cpu")
    content, style = encoder.encode(digits[0][:20])

    assert open_encoder(spec, torch.device("cpu")) is encoder
    torch.testing.assert_close(content.norm(dim=1), torch.full((20,), 20.0))
    torch.testing.assert_close(encoder.styles(digits[0][:20]), style)
    alone = encoder.encode(digits[0][3:4])
    torch.testing.assert_close(alone, (content[3:4], style[3:4]), atol=1e-4, rtol=1e-4)


def test_the_id_follows_the_weights_and_not_their_place(dinov2, digits, tmp_path):
    spec = encoder_spec(dinov2, "pacs")
    moved = shutil.copytree(tmp_path / "dinov2", tmp_path / "moved")
    assert encoder_spec(dinov2.model_copy(update={"dinov2_weights": str(moved)}), "").id == spec.id

    weights = load_file(moved / "model.safetensors")
    del weights["layernorm.bias"]
    save_file(weights, tmp_path / "dinov2" / "model.safetensors")

    assert encoder_spec(dinov2, "pacs").id != spec.id
    with pytest.raises(BadInput, match="does not hold the weights"):
        open_encoder(spec, "cpu")
    with pytest.raises(BadInput, match=r"missing, such as layernorm\.bias"):
        open_encoder(encoder_spec(dinov2, "pacs"), "cpu").encode(digits[0][:1])


@pytest.mark.slow
def test_an_exported_program_holds_the_encoder(dinov2, digits, tmp_path):
    spec, small = encoder_spec(dinov2, "pacs"), digits[0][:3]
    large = small.repeat_interleave(14, 1).repeat_interleave(14, 2)
    shape = Architecture(backbone="cnn", channels=3, image_size=16, classes=4, encoder=spec)
    (tmp_path / "a.pt2").write_bytes(program(shape, weights := initial_weights(shape, 0), None))
    batch = {"image": small, "content": open_encoder(spec, "cpu").encode(large)[0]}
    loaded = torch.export.load(tmp_path / "a.pt2").module()
    torch.testing.assert_close(loaded(small, large), restore(shape, weights).logits(batch))
