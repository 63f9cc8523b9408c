"""The image generator of the `compact` back end, which is trained on the server's public images."""

from functools import cached_property
from typing import TYPE_CHECKING

import torch
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from fu_flower.engine import seeded, snapshot
from fu_flower.fedsycle.generator import GeneratorContext, ImageGenerator
from fu_flower.fedsycle.public import PublicImages
from fu_flower.fedsycle.style_options import StyleOptions
from fu_flower.fedsycle.tensors import seeded_generators
from fu_flower.tasks.pixels import to_input
from fu_flower.utils.files import cache_folder, private_folder, replacing
from fu_flower.utils.hashing import derive_seed

if TYPE_CHECKING:
    from fu_flower.fedsycle.denoiser import Denoiser

_EDIT_CROP = 24
"""The side of the crops on which editing is trained.

A light edit is local, so small crops suffice, and the cost does not depend on the image size.
"""


class CompactGenerator(ImageGenerator):
    """Generates from pure noise or, with `edits`, from the public images nearest in style."""

    def __init__(
        self,
        context: GeneratorContext,
        settings: StyleOptions,
        public: PublicImages,
        edits: bool,
        seed: int,
    ) -> None:
        self._public, self._seed = public, seed
        self._neighbours = settings.images if edits else None
        self._strength = settings.edit_strength if edits else 1.0
        self._crop = min(context.size, _EDIT_CROP) if edits else context.size
        self._training_steps = settings.compact_steps or (600 if edits else 1200)
        self._steps = settings.sampling_steps or (4 if edits else 10)
        self._guidance = settings.guidance or (1.0 if edits else 2.0)
        self._model_id = context.key(
            public.id, self._training_steps, self._crop, self._strength, seed
        )
        recipe = "compact", self._model_id, self._neighbours, self._steps, self._guidance
        super().__init__(context, settings.sampling_batch or 64, *recipe)
        self.missing_labels = public.missing_labels

    def sample(self, centroid: Tensor, labels: list[int], seeds: list[int]) -> Tensor:
        context, device = self.context, self.context.hardware.device
        shape = context.channels, context.size, context.size
        noise = torch.stack(
            [torch.randn(shape, generator=each) for each in seeded_generators(seeds)]
        )
        start = None
        if self._neighbours:
            start = to_input(
                self._public.nearest(centroid, labels, seeds, self._neighbours).to(device)
            )
        images = self._model.sample(
            noise.to(device),
            torch.tensor(labels, device=device),
            centroid.to(device),
            start=start,
            strength=self._strength,
            steps=self._steps,
            guidance=self._guidance,
        )
        return (images + 1) / 2

    @cached_property
    def _model(self) -> "Denoiser":
        """The diffusion model, read from the cache or else trained."""
        from fu_flower.fedsycle.denoiser import Denoiser

        context, public = self.context, self._public
        with seeded(derive_seed(self._seed, "denoiser", "weights")):
            model = Denoiser(len(context.classes), context.channels, context.spec.style_width)
        path = (
            private_folder(cache_folder() / "style" / "compact") / f"{self._model_id}.safetensors"
        )
        with FileLock(path.with_suffix(".lock")):
            try:
                model.load_state_dict(load_file(path))
            except (FileNotFoundError, SafetensorError):
                with torch.enable_grad():
                    model.fit(
                        public.pixels,
                        public.labels,
                        public.styles,
                        steps=self._training_steps,
                        crop=self._crop,
                        strength=self._strength,
                        hardware=context.hardware,
                        seed=derive_seed(self._seed, "denoiser", "steps"),
                    )
                with replacing(path) as scratch:
                    save_file(snapshot(model), scratch)
        return context.hardware.place(model).eval()
