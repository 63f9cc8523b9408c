"""The video task: clips of a fixed number of square frames."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from PIL import Image

from fu_flower.tasks.base import HasShape, InputShape
from fu_flower.tasks.image import LSTM, ImageTask
from fu_flower.tasks.pixels import Pixels, is_video, with_channels

if TYPE_CHECKING:
    from torch import nn

_CHOICE = 16
"""Frames are picked among this many times as many, at most, which bounds a long video's memory."""


@dataclass(frozen=True)
class VideoTask(ImageTask):
    """Stores a clip as uint8 (frames, size, size, channels). An image counts as a still clip."""

    name: ClassVar[str] = "video"
    reports_by_class: ClassVar[bool] = True  # As in appendix B.13 of FedSycle.

    frames: int

    @classmethod
    def from_shape(cls, shape: HasShape) -> Self:
        return cls(shape.channels, shape.image_size, shape.frames or 1)

    @property
    def shape(self) -> InputShape:
        return InputShape(channels=self.channels, image_size=self.size, frames=self.frames)

    @property
    def sample_cost(self) -> int:
        return self.frames

    def _decode(self, file: Path) -> Pixels:
        if is_video(file):
            return with_channels(read_clip(file, self.frames, self.size), self.channels)
        return np.stack([super()._decode(file)] * self.frames)

    def blank_samples(self, count: int) -> Pixels:
        return super().blank_samples(count)[:, None].repeat(self.frames, axis=1)

    def factory_arguments(self) -> dict[str, int]:
        return super().factory_arguments() | {"frames": self.frames}

    def wrap_backbone(
        self, network: nn.Module, width: int, model_name: str, arguments: Mapping[str, int]
    ) -> tuple[nn.Module, int, bool]:
        """Give whole clips to a network whose factory took `frames`, and frames to any other."""
        from fu_flower.tasks.clip_backbones import FrameMean, OnClips

        if "frames" in arguments:
            return OnClips(network, self.frames), width, True
        if model_name.endswith(LSTM):
            return super().wrap_backbone(network, width, model_name, arguments)
        return FrameMean(network, self.frames), width, True

    def canary(self, seed: bytes) -> Pixels:
        """Return the image task's canary as a still clip."""
        return np.stack([super().canary(seed)] * self.frames)

    def still_images(self, inputs: Pixels) -> Pixels:
        """Return the middle frame of each clip."""
        return inputs[:, self.frames // 2]


def read_clip(file: Path | bytes, frames: int, size: int) -> Pixels:
    """Return (frames, size, size, 3), evenly spaced over the frames that really decode.

    A header's count of frames is not believed. A short video repeats its frames.
    """
    kept: list[Image.Image] = []
    stride = 1
    for position, picture in enumerate(_frames(file)):
        if position % stride == 0:
            kept.append(picture().resize((size, size), Image.Resampling.BILINEAR))
        if len(kept) > _CHOICE * frames:
            kept, stride = kept[::2], 2 * stride
    if not kept:
        raise OSError("no frame of it can be decoded")
    return np.stack([np.asarray(kept[n]) for n in _middles(len(kept), frames)])


def _middles(count: int, parts: int) -> list[int]:
    """Return the middle of each of `parts` equal stretches of `count` positions."""
    return [(2 * part + 1) * count // (2 * parts) for part in range(parts)]


def _frames(file: Path | bytes) -> Iterator[Callable[[], Image.Image]]:
    """Yield for each frame a function that returns it upright, up to the first damaged frame."""
    import av

    def upright(frame: av.VideoFrame) -> Callable[[], Image.Image]:
        return lambda: frame.to_image().rotate(frame.rotation, expand=True)

    options = {"protocol_whitelist": "none"}  # A playlist must not open other files or the network.
    content = io.BytesIO(file if isinstance(file, bytes) else file.read_bytes())
    try:
        with av.open(content, "r", options=options, metadata_errors="ignore") as box:
            for stream in box.streams.video[:1]:
                yield from map(upright, box.decode(stream))
    except av.FFmpegError:
        return
