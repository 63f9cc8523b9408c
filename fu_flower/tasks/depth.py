"""Scaling images of more than 8 bits by a fixed range, which owes nothing to any other sample."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Range = tuple[float, float]

_DEEP: list[Range] = [(0, 4095), (0, 65535), (-1024, 3071), (-32768, 32767)]
"""12 bits, 16 bits, Hounsfield units, and signed 16 bits."""
_SHALLOW: list[Range] = [(0, 1), (-1, 1), (0, 255)]


@dataclass(frozen=True)
class Depth:
    """Converts values to 8 bits, and notes the ranges that it has used.

    Attributes:
        given: The value of `data.pixel-range`, if it is set.
        peaks: The largest value that was met under each range.
    """

    given: tuple[float, ...] = ()
    peaks: dict[Range, float] = field(default_factory=dict)

    def range_of(self, least: float, most: float, is_deep: bool = False) -> Range:
        """Return the given range, or else the first usual one that holds the values.

        Raises:
            ValueError: None does.
        """
        if self.given:
            return self.given[0], self.given[1]
        for low, high in _DEEP if is_deep else _SHALLOW + _DEEP:
            # Small negative floats are normalised values, and no range of whole numbers suits them.
            if low <= least and most <= high and (is_deep or low >= -1 or most - least > 255):
                return low, high
        raise ValueError(
            f"its values run from {least:.4g} to {most:.4g}, so give those of black and white in "
            "data.pixel-range"
        )

    def to_8_bits(self, values: NDArray[Any], ends: Range) -> NDArray[np.uint8]:
        """Return `values` from black at `ends[0]` to white at `ends[1]`."""
        self.peaks[ends] = max(float(values.max()), self.peaks.get(ends, ends[0]))
        scaled = (values.astype(np.float32) - ends[0]) * (255 / (ends[1] - ends[0]))
        return scaled.round().clip(0, 255).astype(np.uint8)

    def of_file(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        """Return the 8-bit form of one file's values."""
        least, most, is_deep = float(values.min()), float(values.max()), values.dtype.kind != "f"
        return self.to_8_bits(values, self.range_of(least, most, is_deep))
