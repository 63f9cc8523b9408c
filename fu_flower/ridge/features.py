"""Fixed random features, from -1 to 1, for images and for rows. They owe nothing to any data."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fu_flower.models.scaling import MOST_DEVIATIONS

_PATCH = 4
_LARGEST_IMAGE = 48
_GRIDS = {1: 6, 3: 4}
"""The cells a side over which responses are pooled, by channels. Colour needs more filters."""
_CELL_SPREAD = 0.4
_THRESHOLD = 0.7
_FLAT = 0.02
"""The variance below which a patch's contrast is no longer raised."""
_OPPONENT_COLOURS = ((1.0, 1, 1), (1, 0, -1), (1, -2, 1))

_BANDWIDTHS = (0.5, 1.0, 2.0)
_SLOPES = (2.0, 4.0)
_STEP_SPREAD = 0.4
_WAVE_HEIGHT = 0.5


def _random() -> np.random.RandomState:
    """Return the generator of the features. NumPy keeps its numbers the same in every release."""
    return np.random.RandomState(0)


class PatchFeatures(nn.Module):
    """Gives an image's responses to random filters, as Coates et al. (2011) do with learnt ones.

    Each patch is normalised in contrast. Responses are rectified in both signs, pooled on a grid,
    and square-rooted.
    """

    filters: Tensor
    pooling: Tensor

    def __init__(self, channels: int, size: int, width: int) -> None:
        super().__init__()
        self.size, self.width, grid = min(size, _LARGEST_IMAGE), width, _GRIDS[channels]
        filters = _filters(math.ceil(width / (2 * grid**2)), channels)
        self.register_buffer("filters", filters.view(-1, channels, _PATCH, _PATCH))
        places = (torch.arange(self.size + 1) + 0.5) * grid / (self.size + 1)
        windows = torch.exp(
            -(((places - torch.arange(grid)[:, None] - 0.5) / _CELL_SPREAD) ** 2) / 2
        )
        self.register_buffer("pooling", windows / windows.sum(1, keepdim=True))

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-1] != self.size:
            images = F.adaptive_avg_pool2d(images, self.size)
        padded = F.pad(images, [_PATCH // 2] * 4, mode="replicate")
        means, squares = (_patch_means(values.mean(1)) for values in (padded, padded.square()))
        gains = (squares - means.square() + _FLAT).rsqrt()
        filters = self.filters.to(memory_format=torch.channels_last)
        responses = F.conv2d(padded, filters).permute(0, 2, 3, 1).mul_(gains[..., None])
        below = self._pooled((-_THRESHOLD - responses).relu_())
        above = self._pooled(responses.sub_(_THRESHOLD).relu_())
        return torch.cat([above, below], dim=2).flatten(1)[:, : self.width].sqrt() - 1

    def _pooled(self, maps: Tensor) -> Tensor:
        """Return (N, filters, cells) for maps (N, H, W, filters)."""
        bands = (self.pooling @ maps.flatten(2)).unflatten(2, (self.size + 1, -1))
        return (self.pooling @ bands).flatten(1, 2).mT


def _patch_means(maps: Tensor) -> Tensor:
    """Return the mean of each patch of maps (N, H, W)."""
    return maps.unfold(1, _PATCH, 1).mean(3).unfold(2, _PATCH, 1).mean(3)


def _filters(count: int, channels: int) -> Tensor:
    """Return random filters of unit length, with the spectrum that whitens natural images."""
    steps = torch.arange(_PATCH, dtype=torch.float64)
    cosines = F.normalize(torch.cos(math.pi * (steps + 0.5) * steps[:, None] / _PATCH))
    frequency = steps[:, None].hypot(steps)
    gain = frequency.clamp(min=0.3) * torch.exp(-((frequency / _PATCH) ** 2))
    spectra = gain * torch.from_numpy(_random().randn(count, channels, _PATCH, _PATCH))
    if channels == 3:  # Colour varies less than brightness, and more slowly.
        spectra[:, 0, 0, 0] = 0
        spectra[:, 1:] *= 3 * torch.exp(-((frequency / 2) ** 2))
        colours = F.normalize(spectra.new_tensor(_OPPONENT_COLOURS))
        spectra = torch.einsum("nchw,cd->ndhw", spectra, colours)
    return F.normalize((cosines.T @ spectra @ cosines).flatten(1)).float()


class FourierFeatures(nn.Module):
    """Gives a row's `inputs` values, and `width` more: random Fourier features, and ones of pairs.

    The Fourier features (Rahimi and Recht, 2007) have several bandwidths. One of a pair is the
    product of two soft steps, each in one of the first `numbers` values, which are standardised.
    """

    frequencies: Tensor
    pairs: Tensor
    steps: Tensor
    slopes: Tensor

    def __init__(self, inputs: int, numbers: int, width: int) -> None:
        super().__init__()
        random, self.numbers = _random(), numbers
        waves = width // 6
        count = width - 2 * waves
        frequencies = random.randn(inputs, waves) * np.resize(_BANDWIDTHS, waves) / numbers**0.5
        every_pair = np.column_stack(np.triu_indices(numbers, min(1, numbers - 1)))
        buffers = {
            "frequencies": torch.tensor(frequencies).float(),
            "pairs": torch.tensor(np.resize(random.permutation(every_pair), (count, 2))),
            "steps": torch.tensor(_STEP_SPREAD * random.randn(count, 2)).float(),
            "slopes": torch.tensor(random.choice(_SLOPES, (count, 2))).float(),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, rows: Tensor) -> Tensor:
        numbers, others = rows.tensor_split([self.numbers], dim=1)
        phases = rows @ self.frequencies
        waves = _WAVE_HEIGHT * torch.cat([phases.cos(), phases.sin()], dim=1)
        steps = ((numbers[:, self.pairs] - self.steps) * self.slopes).tanh()
        return torch.cat([numbers / MOST_DEVIATIONS, others, waves, steps.prod(2)], dim=1)


class Columns(nn.Module):
    """Gives the first `width` of a row's scaled values themselves."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, rows: Tensor) -> Tensor:
        return rows[:, : self.width] / MOST_DEVIATIONS
