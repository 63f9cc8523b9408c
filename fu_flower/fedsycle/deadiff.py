"""The `deadiff` back end: the FedSycle paper's two Q-Formers and its Stable Diffusion.

DEADiff's checkpoint has the names of LAVIS and ldm. It is converted once to those of transformers
and diffusers.
"""

import re
from collections.abc import Callable
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor, nn
from torch.nn import functional as F

from fu_flower.engine import seeded
from fu_flower.engine.weights import Weights, strip_prefix
from fu_flower.fedsycle.base import Encoder, GeneratorContext
from fu_flower.fedsycle.options import FedSycleOptions
from fu_flower.fedsycle.pretrained import Pretrained
from fu_flower.fedsycle.spec import DEADIFF_CHECKPOINT, VERSION, deadiff_shapes, encoder_files
from fu_flower.fedsycle.stable_diffusion import PipelineGenerator, config_files
from fu_flower.fedsycle.tensors import CLIP, load_or_compute, precision, resize, standardise
from fu_flower.models.architecture import EncoderSpec
from fu_flower.utils.files import cache_folder
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import log

_PROMPT_IDS = {"content": (101, 4180, 102), "style": (101, 2806, 102)}
"""The BERT token ids of each Q-Former's one-word prompt."""
_CONTENT_LAYERS = (
    "down_blocks.2.",
    "mid_block.",
    "up_blocks.1.attentions.0.",
    "up_blocks.1.attentions.1.",
)
"""The five coarsest cross-attention layers, which take content. The other eleven take style."""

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


class QFormerHead(nn.Module):
    """A Q-Former and the residual MLP after it. Their names follow the checkpoint's."""

    def __init__(self, shapes: dict[str, Any], prompt_ids: tuple[int, ...]) -> None:
        from transformers import Blip2QFormerConfig, Blip2QFormerModel
        from transformers.models.blip_2.modeling_blip_2 import Blip2TextEmbeddings

        super().__init__()
        config = Blip2QFormerConfig(
            **shapes["qformer"],
            encoder_hidden_size=shapes["vision"]["hidden_size"],
            cross_attention_frequency=1,
            use_qformer_text_input=True,
        )
        width = config.hidden_size
        self._prompt_ids = prompt_ids
        self.ln_vision = nn.LayerNorm(config.encoder_hidden_size)
        self.query_tokens = nn.Parameter(torch.zeros(1, shapes["queries"], width))
        self.embeddings = Blip2TextEmbeddings(config)
        self.qformer = Blip2QFormerModel(config)
        self.LayerNorm = nn.LayerNorm(width, eps=1e-12)
        self.dense1 = nn.Linear(width, 4 * width)
        self.dense2 = nn.Linear(4 * width, width)

    def forward(self, patches: Tensor) -> Tensor:
        """Return the tokens that Stable Diffusion attends to, as one flat row for each image."""
        count = self.query_tokens.shape[1]
        prompt_ids = torch.tensor([self._prompt_ids], device=patches.device)
        queries = self.embeddings(input_ids=prompt_ids, query_embeds=self.query_tokens)
        tokens = self.qformer(
            query_embeds=queries.expand(patches.shape[0], -1, -1),
            query_length=count,  # Left out, the word would silently be treated as more queries.
            encoder_hidden_states=self.ln_vision(patches.float()),
        ).last_hidden_state[:, :count]
        hidden = self.dense1(self.LayerNorm(tokens))
        return (tokens + self.dense2(hidden * torch.sigmoid(1.702 * hidden))).flatten(1)


def vision_tower(shapes: dict[str, Any]) -> nn.Module:
    """Return CLIP's vision model without its last normalisation, as LAVIS uses it."""
    from transformers import CLIPVisionConfig, CLIPVisionModel

    tower = CLIPVisionModel(CLIPVisionConfig(**shapes["vision"], hidden_act="quick_gelu"))
    tower.post_layernorm = nn.Identity()
    return tower


class DeadiffEncoder(Encoder):
    """Encodes images with CLIP's vision tower and DEADiff's two Q-Formers.

    On a GPU the towers run in half precision. The Q-Formers stay in float32, as in BLIP-2.
    """

    def __init__(self, spec: EncoderSpec, device: torch.device) -> None:
        super().__init__(spec, device)
        (source,) = encoder_files(spec)
        shapes = deadiff_shapes(source)
        weights = converted(source, "encoder_weights", encoder_weights)
        aspects = ["style", "content"] if strip_prefix(weights, "towers.content.") else ["style"]
        self._size = shapes["vision"]["image_size"]
        with seeded(0):  # Building the networks must not use up the caller's random numbers.
            towers = {aspect: vision_tower(shapes) for aspect in aspects}
            qformers = {aspect: QFormerHead(shapes, ids) for aspect, ids in _PROMPT_IDS.items()}
        self._towers, self._qformers = nn.ModuleDict(towers), nn.ModuleDict(qformers)
        with source.reading():
            self._towers.load_state_dict(strip_prefix(weights, "towers."))
            self._qformers.load_state_dict(strip_prefix(weights, "readers."))
        self._towers.to(device, precision(device)).eval()
        self._qformers.to(device).eval()

    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        images = standardise(resize(images, self._size), CLIP).to(precision(self.device))
        patches = [tower(images).last_hidden_state for tower in self._towers.values()]
        return self._qformers["content"](patches[-1]), self._qformers["style"](patches[0])


class SelfAttention(nn.Module):
    """A diffusers processor for self-attention, which accepts `style_tokens` and ignores them."""

    def keys_and_values(self, attn: Any, context: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the keys and values that the queries attend to."""
        return attn.to_k(context), attn.to_v(context)

    # diffusers passes on only the arguments that it finds in the signature of `__call__`.
    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: None = None,
        *,
        style_tokens: Tensor,
    ) -> Tensor:
        context = hidden_states if encoder_hidden_states is None else encoder_hidden_states
        parts = attn.to_q(hidden_states), *self.keys_and_values(attn, context, style_tokens)
        query, key, value = (part.unflatten(2, (attn.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(query, key, value)
        return attn.to_out[0](mixed.transpose(1, 2).flatten(2))


class JointAttention(SelfAttention):
    """Attends to the text and the image tokens under one softmax, where IP-Adapter has two."""

    def __init__(self, token_width: int, width: int, takes_style: bool) -> None:
        super().__init__()
        self.takes_style = takes_style
        self.i_to_k = nn.Linear(token_width, width, bias=False)
        self.i_to_v = nn.Linear(token_width, width, bias=False)

    def keys_and_values(self, attn: Any, context: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        if not self.takes_style:
            # With no content to show, the tokens are zero but present: they absorb attention.
            tokens = torch.zeros_like(tokens)
        keys = torch.cat([attn.to_k(context), self.i_to_k(tokens)], dim=1)
        return keys, torch.cat([attn.to_v(context), self.i_to_v(tokens)], dim=1)


def install_processors(unet: Any) -> None:
    """Give every attention layer of `unet` its processor, with weights yet to be loaded."""
    processors = {}
    for name in unet.attn_processors:
        to_k = unet.get_submodule(name.removesuffix(".processor")).to_k
        takes_style = not name.startswith(_CONTENT_LAYERS)
        processors[name] = (
            JointAttention(to_k.in_features, to_k.out_features, takes_style)
            if ".attn2." in name
            else SelfAttention()
        )
    unet.set_attn_processor(processors)


class DeadiffGenerator(PipelineGenerator):
    """Generates images with DEADiff's checkpoint.

    All weights are the checkpoint's. Only the configs and the tokenizer are Stable Diffusion's.
    """

    def __init__(self, context: GeneratorContext, options: FedSycleOptions) -> None:
        self._configs = config_files(options)
        super().__init__(context, options, 50, [self._configs])

    def load(self) -> Any:
        import diffusers
        from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

        (source,) = encoder_files(self.context.spec)
        unet, vae = (self._configs.read_json(f"{part}/config.json") for part in ("unet", "vae"))
        weights = converted(source, "painter_weights", generator_weights, unet, vae)
        with self._configs.loading() as folder:
            tokenizer = CLIPTokenizer.from_pretrained(folder / "tokenizer")
            text = CLIPTextConfig.from_pretrained(folder / "text_encoder")
            networks = nn.ModuleDict()
            networks["unet"] = diffusers.UNet2DConditionModel.from_config(unet)
            networks["vae"] = diffusers.AutoencoderKL.from_config(vae)
            networks["text_encoder"] = CLIPTextModel(text)
        install_processors(networks["unet"])
        with source.reading():
            networks.eval().load_state_dict(weights)
        scheduler = diffusers.DDIMScheduler(
            beta_start=0.00085,
            beta_end=0.012,
            beta_schedule="scaled_linear",
            clip_sample=False,
            set_alpha_to_one=False,
            steps_offset=1,
        )
        return diffusers.StableDiffusionPipeline(
            **dict(networks.items()),
            tokenizer=tokenizer,
            scheduler=scheduler,
            safety_checker=None,
            feature_extractor=None,
            requires_safety_checker=False,
        )

    def condition(self, centroid: Tensor, count: int) -> dict[str, Any]:
        width = self.pipeline.unet.config.cross_attention_dim
        tokens = centroid.reshape(1, -1, width).expand(count, -1, -1)
        if self.guidance > 1:
            tokens = torch.cat([torch.zeros_like(tokens), tokens])
        return {"cross_attention_kwargs": {"style_tokens": tokens}}


def converted(
    source: Pretrained, name: str, convert: Callable[..., Weights], *configs: Any
) -> Weights:
    """Return `convert(checkpoint, *configs)`, which is computed once and cached as safetensors.

    `name` is part of the cache key, so to change it would convert gigabytes again.
    """

    def compute() -> Weights:
        log.info("Converting %s to safetensors, once", DEADIFF_CHECKPOINT)
        with source.loading() as folder:
            file = folder / DEADIFF_CHECKPOINT
            checkpoint = torch.load(file, map_location="cpu", weights_only=True, mmap=True)
            weights = convert(checkpoint["state_dict"], *configs)
        # Copies, since safetensors refuses tensors that share memory.
        return {key: value.contiguous().clone() for key, value in weights.items()}

    folder = cache_folder() / "style" / "deadiff"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{fingerprint(VERSION, source.identity(), name, configs)}.safetensors"
    with FileLock(path.with_suffix(".lock")):
        return load_or_compute(path, compute)


def encoder_weights(checkpoint: Weights) -> Weights:
    """Return the encoder's weights. The two frozen vision towers are kept once if equal."""
    style, content = (
        _tower(strip_prefix(checkpoint, f"{aspect}_blip.visual_encoder."))
        for aspect in ("style", "content")
    )
    weights = _prefixed(style, "towers.style.")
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
