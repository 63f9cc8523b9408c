"""The base classes of the encoders and the image generators, which each back end implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fu_flower.engine import Hardware, threads
from fu_flower.fedsycle.pretrained import Pretrained, without_progress_bars
from fu_flower.fedsycle.tensors import to_rgb
from fu_flower.models.architecture import EncoderSpec
from fu_flower.utils.errors import BadInput, RunFailed
from fu_flower.utils.hashing import fingerprint
from fu_flower.utils.progress import track

CONTENT_NORM = 20.0
"""The length of every content vector. It bounds the curvature that SGD meets in the alignment
layer, whatever the encoder's width, and owes nothing to any client's data."""
_VERSION = 1
"""Part of every cache key. Raise it with any change to the code that changes the images."""


class Encoder(ABC):
    """A frozen network from uint8 pixels (N, H, W, C) to float32 content and style on the CPU."""

    batch_size = 16

    def __init__(self, spec: EncoderSpec, device: torch.device) -> None:
        self.spec = spec
        self.device = device

    @abstractmethod
    def features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the raw content and style of RGB images (N, 3, H, W) from 0 to 1."""

    @torch.no_grad()
    def encode(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the content and the style of `pixels`, with a row for each sample.

        Up to rounding, a row depends on its own sample alone. A clip (T, H, W, C) gets the mean
        over its frames.
        """
        images = pixels.flatten(0, -4)
        content = torch.empty(len(images), self.spec.content_width)
        style = torch.empty(len(images), self.spec.style_width)
        starts = range(0, len(images), self.batch_size)
        for start in track("Encoding images", starts) if len(starts) > 1 else starts:
            rows = slice(start, start + self.batch_size)
            content[rows], style[rows] = self.features(to_rgb(images[rows].to(self.device)))
        if not (content.isfinite().all() and style.isfinite().all()):
            raise RunFailed(
                f"The {self.spec.kind} encoder gave features that are not finite. Check its "
                "weights, or use device=cpu, which avoids half precision."
            )
        return content_of(content, pixels), _by_sample(style, pixels)

    def styles(self, pixels: Tensor) -> Tensor:
        """Return the style alone, which some encoders can do far faster."""
        return self.encode(pixels)[1]


def content_of(raw: Tensor, pixels: Tensor) -> Tensor:
    """Return the content of each sample in `pixels`, from the `raw` content of each image."""
    content = _by_sample(raw, pixels)
    return CONTENT_NORM * F.normalize(content - content.mean(1, keepdim=True))


def _by_sample(rows: Tensor, pixels: Tensor) -> Tensor:
    return rows.unflatten(0, (-1, pixels.shape[1])).mean(dim=1) if pixels.ndim == 5 else rows


@dataclass(frozen=True)
class GeneratorContext:
    """What every generator is given: the encoder, the classes, the images' shape, the hardware."""

    spec: EncoderSpec
    classes: list[str]
    size: int
    channels: int
    hardware: Hardware
    threads: int = field(default_factory=torch.get_num_threads)

    def key(self, *parts: object) -> str:
        """Return a cache key for work that depends on this context and on `parts`."""
        device = self.hardware.device.type
        rounding = device, self.threads if device == "cpu" else None
        shape = self.classes, self.size, self.channels
        return fingerprint(_VERSION, self.spec.id, shape, rounding, parts)


class ImageGenerator(ABC):
    """Generates images of given classes in the style of a centroid.

    It loads and trains nothing until the first image is asked for.

    Attributes:
        id: A cache key that changes with everything that determines the images.
        batch_size: How many images to ask for at once.
        missing_labels: The labels of which it cannot generate an image.
    """

    def __init__(self, context: GeneratorContext, batch_size: int, *recipe: object) -> None:
        self.context = context
        self.batch_size = batch_size
        self.missing_labels: set[int] = set()
        self.id = context.key(batch_size, *recipe)

    @abstractmethod
    def sample(self, centroid: Tensor, labels: list[int], seeds: list[int]) -> Tensor:
        """Return images (N, C, H, W) of the context's shape, from about 0 to 1."""

    def generate(
        self, centroid: Tensor, labels: Sequence[int] | Tensor, seeds: Sequence[int] | Tensor
    ) -> Tensor:
        """Return a float image (H, W, C) from 0 to 1 for each label and seed, on the CPU.

        An image that failed is black or holds NaN.
        """
        spec = self.context.spec
        if centroid.shape != (spec.style_width,):
            raise BadInput(
                f"A centroid has the shape {tuple(centroid.shape)}, but styles from the encoder "
                f"{spec.id} have {spec.style_width} numbers. Use one encoder at every site."
            )
        with threads(self.context.threads):
            images = self.sample(centroid.float(), list(map(int, labels)), list(map(int, seeds)))
        images = images.float().cpu().permute(0, 2, 3, 1)
        return images.clamp(0, 1).where(images.isfinite(), torch.nan)


def load_transformer(model_class: Any, source: Pretrained, subfolder: str = "") -> nn.Module:
    """Load a model of the transformers library, and raise BadInput if a tensor is missing.

    The library itself would fill the gap with random weights.
    """
    with source.loading() as folder, without_progress_bars("transformers"):
        model, report = model_class.from_pretrained(folder / subfolder, output_loading_info=True)
        if missing := sorted(report["missing_keys"]):
            raise ValueError(f"{len(missing)} tensors are missing, such as {missing[0]}")
    return model.eval()
