"""The two encoders of the `compact` back end."""

import math
from functools import cached_property

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from fu_flower.engine import infer
from fu_flower.fedsycle.encoder import Encoder, load_transformer
from fu_flower.fedsycle.spec import encoder_files
from fu_flower.fedsycle.tensors import IMAGENET, resize, standardise, to_rgb
from fu_flower.models.architecture import EncoderSpec

_DIRECTIONS = 8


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
