"""The `ip-adapter` back end: CLIP embeddings at the clients, IP-Adapter at the server."""

from typing import Any

import torch
from torch import Tensor

from fu_flower.fedsycle.base import Encoder, GeneratorContext, load_transformer
from fu_flower.fedsycle.options import FedSycleOptions
from fu_flower.fedsycle.pretrained import Pretrained, without_progress_bars
from fu_flower.fedsycle.spec import IMAGE_ENCODER, encoder_files
from fu_flower.fedsycle.stable_diffusion import PipelineGenerator, pipeline_files
from fu_flower.fedsycle.tensors import CLIP, precision, resize, standardise
from fu_flower.models.architecture import EncoderSpec

_ADAPTER = "ip-adapter_sd15.safetensors"

_STYLE_LAYERS = {"up": {"block_1": 1.0}}
"""The layers that take the style, as InstantStyle chooses them for Stable Diffusion 1.5.

SDXL's `block_0` would turn every layer off.
"""


def adapter_files(options: FedSycleOptions) -> Pretrained:
    """Return the adapter's files, without the image encoder, which the server does not need."""
    return Pretrained(options.ip_adapter_weights, "ip-adapter-weights", (f"models/{_ADAPTER}",))


class ClipEncoder(Encoder):
    """Returns CLIP's image embedding as both content and style.

    Only the server separates the two, by the layers to which it gives the embedding.
    """

    def __init__(self, spec: EncoderSpec, device: torch.device) -> None:
        from transformers import CLIPVisionModelWithProjection

        super().__init__(spec, device)
        (source,) = encoder_files(spec)
        model: Any = load_transformer(CLIPVisionModelWithProjection, source, IMAGE_ENCODER)
        self._model = model.to(device, precision(device))

    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        images = standardise(resize(images, self._model.config.image_size), CLIP)
        embeddings = self._model(images.to(self._model.dtype)).image_embeds
        return embeddings, embeddings


class IPAdapterGenerator(PipelineGenerator):
    """Runs Stable Diffusion with the centroid as the image prompt of its style layers."""

    def __init__(self, context: GeneratorContext, options: FedSycleOptions) -> None:
        self._base, self._adapter = pipeline_files(options), adapter_files(options)
        super().__init__(context, options, 20, [self._base, self._adapter])

    def load(self) -> Any:
        from diffusers import DPMSolverMultistepScheduler, StableDiffusionPipeline
        from diffusers.utils import is_accelerate_available

        lean = is_accelerate_available()
        with (
            self._base.loading() as folder,
            without_progress_bars("diffusers"),
            without_progress_bars("transformers"),
        ):
            pipeline = StableDiffusionPipeline.from_pretrained(
                folder, use_safetensors=True, low_cpu_mem_usage=lean
            )
        pipeline.scheduler = DPMSolverMultistepScheduler.from_config(
            pipeline.scheduler.config, algorithm_type="dpmsolver++", use_karras_sigmas=True
        )
        with self._adapter.loading() as folder:
            pipeline.load_ip_adapter(
                str(folder), "models", _ADAPTER, image_encoder_folder=None, low_cpu_mem_usage=lean
            )
            pipeline.set_ip_adapter_scale(_STYLE_LAYERS)
            layers = pipeline.unet.attn_processors.values()
            if not any(any(getattr(layer, "scale", ())) for layer in layers):
                raise ValueError("the U-Net lacks the style layers of Stable Diffusion 1.5")
        return pipeline

    def condition(self, centroid: Tensor, count: int) -> dict[str, Any]:
        # The pipeline repeats one embedding for all prompts. One for each would be mixed up.
        rows = [torch.zeros_like(centroid), centroid] if self.guidance > 1 else [centroid]
        return {"ip_adapter_image_embeds": [torch.stack(rows)[:, None]]}
