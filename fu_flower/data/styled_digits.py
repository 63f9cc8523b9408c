"""scikit-learn's digits in colour: four domains for clients, and other digits for the server.

A domain is only a palette. That is enough to give sites different looks without a download.
"""

import numpy as np
from numpy.typing import NDArray

_PALETTES = {
    "brick": ((175, 65, 45), (245, 220, 110)),
    "chalk": ((35, 80, 55), (230, 235, 230)),
    "paper": ((230, 220, 190), (35, 45, 115)),
    "sky": ((100, 175, 230), (125, 30, 45)),
}
"""Each domain's background and ink."""

_JITTER = 20
_PUBLIC_PER_CLASS = 50
_LEAST_CONTRAST = 130
_SEED = 1797


def styled_digits() -> tuple[NDArray[np.uint8], NDArray[np.int64], list[str]]:
    """Return 1,297 images (N, 16, 16, 3), their labels, and the name of each one's domain."""
    ink, labels, turns = _digits(public=False)
    domains = (turns + labels) % len(_PALETTES)
    jitter = np.random.RandomState(_SEED).uniform(-_JITTER, _JITTER, (len(ink), 2, 3))
    palettes = np.array(list(_PALETTES.values()))[domains] + jitter
    names = list(_PALETTES)
    return _colour(ink, palettes), labels, [names[domain] for domain in domains]


def public_digits() -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return the other 500 digits, each in a random palette, and their labels."""
    ink, labels, _ = _digits(public=True)
    palettes = np.random.RandomState(_SEED + 1).uniform(0, 255, (4 * len(ink), 2, 3))
    legible = np.linalg.norm(palettes[:, 0] - palettes[:, 1], axis=1) >= _LEAST_CONTRAST
    return _colour(ink, palettes[legible][: len(ink)]), labels


def _digits(public: bool) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64]]:
    """Return one side of the split: ink from 0 to 1, labels, and each digit's turn in its class."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    labels = bunch.target.astype(np.int64)
    turns = np.empty_like(labels)
    random = np.random.RandomState(_SEED + 2)  # Unlike Generator's, its stream is frozen for good.
    for label in range(10):
        turns[labels == label] = random.permutation(np.sum(labels == label))
    rows = (turns < _PUBLIC_PER_CLASS) == public
    centres = np.arange(16) / 2 - 0.25
    enlarge = np.stack([np.interp(centres, np.arange(8), unit) for unit in np.eye(8)], axis=1)
    return enlarge @ (bunch.images[rows] / 16) @ enlarge.T, labels[rows], turns[rows]


def _colour(ink: NDArray[np.float64], palettes: NDArray[np.float64]) -> NDArray[np.uint8]:
    background, stroke = palettes[:, None, None, 0], palettes[:, None, None, 1]
    mixed = background + ink[..., None] * (stroke - background)
    return mixed.round().clip(0, 255).astype(np.uint8)
