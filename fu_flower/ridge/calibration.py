"""Fitting a closed-form model's two free figures on validation data: its scale and adaptation.

The clients score every pair of a grid, and the server takes the best. Two numbers from a coarse
grid say next to nothing of any one sample.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fu_flower.engine import Weights
from fu_flower.engine.sums import FIGURES
from fu_flower.ridge.network import prior_offsets

SAMPLES = 2048
"""The most validation samples that all clients score together, so that the cost is bounded."""
_SCALES = tuple(2 ** (step / 4) for step in range(25))
_UNFITTED_SCALE = 8.0
_ADAPTATIONS = (0.0, 0.5, 0.75, 0.9, 0.97, 0.99, 0.997)
_CHUNK = 64


class Calibration(NamedTuple):
    """The fitted figures, and the `accuracy` with them, if there was validation data."""

    scale: float
    adaptation: float
    accuracy: float | None


@dataclass(frozen=True)
class Candidates:
    """The grid for a model whose scale may be `given`, and that `is_adapted` to clients or not."""

    given: float | None
    is_adapted: bool

    @property
    def scales(self) -> tuple[float, ...]:
        """The factors from fitted labels to logits."""
        return (self.given,) if self.given else _SCALES

    @property
    def adaptations(self) -> tuple[float, ...]:
        """The weights of a client's own label distribution. The first is none."""
        return _ADAPTATIONS if self.is_adapted else _ADAPTATIONS[:1]

    def zeros(self) -> Weights:
        """Return the sums of `terms` over no client."""
        return {"figures": FIGURES.zeros(4, len(self.scales), len(self.adaptations))}

    def terms(self, weights: Weights, features: Tensor, labels: Tensor, shares: Tensor) -> Weights:
        """Return one client's sums for each pair: its samples, the right ones, and two log losses.

        One loss is for the true class, and the other for all of the model's classes alike.
        """
        head, bias, prior = (weights[n].double() for n in ("head.weight", "head.bias", "prior"))
        scales, adaptations = prior.new_tensor(self.scales), prior.new_tensor(self.adaptations)
        offsets = bias + prior_offsets(shares, prior, adaptations[:, None])
        figures = prior.new_zeros(4, len(scales), len(adaptations))
        is_known = prior[labels] > 0
        for rows, true in zip(
            *(t[is_known].split(_CHUNK) for t in (features, labels)), strict=True
        ):
            logits = scales[:, None, None, None] * (rows.double() @ head.T) + offsets[:, None]
            losses = -logits.log_softmax(-1)
            figures[0] += len(true)
            figures[1] += (logits.argmax(-1) == true).sum(-1)
            figures[2] += losses[:, :, torch.arange(len(true)), true].sum(-1)
            figures[3] += losses[..., prior > 0].mean(-1).sum(-1)
        return {"figures": FIGURES.encode(figures)}

    def best(self, total: Weights) -> Calibration:
        """Return the pair with the least loss, adapted and not adapted together.

        Labels are smoothed as by Platt (1999), so that a few easy samples do not give certainty.
        """
        counts, correct, own, every = FIGURES.decode(total["figures"])
        if not (count := float(counts[0, 0])):
            return Calibration(self.given or _UNFITTED_SCALE, 0.0, None)
        losses = own.lerp(every, 2 / (count + 2))
        row, column = divmod(int((losses + losses[:, :1]).argmin()), len(self.adaptations))
        accuracy = float(correct[row, column]) / count
        return Calibration(self.scales[row], self.adaptations[column], accuracy)
