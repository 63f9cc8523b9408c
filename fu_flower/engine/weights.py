"""Weights as dicts of tensors."""

import hashlib

import torch
from torch import Tensor, nn

Weights = dict[str, Tensor]
"""A model's state dict: its parameters and buffers by name."""


def snapshot(module: nn.Module) -> Weights:
    """Return a module's state dict, as contiguous copies that later training does not change."""
    return {
        name: value.clone(memory_format=torch.contiguous_format)
        for name, value in module.state_dict().items()
    }


def group(models: list[Weights]) -> Weights:
    """Return several models' tensors in one dict, named `<index>/<name>`, for a file or message."""
    return {f"{n}/{name}": value for n, model in enumerate(models) for name, value in model.items()}


def ungroup(tensors: Weights, owners: list[str]) -> dict[str, Weights]:
    """Split the result of `group`, and return the models by their `owners`, in order."""
    return {owner: strip_prefix(tensors, f"{n}/") for n, owner in enumerate(owners)}


def strip_prefix(tensors: Weights, *prefixes: str) -> Weights:
    """Return the tensors whose names begin with the joined `prefixes`, named without them."""
    prefix = "".join(prefixes)
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def hash_of(tensors: Weights) -> str:
    """Return the SHA-256 of the tensors' names, types, shapes and values."""
    digest = hashlib.sha256()
    for name, value in sorted(tensors.items()):
        digest.update(f"{name} {value.dtype} {list(value.shape)}".encode())
        digest.update(value.contiguous().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
