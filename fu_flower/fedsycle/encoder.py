"""The base class of the encoders, which split an image into a content and a style vector."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fu_flower.fedsycle.pretrained import Pretrained, without_progress_bars
from fu_flower.fedsycle.tensors import to_rgb
from fu_flower.models.architecture import EncoderSpec
from fu_flower.utils.errors import RunFailed
from fu_flower.utils.progress import track

CONTENT_NORM = 20.0
"""The length of every content vector. It bounds the curvature that SGD meets in the alignment
layer, whatever the encoder's width, and owes nothing to any client's data."""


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


def load_transformer(model_class: Any, source: Pretrained, subfolder: str = "") -> nn.Module:
    """Load a model of the transformers library, and raise BadInput if a tensor is missing.

    The library itself would fill the gap with random weights.
    """
    with source.loading() as folder, without_progress_bars("transformers"):
        model, report = model_class.from_pretrained(folder / subfolder, output_loading_info=True)
        if missing := sorted(report["missing_keys"]):
            raise ValueError(f"{len(missing)} tensors are missing, such as {missing[0]}")
    return model.eval()
