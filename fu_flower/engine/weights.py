"""Weights as dicts of tensors, and a sum of updates that does not depend on their order."""

import torch
from torch import Tensor, nn

Weights = dict[str, Tensor]
"""A model's state dict: its parameters and buffers by name."""

_ONE = 2.0**36
"""The fixed-point unit: steps of 1.5e-11, far below float32's, in sums of up to 1.3e8."""
_LARGEST_CHANGE = 2.0**26
_IN_CACHE = 1 << 15
"""The number of weights whose conversions stay in a core's own cache."""


def snapshot(module: nn.Module) -> Weights:
    """Copy the parameters and buffers of a module.

    Args:
        module: The module.

    Returns:
        Its state dict, as contiguous tensors on its device that later training does not change.
    """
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


class UpdateSum:
    """The weighted sum of clients' changes to a model, in int64 fixed point.

    Integer addition is associative, so the sum is the same however clients are grouped into nodes,
    and in whatever order they reply.

    Args:
        start: The weights from which the clients trained.
        device: Where the sum is kept.

    Attributes:
        total: The sum so far, as one flat int64 tensor.
    """

    def __init__(self, start: Weights, device: torch.device | str = "cpu") -> None:
        self.start = dict(sorted(start.items()))
        self._origin = self._flatten(start).to(device)
        self.total = torch.zeros_like(self._origin, dtype=torch.int64)

    def add(self, weights: Weights, client_weight: float) -> bool:
        """Add one client's weighted change, unless its training has diverged.

        Args:
            weights: The client's trained weights.
            client_weight: The factor for its change. Those of one sum must add up to at most 1.

        Returns:
            Whether the change was added. It is not if a value is huge or not finite.
        """
        change = self._flatten(weights).to(self._origin.device).sub_(self._origin)
        least, most = change.aminmax()
        if not torch.maximum(-least, most) < _LARGEST_CHANGE:
            return False
        size = _IN_CACHE if change.is_cpu else len(change)
        for total, own in zip(self.total.split(size), change.split(size), strict=True):
            total += own.double().mul_(client_weight * _ONE).round_().long()
        return True

    def merge(self, total: Tensor) -> None:
        """Add another sum of changes to the same weights.

        Args:
            total: The other sum's `total`.

        Raises:
            ValueError: `total` has the wrong shape or type for this model.
        """
        if total.shape != self.total.shape or total.dtype != torch.int64:
            raise ValueError("its update has the wrong shape for this model")
        self.total += total.to(self.total.device)

    def apply(self, scale: float = 1.0) -> Weights:
        """Apply the sum to the starting weights.

        Args:
            scale: A factor for the sum.

        Returns:
            `start` plus `scale` times the sum, on the CPU. Integer buffers are rounded.
        """
        # Subtraction keeps every bit of a weight that did not change. Adding 0 would turn -0 to 0.
        flat = (self._origin.double() - self.total.neg().double() * (scale / _ONE)).cpu()
        pieces = flat.split([value.numel() for value in self.start.values()])
        return {
            name: (piece if like.is_floating_point() else piece.round())
            .to(like.dtype)
            .view(like.shape)
            for (name, like), piece in zip(self.start.items(), pieces, strict=True)
        }

    def _flatten(self, weights: Weights) -> Tensor:
        return torch.cat([weights[name].reshape(-1).float() for name in self.start])
