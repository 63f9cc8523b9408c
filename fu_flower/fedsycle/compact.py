"""The `compact` back end: two small encoders, and generators that work from public images.

One is a diffusion model that is trained on them. The other returns them unchanged, as a control.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from filelock import FileLock
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from fu_flower.engine import Weights, infer, seeded, snapshot
from fu_flower.fedsycle.base import Encoder, GeneratorContext, ImageGenerator, load_transformer
from fu_flower.fedsycle.options import FedSycleOptions
from fu_flower.fedsycle.spec import encoder_files
from fu_flower.fedsycle.tensors import (
    IMAGENET,
    digest,
    load_or_compute,
    resize,
    seeded_generators,
    standardise,
    to_rgb,
)
from fu_flower.models.architecture import EncoderSpec
from fu_flower.tasks.pixels import to_input
from fu_flower.utils.errors import BadInput
from fu_flower.utils.files import cache_folder, private_folder
from fu_flower.utils.hashing import derive_seed
from fu_flower.utils.progress import log

if TYPE_CHECKING:
    from fu_flower.fedsycle.denoiser import Denoiser

_DIRECTIONS = 8
_EDIT_CROP = 24
"""The side of the crops on which editing is trained.

A light edit is local, so small crops suffice, and the cost does not depend on the image size.
"""


class FixedEncoder(Encoder):
    """An encoder without weights, for a figure on a plain background.

    The figure's shape is the content, and the colours of figure and background are the style.
    """

    batch_size = 2048

    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        images = resize(images, 16)
        border = torch.cat([images[:, :, ::15].flatten(2), images[..., ::15].flatten(2)], dim=2)
        background = border.sort(dim=2).values[..., border.shape[2] // 2]
        distance = (images - background[..., None, None]).norm(dim=1, keepdim=True)
        ink = distance / distance.amax((2, 3), keepdim=True).clamp(min=1e-3)
        core = (20 * ink.flatten(2)).softmax(dim=2)
        stroke = (images.flatten(2) * core).sum(dim=2)
        parts = F.avg_pool2d(ink, 2), F.avg_pool2d(_edges(ink), 4)
        shape = torch.cat([F.normalize(part.flatten(1)) for part in parts], dim=1)
        return shape, torch.cat([background, stroke], dim=1)


def _edges(ink: Tensor) -> Tensor:
    """Return how steeply `ink` rises in each direction, one direction a channel."""
    down, right = _slope(ink.mT).mT, _slope(ink)
    angles = torch.arange(_DIRECTIONS, device=ink.device)[:, None, None] * (math.tau / _DIRECTIONS)
    return (down * angles.sin() + right * angles.cos()).relu()


def _slope(rows: Tensor) -> Tensor:
    """Return the gradient along the last axis.

    This equals `torch.gradient`, which would fix the batch size of an exported program.
    """
    inner = (rows[..., 2:] - rows[..., :-2]) / 2
    return torch.cat([rows[..., :2].diff(), inner, rows[..., -2:].diff()], dim=-1)


class Dinov2Encoder(Encoder):
    """An encoder for natural images.

    The content is DINOv2's pooled output. The style is the channel statistics of a ResNet's stem.
    """

    def __init__(self, spec: EncoderSpec, device: torch.device) -> None:
        super().__init__(spec, device)
        self._dinov2_files, resnet_files = encoder_files(spec)
        with torch.device("meta"):
            layers = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64)}
        stem = nn.ModuleDict(layers)
        with resnet_files.loading() as folder:
            weights = load_file(folder / "model.safetensors")
            stem.load_state_dict({name: weights[name] for name in stem.state_dict()}, assign=True)
        self._stem = nn.Sequential(*layers.values(), nn.ReLU()).to(device, torch.float32).eval()

    @cached_property
    def _dinov2(self) -> nn.Module:
        from transformers import Dinov2Model

        return load_transformer(Dinov2Model, self._dinov2_files).to(self.device, torch.float32)

    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        content = self._dinov2(standardise(resize(images, 224), IMAGENET)).pooler_output
        return content, self._statistics(images)

    def styles(self, pixels: Tensor) -> Tensor:
        return infer(lambda b: self._statistics(to_rgb(b["image"])), {"image": pixels}, self.device)

    def _statistics(self, images: Tensor) -> Tensor:
        maps = self._stem(standardise(images, IMAGENET))
        return torch.cat([maps.mean((2, 3)), maps.std((2, 3))], dim=1)


class PublicImages:
    """Labelled images that belong to no client, searchable by style."""

    def __init__(
        self,
        context: GeneratorContext,
        pixels: Tensor,
        labels: Tensor,
        open_encoder: Callable[[], Encoder],
    ) -> None:
        if pixels.ndim == 5:  # Each frame of a clip is an image.
            pixels, labels = pixels.flatten(0, 1), labels.repeat_interleave(pixels.shape[1])
        self._open_encoder = open_encoder
        self.pixels, self.labels = pixels.cpu(), labels.cpu().long()
        shape = (len(labels), context.size, context.size, context.channels)
        if pixels.shape != shape or pixels.dtype != torch.uint8:
            raise BadInput(
                f"The server's images are {pixels.dtype} {tuple(pixels.shape)}, but must be uint8 "
                f"{shape}, like the clients'. Check server.data."
            )
        held, wanted = set(self.labels.tolist()), set(range(len(context.classes)))
        if held - wanted:
            raise BadInput(
                "The server's images have classes that no client has. Check server.data."
            )
        self.missing_labels = wanted - held
        if missing := [context.classes[label] for label in sorted(self.missing_labels)]:
            log.warning(
                "No image is generated of %s, as the server has no public one. Add some to "
                "server.data, or raise data.public.",
                ", ".join(missing),
            )
        self.id = digest(self.pixels) + digest(self.labels)

    @cached_property
    def styles(self) -> Tensor:
        """The style of each image."""
        return self._open_encoder().styles(self.pixels)

    def nearest(
        self, centroid: Tensor, labels: list[int], seeds: list[int], neighbours: int
    ) -> Tensor:
        """Return for each label one of its `neighbours` images nearest in style to `centroid`.

        Consecutive seeds take them in turn, so none is repeated before all have been used.
        """
        spread = self.styles.std(0, correction=0)
        gaps = (self.styles - centroid.cpu()) / (spread + 0.01 * spread.mean() + 1e-8)
        ranked = gaps.norm(dim=1).argsort(stable=True)
        pools = [ranked[self.labels[ranked] == label][:neighbours] for label in labels]
        rows = [int(pool[seed % len(pool)]) for pool, seed in zip(pools, seeds, strict=True)]
        return self.pixels[rows]


class UntouchedGenerator(ImageGenerator):
    """Returns the public images nearest in style, to show what diffusion adds to them."""

    def __init__(self, context: GeneratorContext, public: PublicImages, neighbours: int) -> None:
        super().__init__(context, 256, "untouched-public", public.id, neighbours)
        self._public, self._neighbours = public, neighbours
        self.missing_labels = public.missing_labels

    def sample(self, centroid: Tensor, labels: list[int], seeds: list[int]) -> Tensor:
        pixels = self._public.nearest(centroid, labels, seeds, self._neighbours)
        return pixels.permute(0, 3, 1, 2) / 255


class CompactGenerator(ImageGenerator):
    """Generates from pure noise or, with `edits`, from the public images nearest in style."""

    def __init__(
        self,
        context: GeneratorContext,
        options: FedSycleOptions,
        public: PublicImages,
        edits: bool,
        seed: int,
    ) -> None:
        self._public, self._seed = public, seed
        self._neighbours = options.images if edits else None
        self._strength = options.edit_strength if edits else 1.0
        self._crop = min(context.size, _EDIT_CROP) if edits else context.size
        self._training_steps = options.compact_steps or (600 if edits else 1200)
        self._steps = options.sampling_steps or (4 if edits else 10)
        self._guidance = options.guidance or (1.0 if edits else 2.0)
        training = self._training_steps, self._crop, self._strength, seed
        self._model_id = context.key(public.id, *training)
        recipe = "compact", self._model_id, self._neighbours, self._steps, self._guidance
        super().__init__(context, options.sampling_batch or 64, *recipe)
        self.missing_labels = public.missing_labels

    def sample(self, centroid: Tensor, labels: list[int], seeds: list[int]) -> Tensor:
        context, device = self.context, self.context.hardware.device
        shape = context.channels, context.size, context.size
        noise = torch.stack([torch.randn(shape, generator=rng) for rng in seeded_generators(seeds)])
        start = None
        if self._neighbours:
            nearest = self._public.nearest(centroid, labels, seeds, self._neighbours)
            start = to_input(nearest.to(device))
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

        @torch.enable_grad()
        def train() -> Weights:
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
            return snapshot(model)

        folder = private_folder(cache_folder() / "style" / "compact")
        path = folder / f"{self._model_id}.safetensors"
        with FileLock(path.with_suffix(".lock")):
            model.load_state_dict(load_or_compute(path, train))
        return context.hardware.place(model).eval()
