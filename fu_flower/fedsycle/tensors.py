"""Converting, hashing and caching tensors, for the encoders and the image generators."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from fu_flower.utils.files import replacing

Statistics = tuple[tuple[float, ...], tuple[float, ...]]

IMAGENET: Statistics = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CLIP: Statistics = ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))


def to_rgb(pixels: Tensor) -> Tensor:
    """Turn uint8 (N, H, W, C) into float (N, 3, H, W) from 0 to 1."""
    return pixels.permute(0, 3, 1, 2).float().div(255).expand(-1, 3, -1, -1)


def resize(images: Tensor, size: int) -> Tensor:
    """Resize images (N, C, H, W) from 0 to 1 into squares of `size` pixels, without cropping."""
    if images.shape[2:] == (size, size):
        return images
    return F.interpolate(images, (size, size), mode="bicubic", antialias=True).clamp(0, 1)


def standardise(images: Tensor, statistics: Statistics) -> Tensor:
    """Return `images` normalised by a pretrained network's channel means and deviations."""
    mean, deviation = images.new_tensor(statistics)[..., None, None]
    return (images - mean) / deviation


def precision(device: torch.device) -> torch.dtype:
    """Return the dtype for the large networks: float16 on a GPU, and otherwise float32."""
    return torch.float16 if device.type == "cuda" else torch.float32


def seeded_generators(seeds: list[int]) -> list[torch.Generator]:
    """Return a CPU random generator for each seed.

    An image's noise is then the same in any batch and on any device.
    """
    return [torch.Generator().manual_seed(seed) for seed in seeds]


def digest(tensor: Tensor) -> str:
    """Return 16 hex digits that change with the shape, the type or any value of `tensor`."""
    hasher = hashlib.sha256(f"{tuple(tensor.shape)}{tensor.dtype}".encode())
    hasher.update(tensor.detach().cpu().contiguous().numpy().data)
    return hasher.hexdigest()[:16]


def load_or_compute(path: Path, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    """Return the tensors cached in `path`. If it is missing or damaged, compute and save them."""
    with suppress(FileNotFoundError, SafetensorError):
        return load_file(path)
    tensors = compute()
    with replacing(path) as scratch:
        save_file(tensors, scratch)
    return tensors
