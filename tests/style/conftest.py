"""Tiny Stable Diffusion, IP-Adapter and DEADiff, laid out as their publishers lay them out."""

import json

import pytest
import torch
from safetensors.torch import save_file

from fu_flower.data.styled_digits import public_digits, styled_digits
from fu_flower.engine import Hardware, seeded, threads
from fu_flower.fedsycle.backends import open_generator
from fu_flower.fedsycle.options import FedSycleOptions
from fu_flower.fedsycle.spec import encoder_spec

from .original_names import WIDTH, cross_attentions, lavis_reader, lavis_tower, layers, ldm_weights

LAYERS = {
    "hidden_size": WIDTH,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
VISION = LAYERS | {"image_size": 16, "patch_size": 8}


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("FU_CACHE", str(tmp_path / "cache"))
    with seeded(0), threads(1):
        yield


@pytest.fixture(scope="session")
def digits():
    pixels, labels, domains = styled_digits()
    return torch.from_numpy(pixels), torch.from_numpy(labels), domains


@pytest.fixture(scope="session")
def public():
    return tuple(map(torch.from_numpy, public_digits()))


@pytest.fixture
def generator_of():
    def build(options, public=None, classes="0123456789", size=16, channels=3, seed=0):
        spec = encoder_spec(options, "styled-digits")
        shape = list(classes), size, channels
        return open_generator(options, spec, *shape, public, Hardware(), seed)

    return build


@pytest.fixture(scope="session")
def pipeline():
    """Stable Diffusion 1.5's blocks, a few channels wide."""
    from diffusers import (
        AutoencoderKL,
        PNDMScheduler,
        StableDiffusionPipeline,
        UNet2DConditionModel,
    )
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    letters = [letter + end for letter in "abcdefghijklmnopqrstuvwxyz" for end in ("", "</w>")]
    words = {word: i for i, word in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
    text = CLIPTextConfig(
        **LAYERS, vocab_size=64, max_position_embeddings=256, bos_token_id=0, eos_token_id=1
    )
    with seeded(1):
        return StableDiffusionPipeline(
            unet=UNet2DConditionModel(
                sample_size=8,
                block_out_channels=(8, 8, 16, 16),
                norm_num_groups=2,
                attention_head_dim=2,
                cross_attention_dim=WIDTH,
            ),
            vae=AutoencoderKL(
                block_out_channels=(8, 16),
                down_block_types=("DownEncoderBlock2D",) * 2,
                up_block_types=("UpDecoderBlock2D",) * 2,
                norm_num_groups=2,
            ),
            text_encoder=CLIPTextModel(text),
            tokenizer=CLIPTokenizer(vocab=words, merges=[], model_max_length=256),
            scheduler=PNDMScheduler(steps_offset=1, skip_prk_steps=True),
            safety_checker=None,
            feature_extractor=None,
            requires_safety_checker=False,
        )


@pytest.fixture(scope="session")
def sd_folder(pipeline, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sd")
    pipeline.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def ip_adapter(pipeline, sd_folder, tmp_path_factory):
    from transformers import CLIPVisionConfig, CLIPVisionModelWithProjection

    folder = tmp_path_factory.mktemp("ip-adapter")
    with seeded(2):
        encoder = CLIPVisionModelWithProjection(CLIPVisionConfig(**VISION, projection_dim=12))
        weights = {
            "image_proj.proj.weight": torch.randn(4 * WIDTH, 12),
            "image_proj.proj.bias": torch.randn(4 * WIDTH),
            "image_proj.norm.weight": torch.ones(WIDTH),
            "image_proj.norm.bias": torch.zeros(WIDTH),
        }
        for index, layer in enumerate(cross_attentions(pipeline.unet).values()):
            for part in "kv":
                name = f"ip_adapter.{2 * index + 1}.to_{part}_ip.weight"
                weights[name] = torch.randn_like(layer.to_k.weight)
    encoder.save_pretrained(folder / "models" / "image_encoder")
    save_file(weights, folder / "models" / "ip-adapter_sd15.safetensors")
    return FedSycleOptions(
        backend="ip-adapter",
        ip_adapter_weights=str(folder),
        sd_weights=str(sd_folder),
        sampling_steps=2,
    )


@pytest.fixture(scope="session")
def checkpoint(pipeline):
    """DEADiff's `state_dict`, under the names of LAVIS and ldm."""
    mlp = {"LayerNorm": (WIDTH,), "dense1": (4 * WIDTH, WIDTH), "dense2": (WIDTH, 4 * WIDTH)}
    with seeded(3):
        weights, tower = ldm_weights(pipeline) | {"betas": torch.rand(1000)}, lavis_tower()
        for aspect in ("style", "content"):
            weights |= {f"{aspect}_blip.{k}": v for k, v in (tower | lavis_reader()).items()}
            weights |= {f"{aspect}_proj_layer.{k}": v for k, v in layers(mlp).items()}
    return weights


@pytest.fixture
def deadiff_of(sd_folder, tmp_path):
    def save(weights):
        folder = tmp_path / "deadiff"
        folder.mkdir(exist_ok=True)
        torch.save({"state_dict": weights}, folder / "deadiff_v1.ckpt")
        shapes = {"queries": 4, "vision": VISION, "qformer": LAYERS | {"vocab_size": 4200}}
        (folder / "deadiff.json").write_text(json.dumps(shapes))
        return FedSycleOptions(
            backend="deadiff",
            deadiff_weights=str(folder),
            sd_weights=str(sd_folder),
            sampling_steps=2,
        )

    return save


@pytest.fixture
def deadiff(deadiff_of, checkpoint):
    return deadiff_of(checkpoint)
