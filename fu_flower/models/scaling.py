"""The layer that standardises a network's numbers, by sums that its clients give."""

import torch
from torch import Tensor, nn

from fu_flower.engine import Weights

_MOST_DEVIATIONS = 5.0
_LEAST_SPREAD = 1e-6
"""A column counts as constant if its spread is below this share of its mean."""


class Scaling(nn.Module):
    """Standardises and clips the first `width` columns. A missing number, or NaN, becomes 0."""

    mean: Tensor
    factor: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("factor", torch.zeros(width))
        self.register_buffer("is_fitted", torch.zeros(1))

    def forward(self, inputs: Tensor) -> Tensor:
        numbers, others = inputs.tensor_split([self.mean.shape[0]], dim=1)
        scaled = ((numbers - self.mean) * self.factor).nan_to_num(0.0)
        return torch.cat([scaled.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), others], dim=1)


def column_sums(numbers: Tensor) -> Tensor:
    """Return each column's count of numbers, their sum and the sum of their squares, in float64."""
    values = numbers.double()
    return torch.stack([(~values.isnan()).sum(0), values.nansum(0), values.square().nansum(0)])


def fitted(sums: Tensor) -> Weights:
    """Return the layer's weights, named as in a network, for the total of `column_sums`."""
    mean, squares = sums[1:] / sums[0].clamp(min=1)
    spread = (squares - mean.square()).clamp(min=0).sqrt()
    factor = torch.where(spread > _LEAST_SPREAD * mean.abs() + 1e-30, 1 / spread, 0)
    buffers = {"mean": mean, "factor": factor, "is_fitted": torch.ones(1)}
    return {f"scaling.{name}": value.float() for name, value in buffers.items()}


def lacks_scaling(weights: Weights) -> bool:
    """Return whether a network has the layer, and it has not been fitted."""
    return "scaling.is_fitted" in weights and not weights["scaling.is_fitted"].item()
