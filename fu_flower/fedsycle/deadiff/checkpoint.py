"""Converting DEADiff's checkpoint from the names of LAVIS and ldm to transformers and diffusers."""

import re
from collections.abc import Callable
from typing import Any

import torch
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from fu_flower.engine.weights import Weights, strip_prefix
from fu_flower.fedsycle.pretrained import Pretrained
from fu_flower.fedsycle.spec import DEADIFF_CHECKPOINT, VERSION
from fu_flower.utils.files import cache_folder, replacing
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log

_VISION = {
    r"^conv1\.": "embeddings.patch_embedding.",
    r"^class_embedding": "embeddings.class_embedding",
    r"^positional_embedding": "embeddings.position_embedding.weight",
    r"^ln_pre\.": "pre_layrnorm.",
    r"^transformer\.resblocks\.": "encoder.layers.",
    r"\.ln_(\d)\.": r".layer_norm\1.",
    r"\.c_fc\.": ".fc1.",
    r"\.c_proj\.": ".fc2.",
    r"\.attn\.": ".self_attn.",
}
_READER = {
    r"^Qformer\.bert\.embeddings\.LayerNorm\.": "qformer.layernorm.",
    r"^Qformer\.bert\.embeddings\.": "embeddings.",
    r"^Qformer\.bert\.": "qformer.",
    r"\.self\.": ".attention.",
}
_UNUSED = re.compile(
    r"^(visual_encoder|Qformer\.cls|vision_proj|text_proj|itm_head|temp|ctx_embeddings_cache)\b"
    r"|position_ids$"
)


def converted(source: Pretrained, convert: Callable[..., Weights], *configs: Any) -> Weights:
    """Return `convert(checkpoint, *configs)`, which is computed once and cached as safetensors."""
    key = fingerprint(VERSION, source.identity(), _CACHE_NAMES[convert], configs)
    path = cache_folder() / "style" / "deadiff" / f"{key}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        try:
            return load_file(path)
        except (FileNotFoundError, SafetensorError):
            log.info("Converting %s to safetensors, once", DEADIFF_CHECKPOINT)
        with source.loading() as folder:
            checkpoint = torch.load(
                folder / DEADIFF_CHECKPOINT, map_location="cpu", weights_only=True, mmap=True
            )
            weights = convert(checkpoint["state_dict"], *configs)
        with replacing(path) as scratch:
            # Copies, since safetensors refuses tensors that share memory.
            save_file(
                {name: value.contiguous().clone() for name, value in weights.items()}, scratch
            )
    return load_file(path)


def encoder_weights(checkpoint: Weights) -> Weights:
    """Return the encoder's weights. The two frozen vision towers are kept once if equal."""
    weights: Weights = {}
    style, content = (
        _tower(strip_prefix(checkpoint, f"{aspect}_blip.visual_encoder."))
        for aspect in ("style", "content")
    )
    weights |= _prefixed(style, "towers.style.")
    if style.keys() != content.keys() or not all(style[key].equal(content[key]) for key in style):
        weights |= _prefixed(content, "towers.content.")
    for aspect in ("style", "content"):
        reader = _renamed(_used(strip_prefix(checkpoint, f"{aspect}_blip.")), _READER)
        reader |= strip_prefix(checkpoint, f"{aspect}_proj_layer.")
        weights |= _prefixed(reader, f"readers.{aspect}.")
    return weights


def generator_weights(checkpoint: Weights, unet: dict[str, Any], vae: dict[str, Any]) -> Weights:
    """Return the image generator's weights, given the U-Net's and the autoencoder's configs."""
    # `from_single_file`, the public way to these two, drops the image keys and values.
    from diffusers.loaders.single_file_utils import (
        convert_ldm_unet_checkpoint,
        convert_ldm_vae_checkpoint,
    )

    denoiser = convert_ldm_unet_checkpoint(checkpoint, unet)
    text = _used(strip_prefix(checkpoint, "cond_stage_model.transformer."))
    return (
        _prefixed(_renamed(denoiser, {r"\.i_to_": ".processor.i_to_"}), "unet.")
        | _prefixed(convert_ldm_vae_checkpoint(checkpoint, vae), "vae.")
        | _prefixed(_renamed(text, {r"^text_model\.": ""}), "text_encoder.")
    )


_CACHE_NAMES: dict[Callable[..., Weights], str] = {
    encoder_weights: "encoder_weights",
    generator_weights: "painter_weights",
}
"""Each conversion's part of its cache key. A change here would convert gigabytes again."""


def _prefixed(weights: Weights, prefix: str) -> Weights:
    return {prefix + name: value for name, value in weights.items()}


def _used(weights: Weights) -> Weights:
    return {name: value for name, value in weights.items() if not _UNUSED.search(name)}


def _renamed(weights: Weights, rules: dict[str, str]) -> Weights:
    for pattern, replacement in rules.items():
        weights = {re.sub(pattern, replacement, name): value for name, value in weights.items()}
    return weights


def _tower(original: Weights) -> Weights:
    weights = _renamed(original, _VISION)
    for name in [name for name in weights if ".in_proj_" in name]:
        for letter, part in zip("qkv", weights.pop(name).chunk(3), strict=True):
            weights[name.replace("in_proj_", f"{letter}_proj.")] = part
    return weights
