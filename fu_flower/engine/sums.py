"""Sums over clients, in whole numbers.

Integer addition is associative, so a sum is the same however clients are grouped into nodes, and in
whatever order they reply.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fu_flower.engine.weights import Weights, strip_prefix

_DIGIT = 40
"""The bits of a digit. That leaves an int64 room to add up eight million clients' digits."""
_IN_CACHE = 1 << 15
"""The number of weights whose conversions stay in a core's own cache."""


class Sum:
    """Adds up named int64 tensors: a node its clients', and the server its nodes'.

    Args:
        zeros: The sums over no client, which fix the names and shapes of each client's terms. A
            name that ends in `/` stands for any number that begin so. A term of a sparse vector is
            two rows, of cells and their counts. Without `zeros`, anything may be added.

    Attributes:
        totals: The sums of the names that have been added so far.
    """

    def __init__(self, zeros: Mapping[str, Tensor] | None = None) -> None:
        self._zeros = zeros
        self.totals: Weights = {}

    def __getitem__(self, name: str) -> Tensor:
        return self.totals[name] if name in self.totals else (self._zeros or {})[self._kind(name)]

    def add(self, terms: Mapping[str, Tensor]) -> bool:
        """Add all of `terms` if their names, types and shapes fit, and return whether they do."""
        fitted = {name: self._fitted(name, term) for name, term in terms.items()}
        required = {name for name in self._zeros or () if not name.endswith("/")}
        if any(term is None for term in fitted.values()) or not required <= terms.keys():
            return False
        for name, term in fitted.items():
            assert term is not None
            self.totals[name] = self.totals[name] + term if name in self.totals else term
        return True

    def named(self, family: str) -> Weights:
        """Return the sums whose names begin with `family` and a slash, by the rest of the name."""
        return strip_prefix(self.totals, f"{family}/")

    @staticmethod
    def _kind(name: str) -> str:
        return "".join(name.partition("/")[:2])

    def _fitted(self, name: str, term: Tensor) -> Tensor | None:
        zero = term if self._zeros is None else self._zeros.get(self._kind(name))
        if zero is None or term.dtype != torch.int64:
            return None
        if not zero.is_sparse:
            return term if term.shape == zero.shape else None
        if term.shape[:-1] != (2,) or (term < 0).any() or (term[0] >= len(zero)).any():
            return None
        return torch.sparse_coo_tensor(term[:1], term[1], zero.shape, check_invariants=False)


@dataclass(frozen=True)
class FixedPoint:
    """Writes real numbers as `digits` whole numbers each, half of them after the point.

    Three digits hold multiples of 2⁻⁶⁰ up to 2⁶⁰, and each further one adds 20 to both powers.
    """

    digits: int

    def zeros(self, *shape: int) -> Tensor:
        """Return the encoding of zeros of this shape."""
        return torch.zeros((self.digits, *shape), dtype=torch.int64)

    def holds(self, values: Tensor) -> bool:
        """Return whether all `values` are finite, and small enough."""
        return bool((values.abs() < self._unit(-1)).all())

    def encode(self, values: Tensor | ArrayLike) -> Tensor:
        """Return the digits of `values` along a new first axis, the highest first.

        Raises:
            ValueError: A value is too large, or is not finite.
        """
        rest = torch.as_tensor(values, dtype=torch.float64).cpu()
        if not self.holds(rest):
            raise ValueError("a figure is too large, or is not finite")
        digits = self.zeros(*rest.shape)
        for place in range(self.digits):
            digits[place] = digit = (rest / self._unit(place)).round()
            rest = rest - digit * self._unit(place)
        return digits

    def decode(self, digits: Tensor) -> Tensor:
        """Return the float64 values of a sum of encodings."""
        values, carry = torch.zeros(digits.shape[1:], dtype=torch.float64), torch.tensor(0)
        for place in reversed(range(self.digits)):
            digit = digits[place] + carry  # Carrying first keeps large digits from cancelling.
            carry = (digit + (1 << _DIGIT - 1) >> _DIGIT) * bool(place)
            values += (digit - (carry << _DIGIT)).double() * self._unit(place)
        return values

    def _unit(self, place: int) -> float:
        return 2.0 ** (_DIGIT * (self.digits / 2 - 1 - place))


FIGURES = FixedPoint(5)
"""For losses, scores and their covariances."""
HEADS = FixedPoint(2)
"""For the weights of last layers."""


class UpdateSum:
    """The weighted sum of clients' changes to a model. It has one int64 for each weight.

    Args:
        start: The weights from which the clients trained.
        device: Where the sum is kept.
        frozen: The names of those that do not train, and are left out of the sum.

    Attributes:
        total: The sum so far, as one vector.
    """

    _ONE = 2.0**36
    """The fixed-point unit: steps of 1.5e-11, far below float32's, in sums of up to 1.3e8."""
    _LARGEST_CHANGE = 2.0**26

    def __init__(
        self, start: Weights, device: torch.device | str = "cpu", frozen: Collection[str] = ()
    ) -> None:
        self.start = dict(sorted(start.items()))
        self._names = sorted(start.keys() - frozen)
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
        if not torch.maximum(-least, most) < self._LARGEST_CHANGE:
            return False
        size = _IN_CACHE if change.is_cpu else len(change)
        for total, piece in zip(self.total.split(size), change.split(size), strict=True):
            total += piece.double().mul_(client_weight * self._ONE).round_().long()
        return True

    def apply(self, scale: float = 1.0) -> Weights:
        """Return `start` plus `scale` times the sum, on the CPU. Integer buffers are rounded."""
        # Subtraction keeps every bit of a weight that did not change. Adding 0 would turn -0 to 0.
        flat = (self._origin.double() - self.total.neg().double() * (scale / self._ONE)).cpu()
        weights = {name: value.cpu() for name, value in self.start.items()}
        pieces = flat.split([weights[name].numel() for name in self._names])
        for name, piece in zip(self._names, pieces, strict=True):
            like = weights[name]
            weights[name] = (
                (piece if like.is_floating_point() else piece.round()).to(like).view(like.shape)
            )
        return weights

    def _flatten(self, weights: Weights) -> Tensor:
        return torch.cat([weights[name].reshape(-1).float() for name in self._names])
