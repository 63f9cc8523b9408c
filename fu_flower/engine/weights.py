"""Weights as plain tensors, and the sum of updates that does not depend on its order."""

import torch
from torch import Tensor, nn

Weights = dict[str, Tensor]

_ONE = 2.0**36
"""The fixed-point unit: steps of 1.5e-11, far below float32's, in sums of up to 1.3e8."""
_LARGEST_CHANGE = 2.0**26


def snapshot(module: nn.Module) -> Weights:
    """Copy the parameters and buffers of `module`, on its device."""
    return {
        name: value.clone(memory_format=torch.contiguous_format)
        for name, value in module.state_dict().items()
    }


def group(models: list[Weights]) -> Weights:
    """Put several models' tensors side by side, for one file or one message."""
    return {f"{n}/{name}": value for n, model in enumerate(models) for name, value in model.items()}


def ungroup(tensors: Weights, owners: list[str]) -> dict[str, Weights]:
    """Undo `group`, and hand the models to `owners` in order."""
    return {owner: strip_prefix(tensors, f"{n}/") for n, owner in enumerate(owners)}


def strip_prefix(tensors: Weights, *prefixes: str) -> Weights:
    """Return the tensors whose names begin with the joined `prefixes`, named without them."""
    prefix = "".join(prefixes)
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


class UpdateSum:
    """The weighted sum of changes to `start`, in int64 fixed point.

    Integer addition is associative, so the sum is the same however clients are grouped into nodes,
    and in whatever order they answer. The shares of one sum add up to at most 1.
    """

    def __init__(self, start: Weights, device: torch.device | str = "cpu") -> None:
        self.start = dict(sorted(start.items()))
        self._origin = self._flatten(start).to(device)
        self.total = torch.zeros_like(self._origin, dtype=torch.int64)

    def add(self, weights: Weights, share: float) -> bool:
        """Add `share` of the change to `weights`, and return True, unless it has diverged."""
        change = self._flatten(weights).to(self._origin.device).sub_(self._origin)
        if not change.abs().max() < _LARGEST_CHANGE:
            return False
        self.total += change.double().mul_(share * _ONE).round_().long()
        return True

    def merge(self, total: Tensor) -> None:
        """Add the `total` of another sum. Raise ValueError if it is not for this model."""
        if total.shape != self.total.shape or total.dtype != torch.int64:
            raise ValueError("its update has the wrong shape for this model")
        self.total += total.to(self.total.device)

    def apply(self, scale: float = 1.0) -> Weights:
        """Return `start` plus `scale` times the sum, on the CPU. Counters stay integers."""
        flat = (self._origin.double() + self.total.double() * (scale / _ONE)).cpu()
        pieces = flat.split([value.numel() for value in self.start.values()])
        return {
            name: (piece if like.is_floating_point() else piece.round())
            .to(like.dtype)
            .view(like.shape)
            for (name, like), piece in zip(self.start.items(), pieces, strict=True)
        }

    def _flatten(self, weights: Weights) -> Tensor:
        return torch.cat([weights[name].reshape(-1).float() for name in self.start])
