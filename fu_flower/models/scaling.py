"""The layer that standardises a network's numbers, and the coarse scales that it is given."""

import torch
from torch import Tensor, nn

from fu_flower.engine import Weights

LEAST_VALUES = 5
"""A client gives no scale for a column in which it has fewer numbers."""
MOST_DEVIATIONS = 5.0
_TAIL = 0.05
_LEAST_SPREAD = 1e-6
"""A column counts as constant if its spread is below this share of its centre."""
_LOGARITHMIC = -1.0


class Scaling(nn.Module):
    """Standardises and clips the first `width` columns. A missing number, or NaN, becomes 0.

    A negative `factor` marks a column without a known spread. It gets a logarithmic scale.
    """

    mean: Tensor
    factor: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("factor", torch.zeros(width))
        self.register_buffer("is_fitted", torch.zeros(1))

    def forward(self, inputs: Tensor) -> Tensor:
        numbers, others = inputs.tensor_split([self.mean.shape[0]], dim=1)
        centred = numbers - self.mean
        scaled = torch.where(self.factor < 0, centred.asinh() / 2, centred * self.factor)
        clipped = scaled.nan_to_num(0.0).clamp(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        return torch.cat([clipped, others], dim=1)


def coarse_scales(numbers: Tensor) -> Tensor:
    """Return a client's weight, centre and spread for each column, as three float64 rows.

    They are the mean and deviation of the winsorised column, rounded, so no extreme value shows.
    The weight is the number of rows as a power of four. A column of too few numbers has zeros.
    """
    counts = (~numbers.isnan()).sum(0)
    if len(numbers) < LEAST_VALUES:
        return torch.zeros(3, len(counts), dtype=torch.float64)
    ordered, last = numbers.double().sort(dim=0).values, (counts - 1).clamp(min=0).double()
    tail = torch.maximum(_TAIL * last, (last / 4).clamp(max=2))
    values = ordered.clamp(_at_rank(ordered, tail), _at_rank(ordered, last - tail))
    mean = values.nanmean(0)
    centre, spread = _rounded(mean, (values - mean).square().nanmean(0).sqrt())
    weight = _power_of_four(torch.full_like(centre, len(numbers)))
    return torch.where(counts >= LEAST_VALUES, torch.stack([weight, centre, spread]), 0)


def fitted(scales: Tensor) -> Weights:
    """Return the layer's weights, named as in a network, for the clients' stacked scales."""
    weights, centres, spreads = scales.unbind(1)
    shares = weights / weights.sum(0).clamp(min=1)
    mean = (shares * centres).sum(0)
    variance = (shares * (spreads.square() + (centres - mean).square())).sum(0)
    centre, spread = _rounded(mean, variance.sqrt())
    factor = torch.where(spread > 0, 1 / spread, _LOGARITHMIC)
    buffers = {"mean": centre, "factor": factor, "is_fitted": torch.ones(1)}
    return {f"scaling.{name}": value.float() for name, value in buffers.items()}


def lacks_scaling(weights: Weights) -> bool:
    """Return whether a network has the layer, and it has not been fitted."""
    return "scaling.is_fitted" in weights and not weights["scaling.is_fitted"].item()


def _at_rank(ordered: Tensor, ranks: Tensor) -> Tensor:
    """Return each sorted column's value at its rank, which may lie between two rows."""
    below, above = (ordered.gather(0, rows.long()[None])[0] for rows in (ranks, ranks.ceil()))
    return below.lerp(above, ranks.frac())


def _rounded(mean: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
    """Return the deviation as a power of four, after the mean as a whole multiple of that.

    A constant column has the spread 0, and its mean keeps about four bits.
    """
    is_constant = deviation <= _LEAST_SPREAD * mean.abs() + 1e-30
    step = _power_of_four(torch.where(is_constant, mean.abs() / 32 + 1e-30, deviation))
    # Tables are full of halves, so each boundary lies just beside one. Adding 0 turns -0 to 0.
    centre = (mean / step + 0.49).floor() * step + 0.0
    return centre, torch.where(is_constant, 0, step)


def _power_of_four(values: Tensor) -> Tensor:
    """Return the power of four of which each value is 0.35 to 1.4 times, without a logarithm."""
    exponent = torch.frexp(values / 1.4).exponent
    return torch.ldexp(torch.ones_like(values), exponent + exponent % 2)
