"""The files, prompts and sampling that the two back ends on Stable Diffusion 1.5 share."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

from torch import Tensor

from fu_flower.engine import seeded
from fu_flower.fedsycle.base import GeneratorContext, ImageGenerator
from fu_flower.fedsycle.options import FedSycleOptions
from fu_flower.fedsycle.pretrained import Pretrained
from fu_flower.fedsycle.tensors import precision, resize, seeded_generators

PROMPT = "A clear and easily identifiable {label}."
NEGATIVE_PROMPT = (
    "over-exposure, under-exposure, saturated, duplicate, out of frame, lowres, cropped, "
    "worst quality, low quality, jpeg artifacts, morbid, mutilated, out of frame, ugly, "
    "bad anatomy, bad proportions, deformed, blurry, duplicate"
)
"""The negative prompt. It and `PROMPT` are exactly those in appendix B.5 of the FedSycle paper."""

_CONFIGS = (
    "tokenizer/tokenizer_config.json",
    "text_encoder/config.json",
    "vae/config.json",
    "unet/config.json",
)
_LUMA = (0.299, 0.587, 0.114)


def config_files(options: FedSycleOptions) -> Pretrained:
    """Return Stable Diffusion's configs and tokenizer, without its weights."""
    return Pretrained(options.sd_weights, "sd-weights", _CONFIGS, ("tokenizer/*",))


def pipeline_files(options: FedSycleOptions) -> Pretrained:
    """Return the whole of Stable Diffusion, with its safety checker if it has one."""
    files = (
        "model_index.json",
        "scheduler/scheduler_config.json",
        *_CONFIGS,
        "text_encoder/model.safetensors",
        "vae/diffusion_pytorch_model.safetensors",
        "unet/diffusion_pytorch_model.safetensors",
    )
    checker = "safety_checker/config.json", "safety_checker/model.safetensors"
    extras = "tokenizer/*", "feature_extractor/*", *checker
    return Pretrained(options.sd_weights, "sd-weights", files, extras)


class PipelineGenerator(ImageGenerator):
    """Runs a diffusers pipeline at its own resolution, and resizes to the clients' size."""

    def __init__(
        self,
        context: GeneratorContext,
        options: FedSycleOptions,
        steps: int,
        sources: list[Pretrained],
    ) -> None:
        self.steps = options.sampling_steps or steps
        self.guidance = options.guidance or 7.5
        weights = [source.identity() for source in sources]
        recipe = options.backend, weights, self.steps, self.guidance, PROMPT, NEGATIVE_PROMPT
        super().__init__(context, options.sampling_batch or 4, *recipe)

    @abstractmethod
    def load(self) -> Any:
        """Return a `StableDiffusionPipeline` on the CPU."""

    @abstractmethod
    def condition(self, centroid: Tensor, count: int) -> dict[str, Any]:
        """Return the pipeline's arguments that give `count` images the style of `centroid`."""

    @cached_property
    def pipeline(self) -> Any:
        """The loaded pipeline, on the device."""
        with seeded(0):  # Building the networks must not use up the caller's random numbers.
            pipeline = self.load()
        pipeline.set_progress_bar_config(disable=True)
        device = self.context.hardware.device
        return pipeline.to(device, precision(device))

    def sample(self, centroid: Tensor, labels: list[int], seeds: list[int]) -> Tensor:
        context, device = self.context, self.context.hardware.device
        names = [context.classes[label].replace("_", " ") for label in labels]
        images = self.pipeline(
            prompt=[PROMPT.format(label=name) for name in names],
            negative_prompt=[NEGATIVE_PROMPT] * len(names),
            num_inference_steps=self.steps,
            guidance_scale=self.guidance,
            generator=seeded_generators(seeds),
            output_type="pt",
            **self.condition(centroid.to(device, precision(device)), len(names)),
        ).images
        images = resize(images.float(), context.size)
        if context.channels == 1:
            return (images * images.new_tensor(_LUMA)[:, None, None]).sum(1, keepdim=True)
        return images
