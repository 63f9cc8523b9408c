"""The layer that standardises a network's numbers, and the coarse scales that it is given."""

import hashlib
from collections import Counter
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from fu_flower.engine import Weights
from fu_flower.engine.sums import FixedPoint

LEAST_VALUES = 5
"""A client gives no scale for a column in which it has fewer numbers."""
MOST_DEVIATIONS = 5.0
_SAMPLED_SHARE, _MOST_VALUES = 1 / 32, 32
"""A scale comes from this share of a client's rows, but from `LEAST_VALUES` to this many."""
_FLAG = 0.5
"""The centre and spread of a yes-or-no column, which no row can change."""
_TAIL = 0.1
"""The share of the values, furthest from the median, that are drawn in to the next one."""
_LEAST_SPREAD = 1e-6
"""A column counts as constant if its spread is below this share of its centre."""
_LOGARITHMIC = -1.0
_TERMS = FixedPoint(15)
"""It holds the square of any float32."""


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

    They are the rounded mean and deviation of a few rows, winsorised so that no extreme value
    shows. The weight is the number of those rows. A column of too few numbers has zeros, and one
    of only 0 and 1 has a negative spread.
    """
    counts = (~numbers.isnan()).sum(0)
    if len(numbers) < LEAST_VALUES:
        return torch.zeros(3, len(counts), dtype=torch.float64)
    ordered = _sampled(numbers).double().sort(dim=0).values
    sizes = (~ordered.isnan()).sum(0).clamp(min=1).double()
    median, inner = _at_rank(ordered, (sizes - 1) / 2), sizes - (_TAIL * sizes).ceil()
    reach = _at_rank((ordered - median).abs().sort(dim=0).values, (inner - 1).clamp(min=0))
    values = ordered.clamp(median - reach, median + reach)
    mean = values.nanmean(0)
    # The fewer the values, the more of their deviation is lost with the outer ones.
    deviation = (values - mean).square().nanmean(0).sqrt() * (1 + 2 / sizes)
    centre, spread = _rounded(mean, deviation)
    is_flag = ((numbers == 0) | (numbers == 1) | numbers.isnan()).all(0)
    scales = [sizes, centre.where(~is_flag, _FLAG), spread.where(~is_flag, -_FLAG)]
    return torch.where(counts >= LEAST_VALUES, torch.stack(scales), 0)


def scale_terms(scales: Iterable[Tensor], width: int) -> Tensor:
    """Return the whole numbers whose sum over clients gives the layer, for some clients' scales.

    They are each column's weight and first two moments, for numbers and for flags.
    """
    total = _TERMS.zeros(2, 3, width)
    for weight, centre, spread in scales:
        moments = torch.stack(
            [weight, weight * centre, weight * (spread.square() + centre.square())]
        )
        total += _TERMS.encode(torch.stack([moments * (spread >= 0), moments * (spread < 0)]))
    return total


def fitted(terms: Tensor) -> Weights:
    """Return the layer's weights, named as in a network, for the sum of the clients' terms.

    A client that has only 0 and 1 in a column does not count there if another has other numbers.
    """
    numbers, flags = _TERMS.decode(terms)
    weight, first, second = torch.where(numbers[0] > 0, numbers, flags)
    mean = first / weight.clamp(min=1)
    variance = (second / weight.clamp(min=1) - mean.square()).clamp(min=0)
    centre, spread = _rounded(mean, variance.sqrt())
    factor = torch.where(spread > 0, 1 / spread, _LOGARITHMIC)
    buffers = {"mean": centre, "factor": factor, "is_fitted": torch.ones(1)}
    return {f"scaling.{name}": value.float() for name, value in buffers.items()}


def lacks_scaling(weights: Weights) -> bool:
    """Return whether a network has the layer, and it has not been fitted."""
    return "scaling.is_fitted" in weights and not weights["scaling.is_fitted"].item()


def _sampled(numbers: Tensor) -> Tensor:
    """Return the rows that draw the lowest lots. In each column, all but the first few become NaN.

    Rounding alone would not do: of many columns, some always lie near a step, where most rows
    change them. But a row that is not drawn changes nothing, however wide the table is.
    """
    lots, order = _lots(numbers).sort()
    size = int((lots < _SAMPLED_SHARE).sum().clamp(LEAST_VALUES, _MOST_VALUES))
    rows = numbers[order]
    is_drawn = ~rows.isnan() & ((~rows.isnan()).cumsum(0, dtype=torch.int32) <= size)
    is_needed = is_drawn.any(1)
    is_needed[0] = True  # A table may have no number at all.
    return rows.where(is_drawn, torch.nan)[is_needed]


def _lots(numbers: Tensor) -> Tensor:
    """Return a number from 0 to 1 for each row, by its own cells. Equal rows get different ones."""
    seen, lots = Counter[bytes](), []
    for row in numbers.cpu().numpy():
        cells = hashlib.sha256(row.tobytes()).digest()
        seen[cells] += 1
        lots.append(int.from_bytes(hashlib.sha256(b"%b%d" % (cells, seen[cells])).digest()[:6]))
    return torch.tensor(lots, dtype=torch.float64, device=numbers.device) / 2**48


def _at_rank(ordered: Tensor, ranks: Tensor) -> Tensor:
    """Return each sorted column's value at its rank, which may lie between two rows."""
    below, above = (ordered.gather(0, rows.long()[None])[0] for rows in (ranks, ranks.ceil()))
    return below.lerp(above, ranks.frac())


def _rounded(mean: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
    """Return the deviation as a power of two, after the mean as a whole multiple of that.

    A constant column has the spread 0, and its mean keeps about four bits.
    """
    is_constant = deviation <= _LEAST_SPREAD * mean.abs() + 1e-30
    step = _power_of_two(torch.where(is_constant, mean.abs() / 24 + 1e-30, deviation))
    # Tables are full of halves, so each boundary lies just beside one. Adding 0 turns -0 to 0.
    centre = (mean / step + 0.49).floor() * step + 0.0
    return centre, torch.where(is_constant, 0, step)


def _power_of_two(values: Tensor) -> Tensor:
    """Return the power of two of which each value is 0.7 to 1.4 times, without a logarithm."""
    return torch.ldexp(torch.ones_like(values), torch.frexp(values / 1.4).exponent)
