"""The generated samples of the `rehearsal` recipe, which owe nothing to the teacher.

A generator that pleases the teacher learns to draw what a leaver taught it, such as a backdoor's
trigger. These match the retained clients' class moments alone.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower.engine import Hardware, Optimiser, State, repeat
from fu_flower.models.architecture import Architecture
from fu_flower.zerofu.distillation.generator import LABEL_GAIN, NOISE_WIDTH, Generator
from fu_flower.zerofu.moments import FixedFeatures, Moments
from fu_flower.zerofu.options import ZeroFUOptions

_PER_CLASS = 10
"""The images of each class in a batch. So few give noisy moments, which are therefore smoothed."""
_SMOOTHING = 0.8
_LR, _FINAL_LR = 1e-2, 5e-4
_WEIGHTS, _WEIGHTS_WITHOUT_MOMENTS = (1.0, 1.0), (0.4, 0.3)
"""The weights of a class's mean and of its spread."""
_POOLED_SHARE, _MOST_POOLED = 0.3, 600
"""The share of the batches, the last ones, whose images are kept, and their limit."""
_CHANNELS_CORRELATION = 0.8
"""How alike the channels of a photograph vary. The moments do not tell."""


def slots_for(options: ZeroFUOptions) -> int:
    """Return how many samples of each class a generator makes."""
    return min(max(1, round(_POOLED_SHARE * 2 * options.rounds)), _MOST_POOLED) * _PER_CLASS


def gaussian_features(moments: Moments, classes: int, slots: int) -> Tensor:
    """Return features (classes, slots, width) with these moments, each drawn on its own."""
    (mean, spread), _ = _goals(moments, classes)
    return mean[:, None] + spread[:, None] * torch.randn(classes, slots, mean.shape[1])


class MomentGenerator:
    """Generates images (classes, slots, C, H, W) with the class moments, at the features' size."""

    def __init__(
        self, shape: Architecture, moments: Moments, options: ZeroFUOptions, hardware: Hardware
    ) -> None:
        self._hardware, self._steps, device = hardware, 2 * options.rounds, hardware.device
        self.features = hardware.place(FixedFeatures(shape))
        small = shape.model_copy(update={"image_size": self.features.side})
        width = max(2, options.generator_width // 2)
        generator = Generator(small, NOISE_WIDTH + shape.classes, width, "bilinear")
        self._generator = hardware.place(generator)
        self._optimiser = Optimiser(generator.parameters(), "adam", _LR, betas=(0.5, 0.99))

        labels = torch.arange(shape.classes, device=device).repeat_interleave(_PER_CLASS)
        self._codes = LABEL_GAIN * F.one_hot(labels, shape.classes)
        self._wanted, self._weights = (part.to(device) for part in _goals(moments, shape.classes))
        self._seen = torch.stack([self._wanted[0], self._wanted[1].square()])

        image = shape.channels, small.image_size, small.image_size
        self._images = torch.zeros(shape.classes, slots_for(options), *image, device=device)
        self._done = torch.zeros((), dtype=torch.int64, device=device)

    def learnt_images(self, seed: int) -> Tensor:
        """Train the paper's generator toward all the moments, and return its last images."""
        state: list[State] = [self._optimiser, self._generator, self._seen, self._images]
        state, hardware = [*state, self._done], self._hardware
        repeat(
            self._step, self._steps, state=state, hardware=hardware, seed=seed, label="generator"
        )
        return self._images

    def gaussian_images(self) -> Tensor:
        """Return as many images whose cosine transform is Gaussian, with its class's moments.

        They have no shapes, but vary in every way that real ones do.
        """
        classes, slots, channels, side, _ = size = self._images.shape
        spectrum = self._wanted.split(self.features.widths, dim=2)[1]
        mean, spread = spectrum.reshape(2, classes, 1, channels, side, side)
        shared, own = torch.randn(classes, slots, 1, side, side), torch.randn(size)
        noise = _CHANNELS_CORRELATION**0.5 * shared + (1 - _CHANNELS_CORRELATION) ** 0.5 * own
        inverse = self.features.cosines.inverse()
        return (inverse @ (mean + spread * noise.to(mean.device)) @ inverse.T).clamp(-1, 1)

    def _step(self) -> None:
        device = self._images.device
        decay = (2 * (1 - self._done / self._steps)).clamp(0, 1)
        self._optimiser.lr.copy_(_FINAL_LR + (_LR - _FINAL_LR) * decay)
        noise = torch.randn(len(self._codes), NOISE_WIDTH, device=device)
        raw = self._generator(torch.cat([noise, self._codes], dim=1))
        # Scaled beyond its range, tanh can give a background of pure black or white.
        images = raw.tanh().mul(1.05).clamp(-1, 1)
        self._optimiser.step(self._moment_loss(images))

        slots = self._done * _PER_CLASS + torch.arange(_PER_CLASS, device=device)
        by_class = images.detach().unflatten(0, (-1, _PER_CLASS))
        self._images.index_copy_(1, slots % self._images.shape[1], by_class)
        self._done += 1

    def _moment_loss(self, images: Tensor) -> Tensor:
        """Return how far each class's smoothed moments lie from the wanted ones, in spreads."""
        values = torch.cat(self.features(images), dim=1).unflatten(0, (-1, _PER_CLASS))
        mean = values.mean(dim=1)
        variance = (values - mean[:, None]).square().sum(dim=1) / (_PER_CLASS - 1)
        batch = torch.stack([mean, variance])
        self._seen.lerp_(batch.detach(), 1 - _SMOOTHING)
        mean, variance = self._seen + batch - batch.detach()
        errors = torch.stack([mean, (variance + 1e-6).sqrt()]) - self._wanted
        losses, widths = [], self.features.widths
        spreads = self._wanted[1].split(widths, 1)
        for error, spread in zip(errors.split(widths, 2), spreads, strict=True):
            # Features of little spread count for more, or the images would be noisy in them.
            scale = spread.square().mean(dim=0).sqrt() + 0.3 * spread.square().mean().sqrt() + 1e-3
            losses.append((error / scale).norm(dim=2) / (spread / scale).norm(dim=1).clamp(min=1))
        return (torch.stack(losses) * self._weights).sum(dim=1).mean()


def _goals(moments: Moments, classes: int) -> tuple[Tensor, Tensor]:
    """Return the wanted mean and spread (2, classes, features), and the weights (2, classes).

    A class without moments gets the mean of the others'.
    """
    overall = moments.mean.mean(dim=0), moments.spread.mean(dim=0)
    wanted = torch.stack(overall)[:, None].repeat(1, classes, 1)
    wanted[:, moments.classes] = torch.stack([moments.mean, moments.spread])
    weights = torch.tensor(_WEIGHTS_WITHOUT_MOMENTS)[:, None].repeat(1, classes)
    weights[:, moments.classes] = torch.tensor(_WEIGHTS)[:, None]
    return wanted, weights
