"""The image task: square uint8 images, grey or in colour."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fu_flower.tasks.base import HasShape, InputShape, Task
from fu_flower.tasks.depth import Depth
from fu_flower.tasks.pixels import (
    UNREADABLE,
    Pixels,
    in_form,
    is_video,
    open_image,
    per_channel,
    to_input,
    to_pixels,
    with_channels,
)
from fu_flower.utils.errors import BadInput, describe

if TYPE_CHECKING:
    from torch import Tensor, nn

    from fu_flower.engine import Augmentation

LSTM = "-lstm"
"""The ending of a `model.name` that asks for an LSTM over the frames' features."""

_HALF = (0.5,)
_TRIGGER_FRACTION = 0.25
_TRIGGER_CELLS = 4
_CANARY_CELLS = 8
_CANARY_CONTRAST = 64
_MID_GREY = 128


@dataclass(frozen=True)
class ImageTask(Task):
    """Stores an image as uint8 (size, size, channels), and gives it to a network as floats.

    A pixel from 0 to 1 becomes (pixel - mean) / std, which by default runs from -1 to 1. `mean` and
    `std` are equally long. With three values in each, a grey image becomes three channels. `depth`
    and `resample` say how `read_file` scales and resizes.
    """

    name: ClassVar[str] = "image"
    key: ClassVar[str] = "image"

    channels: int
    size: int
    mean: tuple[float, ...] = field(default=_HALF, kw_only=True, repr=False)
    std: tuple[float, ...] = field(default=_HALF, kw_only=True, repr=False)
    depth: Depth | None = field(default=None, kw_only=True, repr=False, compare=False)
    resample: str = field(default="bilinear", kw_only=True, repr=False, compare=False)

    @classmethod
    def from_shape(cls, shape: HasShape) -> Self:
        return cls(shape.channels, shape.image_size)

    @property
    def shape(self) -> InputShape:
        return InputShape(channels=self.channels, image_size=self.size)

    def read_file(self, file: Path) -> Pixels:
        try:
            return self._decode(file)
        except (OSError, ValueError):
            raise
        except UNREADABLE as error:
            raise ValueError(describe(error)) from error

    def _decode(self, file: Path) -> Pixels:
        if is_video(file):
            raise ValueError("it is a video, and the model takes images")
        return to_pixels(open_image(file, self.depth), self.size, self.channels, self.resample)

    def blank_samples(self, count: int) -> Pixels:
        return np.zeros((count, self.size, self.size, self.channels), dtype=np.uint8)

    def merge(self, other: Task) -> InputShape:
        """Return the larger size, channel count and clip length. Images and video give video."""
        if not isinstance(other, ImageTask):
            return super().merge(other)
        return InputShape(
            channels=max(self.channels, other.channels),
            image_size=max(self.size, other.size),
            frames=max(self.shape.frames or 0, other.shape.frames or 0) or None,
        )

    def conform(self, inputs: Pixels, held: Task, where: str) -> tuple[Pixels, Task]:
        """Convert the channels. A model for video takes images as they are."""
        if not isinstance(held, ImageTask):
            return super().conform(inputs, held, where)
        if held.shape.frames and not self.shape.frames:
            raise BadInput(f"{where} holds videos, and the model takes images. Give images.")
        return with_channels(inputs, self.channels), replace(held, channels=self.channels)

    def preprocess(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Scale the pixels. Those of another size or number of channels are converted too."""
        return self.normalise(in_form(to_input(batch[self.key]), self.channels, self.size))

    def with_normalisation(self, mean: Sequence[float], std: Sequence[float]) -> Self:
        for key, values in (("mean", mean), ("std", std)):
            if len(values) not in (0, 1, 3):
                raise BadInput(
                    f"model.{key} has {len(values)} values. Give one for all channels, or three "
                    "for red, green and blue."
                )
        count = max(len(mean), len(std))
        mean, std = (_repeated(values or _HALF, count) for values in (mean, std))
        return replace(self, mean=mean, std=std)

    def normalise(self, inputs: Tensor) -> Tensor:
        if self.mean == self.std == _HALF:
            return inputs
        scale = per_channel([0.5 / std for std in self.std], inputs)
        shifts = [(0.5 - mean) / std for mean, std in zip(self.mean, self.std, strict=True)]
        return inputs * scale + per_channel(shifts, inputs)

    def augmentation(self, changes: Sequence[str]) -> Augmentation:
        from fu_flower.tasks.augment import ImageAugmentation

        return ImageAugmentation.parse(self.key, changes)

    @property
    def input_channels(self) -> int:
        """The number of channels that the backbone gets."""
        return max(self.channels, len(self.mean))

    @property
    def generated_shape(self) -> tuple[int, ...]:
        return self.channels, self.size, self.size

    def example_input(self, arguments: Mapping[str, int]) -> Tensor:
        import torch

        frames = [arguments["frames"]] if "frames" in arguments else []
        shape = (2, self.input_channels, *frames, self.size, self.size)
        return torch.linspace(-1, 1, math.prod(shape)).view(shape)

    def factory_name(self, model_name: str) -> str:
        return model_name.removesuffix(LSTM)

    def factory_arguments(self) -> dict[str, int]:
        return {"channels": self.input_channels, "size": self.size}

    def wrap_backbone(
        self, network: nn.Module, width: int, model_name: str, arguments: Mapping[str, int]
    ) -> tuple[nn.Module, int, bool]:
        """Add an LSTM if the name asks for one. An image is then a clip of one frame."""
        from fu_flower.tasks.clip_backbones import LSTM_WIDTH, FrameLSTM

        if model_name.endswith(LSTM):
            return FrameLSTM(network, self.shape.frames or 1, width), LSTM_WIDTH, False
        return network, width, True

    def backbone_advice(self) -> str:
        return (
            "Give model.mean and model.std one value each, as three make grey images colour. "
            * (self.input_channels != self.channels)
            + "Try another data.image-size. "
            "A factory may take `channels`, `size`, `classes` and `frames`."
        )

    def with_trigger(self, inputs: Pixels) -> Pixels:
        """Return a copy with a black and white chequerboard in each image's lower right corner."""
        side = round(inputs.shape[-2] * _TRIGGER_FRACTION)
        cell = np.arange(side) * _TRIGGER_CELLS // side
        stamped = np.array(inputs)
        stamped[..., -side:, -side:, :] = (255 * ((cell[:, None] + cell) % 2))[..., None]
        return stamped

    def canary(self, seed: bytes) -> Pixels:
        """Return a grid of light and dark grey cells, alike at every size and in every channel."""
        random = np.frombuffer(hashlib.shake_256(seed).digest(_CANARY_CELLS**2), np.uint8)
        signs = np.where(random % 2, 1, -1).reshape(_CANARY_CELLS, _CANARY_CELLS)
        cell = np.arange(self.size) * _CANARY_CELLS // self.size
        pixels = (_MID_GREY + _CANARY_CONTRAST * signs[cell[:, None], cell]).astype(np.uint8)
        return pixels[..., None].repeat(self.channels, axis=-1)

    def still_images(self, inputs: Pixels) -> Pixels:
        return inputs

    def describe(self, extra_inputs: Sequence[Task]) -> dict[str, Any]:
        return {
            "preprocessing": {
                "mode": "L" if self.channels == 1 else "RGB",
                "size": [self.size] * 2,
                "frames": self.shape.frames,
                "resample": "bilinear" if self.shape.frames else self.resample,
                "mean": list(_repeated(self.mean, self.input_channels)),
                "std": list(_repeated(self.std, self.input_channels)),
            },
            "input_sizes": [max(task.shape.image_size for task in (self, *extra_inputs))],
        }


def _repeated(values: Sequence[float], count: int) -> tuple[float, ...]:
    """Return `count` values, given that many or one for all."""
    return tuple(values) * (count // len(values))
