"""DEADiff's Stable Diffusion, conditioned on a centroid of style tokens."""

from typing import Any

import torch
from torch import Tensor, nn

from fu_flower.fedsycle.deadiff.attention import install
from fu_flower.fedsycle.deadiff.checkpoint import converted, generator_weights
from fu_flower.fedsycle.generator import GeneratorContext
from fu_flower.fedsycle.spec import encoder_files
from fu_flower.fedsycle.stable_diffusion import PipelineGenerator, config_files
from fu_flower.fedsycle.style_options import StyleOptions


class DeadiffGenerator(PipelineGenerator):
    """Generates images with DEADiff's checkpoint.

    All weights are the checkpoint's. Only the configs and the tokenizer are Stable Diffusion's.
    """

    def __init__(self, context: GeneratorContext, settings: StyleOptions) -> None:
        self._configs = config_files(settings)
        super().__init__(context, settings, 50, [self._configs])

    def load(self) -> Any:
        from diffusers import (
            AutoencoderKL,
            DDIMScheduler,
            StableDiffusionPipeline,
            UNet2DConditionModel,
        )
        from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

        (source,) = encoder_files(self.context.spec)
        unet, vae = (self._configs.read_json(f"{part}/config.json") for part in ("unet", "vae"))
        weights = converted(source, generator_weights, unet, vae)
        with self._configs.loading() as folder:
            tokenizer = CLIPTokenizer.from_pretrained(folder / "tokenizer")
            networks = nn.ModuleDict(
                {
                    "unet": UNet2DConditionModel.from_config(unet),
                    "vae": AutoencoderKL.from_config(vae),
                    "text_encoder": CLIPTextModel(
                        CLIPTextConfig.from_pretrained(folder / "text_encoder")
                    ),
                }
            )
        install(networks["unet"])
        with source.reading():
            networks.eval().load_state_dict(weights)
        scheduler = DDIMScheduler(
            beta_start=0.00085,
            beta_end=0.012,
            beta_schedule="scaled_linear",
            clip_sample=False,
            set_alpha_to_one=False,
            steps_offset=1,
        )
        return StableDiffusionPipeline(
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
