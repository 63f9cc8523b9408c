"""The painter of the `compact` back end, which learns from the server's public images."""

from functools import cached_property
from typing import TYPE_CHECKING

import torch
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from fu_flower.engine import seeded, snapshot
from fu_flower.fedsycle.generator import Canvas, ImageGenerator
from fu_flower.fedsycle.public import PublicImages
from fu_flower.fedsycle.style_options import StyleSettings
from fu_flower.fedsycle.tensors import generators
from fu_flower.tasks.pixels import to_input
from fu_flower.utils.files import cache_folder, replacing
from fu_flower.utils.hashing import derive_seed

if TYPE_CHECKING:
    from fu_flower.fedsycle.denoiser import Denoiser

_EDIT_CROP = 24
"""A light edit is local, so it is learnt on small crops, at a cost that ignores the image size."""


class CompactGenerator(ImageGenerator):
    """Paints from pure noise or, with `edits`, from the public images nearest in style."""

    def __init__(
        self, canvas: Canvas, settings: StyleSettings, public: PublicImages, edits: bool, seed: int
    ) -> None:
        self._public, self._seed = public, seed
        self._among = settings.images if edits else None
        self._strength = settings.edit_strength if edits else 1.0
        self._crop = min(canvas.size, _EDIT_CROP) if edits else canvas.size
        self._budget = settings.compact_steps or (600 if edits else 1200)
        self._steps = settings.sampling_steps or (4 if edits else 10)
        self._guidance = settings.guidance or (1.0 if edits else 2.0)
        self._model_id = canvas.key(public.id, self._budget, self._crop, self._strength, seed)
        recipe = "compact", self._model_id, self._among, self._steps, self._guidance
        super().__init__(canvas, settings.sampling_batch or 64, *recipe)
        self.lacks = public.lacks

    def draw(self, centroid: Tensor, labels: list[int], seeds: list[int]) -> Tensor:
        canvas, device = self.canvas, self.canvas.hardware.device
        shape = canvas.channels, canvas.size, canvas.size
        noise = torch.stack([torch.randn(shape, generator=each) for each in generators(seeds)])
        start = None
        if self._among:
            start = to_input(self._public.nearest(centroid, labels, seeds, self._among).to(device))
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
        from fu_flower.fedsycle.denoiser import Denoiser

        canvas, public = self.canvas, self._public
        with seeded(derive_seed(self._seed, "denoiser", "weights")):
            model = Denoiser(len(canvas.classes), canvas.channels, canvas.spec.style_width)
        path = cache_folder() / "style" / "compact" / f"{self._model_id}.safetensors"
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            try:
                model.load_state_dict(load_file(path))
            except (FileNotFoundError, SafetensorError):
                with torch.enable_grad():
                    model.fit(
                        public.pixels,
                        public.labels,
                        public.styles,
                        steps=self._budget,
                        crop=self._crop,
                        strength=self._strength,
                        hardware=canvas.hardware,
                        seed=derive_seed(self._seed, "denoiser", "steps"),
                    )
                with replacing(path) as scratch:
                    save_file(snapshot(model), scratch)
        return canvas.hardware.place(model).eval()
