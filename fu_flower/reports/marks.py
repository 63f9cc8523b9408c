"""Gives each model a colour, a shape and dashes, which are the same all through the report."""

import math
from dataclasses import dataclass
from itertools import cycle

INK = "#1c2430"
GREY = "#5b6573"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b5cb8")
"""Okabe and Ito's palette for colour-blind readers, with a violet for its faint yellow."""

Outline = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Mark:
    """The style of a model in a plot. `dashes` are lengths on and off; none is a solid line."""

    colour: str
    outline: Outline
    dashes: tuple[float, ...] = ()
    hollow: bool = False

    @property
    def fill(self) -> str:
        """The colour inside the outline."""
        return "#ffffff" if self.hollow else self.colour


def _polygon(corners: int, turn: float = 0.0, dent: float = 1.0) -> Outline:
    """Return a regular polygon, or a star if every second corner is drawn in to `dent`."""
    angles = (2 * math.pi * (corner / corners + turn) for corner in range(corners))
    return tuple(
        (round(radius * math.sin(angle), 3), round(radius * math.cos(angle), 3))
        for angle, radius in zip(angles, cycle((1.0, dent)))
    )


ORIGINAL_MARK = Mark(INK, _polygon(20), (1, 1.6), hollow=True)
_OUTLINES = (
    _polygon(4),
    _polygon(3),
    _polygon(4, 1 / 8),
    _polygon(3, 1 / 2),
    _polygon(10, dent=0.5),
    _polygon(3, 1 / 4),
    _polygon(8, 1 / 8, dent=0.45),
    _polygon(3, 3 / 4),
)
_DASHES = ((), (4, 1.5), (5, 1.5, 1, 1.5))
FAMILY_MARKS = (
    Mark("#8d98a7", ((-0.2, -1), (0.2, -1), (0.2, 1), (-0.2, 1))),
    Mark("#b79f6b", ((-0.55, -1), (-0.15, -1), (0.55, 1), (0.15, 1)), (3, 1.5)),
)
REFERENCE_MARK = FAMILY_MARKS[0]
"""It also marks a baseline that needs no model, such as the majority rate."""


def nth_mark(index: int) -> Mark:
    """Return one of 56 marks. Neighbours differ in colour and in shape."""
    return Mark(
        COLOURS[index % len(COLOURS)],
        _OUTLINES[index % len(_OUTLINES)],
        _DASHES[index % len(_DASHES)],
    )
