"""Scaling pixels of other than 8 bits, by a range that comes from their format or a setting."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Range = tuple[float, float]

MOST_PIXELS = 100_000_000
HOUNSFIELD = (-1024, 3071)
_DEEP: list[Range] = [(0, 4095), (0, 65535), HOUNSFIELD, (-32768, 32767)]
_SHALLOW: list[Range] = [(0, 1), (-1, 1), (0, 255)]


def check_pixels(count: int) -> None:
    """Raise ValueError if an image has too many pixels to be decoded."""
    if count > MOST_PIXELS:
        raise ValueError(f"its size of {count:,} pixels exceeds limit of {MOST_PIXELS:,}")


def to_8_bits(values: NDArray[Any], ends: Range) -> NDArray[np.uint8]:
    """Return `values` from black at `ends[0]` to white at `ends[1]`."""
    scaled = (values.astype(np.float32) - ends[0]) * (255 / (ends[1] - ends[0]))
    return scaled.round().clip(0, 255).astype(np.uint8)


def range_of_type(dtype: np.dtype[Any]) -> Range:
    """Return black and white in a type: all that 16 bits hold, 0 to 255 in more, or else 0 to 1."""
    if dtype.kind not in "ui":
        return 0, 1
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize <= 2 else (0, 255)


@dataclass
class Depth:
    """Converts values to 8 bits, and notes what a reader may have to ask about.

    Attributes:
        given: The value of `data.pixel-range`, if it is set.
        deep: That of `data.deep-range`.
        met: The least and the largest value that was met under each range.
        has_guessed: Whether some values fitted neither a setting nor their format.
        stacks: The number of files of which only the first page was taken.
    """

    given: tuple[float, ...] = ()
    deep: tuple[float, ...] = ()
    met: dict[Range, Range] = field(default_factory=dict)
    has_guessed: bool = False
    stacks: int = 0

    def range_of(self, least: float, most: float, is_deep: bool = False) -> Range:
        """Return the given range, or else the first usual one that holds the values.

        Raises:
            ValueError: None does.
        """
        if self.given:
            return self.given[0], self.given[1]
        deep = list(zip(self.deep[::2], self.deep[1::2], strict=True)) or _DEEP
        for low, high in deep if is_deep else _SHALLOW + deep:
            # Small negative floats are normalised values, and no range of whole numbers suits them.
            if low <= least and most <= high and (is_deep or low >= -1 or most - least > 255):
                return low, high
        raise ValueError(
            f"its values run from {least:.4g} to {most:.4g}, so give those of black and white in "
            "data.pixel-range"
        )

    def scaled(self, values: NDArray[Any], ends: Range) -> NDArray[np.uint8]:
        """Return `to_8_bits` of `values`, and note them."""
        least, most = self.met.get(ends, (np.inf, -np.inf))
        self.met[ends] = min(least, float(values.min())), max(most, float(values.max()))
        return to_8_bits(values, ends)

    def of_array(self, values: NDArray[Any], ends: Range) -> NDArray[np.uint8]:
        """Return `values` scaled by `ends`, which is a guess unless it is given or their type's."""
        self.has_guessed |= not self.given and ends != range_of_type(values.dtype)
        return self.scaled(values, ends)

    def of_file(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        """Return the 8-bit form of one file's grey values."""
        is_whole = values.dtype.kind != "f"
        if is_whole and values.itemsize <= 2 and not (self.given or self.deep):
            return self.scaled(values, range_of_type(values.dtype))
        ends = self.range_of(float(values.min()), float(values.max()), is_whole)
        return self.scaled(values, ends) if is_whole and self.deep else self.of_array(values, ends)

    def of_colour(self, values: NDArray[Any], bits: int) -> NDArray[np.uint8]:
        """Return the 8-bit form of one file's colours, which have so many `bits`."""
        pixels = self.scaled(values, self.range_of(0, 0) if self.given else (0, 2**bits - 1))
        return pixels if self.given else (values >> (bits - 8)).astype(np.uint8)  # As Pillow does.
