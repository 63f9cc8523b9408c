"""A model as a program of `torch.export`, which plain PyTorch loads without any class of ours."""

import io
import warnings

import torch
from torch import Tensor, nn

from fu_flower.engine import Weights
from fu_flower.fedsycle.encoder import content_of
from fu_flower.fedsycle.encoders import open_encoder
from fu_flower.fedsycle.tensors import to_rgb
from fu_flower.models.architecture import Architecture
from fu_flower.models.networks import restore


class _Whole(nn.Module):
    """From pixels to logits, with one client's condition, and with the encoder if there is one."""

    def __init__(self, shape: Architecture, weights: Weights, shares: list[float] | None) -> None:
        super().__init__()
        self.network = restore(shape, weights)
        self.shares = None if shares is None else nn.Buffer(torch.tensor(shares))
        self.encoder = shape.encoder and open_encoder(shape.encoder, "cpu")

    def forward(self, *pixels: Tensor) -> Tensor:
        batch = {"image": pixels[0]} | ({} if self.shares is None else {"shares": self.shares})
        if self.encoder:
            content, _ = self.encoder.features(to_rgb(pixels[1].flatten(0, -4)))
            batch["content"] = content_of(content, pixels[1])
        return self.network.logits(batch)


def input_sizes(shape: Architecture) -> list[int]:
    """Return the size at which each of the program's inputs holds the images."""
    return [shape.image_size, *([shape.encoder_size(shape.encoder)] if shape.encoder else [])]


@torch.no_grad()
def program(shape: Architecture, weights: Weights, shares: list[float] | None) -> bytes:
    """Return the content of a `.pt2` file. It takes uint8 (N, H, W, C), or (N, T, H, W, C)."""
    whole, frames = _Whole(shape, weights, shares), [shape.frames] if shape.frames else []
    example = tuple(
        torch.zeros(2, *frames, size, size, shape.channels, dtype=torch.uint8)
        for size in input_sizes(shape)
    )
    whole(*example)  # An encoder loads its networks at their first use.
    parts = vars(whole.encoder).values() if whole.encoder else ()
    whole.parts = nn.ModuleList(part for part in parts if isinstance(part, nn.Module))
    any_batch = {"pixels": tuple({0: torch.export.Dim.DYNAMIC} for _ in example)}
    with warnings.catch_warnings(action="ignore"):
        try:
            traced = torch.export.export(whole, example, dynamic_shapes=any_batch)
        except Exception:  # `len(batch)` fixes the batch's size, except under the slower tracer.
            traced = torch.export.export(whole, example, dynamic_shapes=any_batch, strict=True)
        torch.export.save(traced, content := io.BytesIO())
    return content.getvalue()
