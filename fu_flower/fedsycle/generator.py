"""The base class of the image generators, which make images of given classes in one style."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fu_flower.engine import Hardware, threads
from fu_flower.models.architecture import EncoderSpec
from fu_flower.utils.errors import BadInput
from fu_flower.utils.hashing import fingerprint

_VERSION = 1
"""Part of every cache key. Raise it with any change to the code that changes the images."""


@dataclass(frozen=True)
class GeneratorContext:
    """What every generator is given: the encoder, the classes, the images' shape, the hardware."""

    spec: EncoderSpec
    classes: list[str]
    size: int
    channels: int
    hardware: Hardware
    threads: int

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
