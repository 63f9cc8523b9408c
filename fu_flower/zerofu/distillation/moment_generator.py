"""The generator of the `rehearsal` recipe, and the choice of each stand-in's images from its pool.

The generator learns to match the retained class moments. A few images drawn at random miss a
client's mean by far, which costs the rehearsal accuracy, so they are chosen by herding
(Welling, 2009).
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower.engine import Optimiser, State, repeat
from fu_flower.engine.resampling import resize
from fu_flower.zerofu.distillation.generator import LABEL_GAIN, NOISE_WIDTH, Generator, jitter
from fu_flower.zerofu.distillation.teacher_student import TeacherStudent
from fu_flower.zerofu.moments import FixedFeatures, Moments
from fu_flower.zerofu.options import ZeroFUOptions

_PER_CLASS = 10
"""The images of each class in a batch. So few give noisy moments, which are therefore smoothed."""
_SMOOTHING = 0.8
_LR, _FINAL_LR = 1e-2, 5e-4
_WEIGHTS, _WEIGHTS_WITHOUT_MOMENTS = (1.0, 1.0, 0.05), (0.4, 0.3, 0.2)
"""The weights of a class's mean, its spread, and the teacher's cross-entropy on it."""
_JITTER = 0.05
_POOLED_SHARE, _MOST_POOLED = 0.3, 600
"""The share of the batches of `fit`, the last ones, that the pool holds, and their limit."""
_SWEEPS = 2
_MOST_OF_POOL = 1 / 3
"""A stand-in that needs more of a class's pool than this gets a random draw."""


class MomentGenerator:
    """Generates images of every class, and keeps the latest in a pool."""

    def __init__(self, models: TeacherStudent, moments: Moments, options: ZeroFUOptions) -> None:
        self._models, self._steps = models, 2 * options.rounds
        shape, device, place = models.architecture, models.hardware.device, models.hardware.place
        self._features = place(FixedFeatures(shape))
        small = shape.model_copy(update={"image_size": self._features.side})
        width = max(2, options.generator_width // 2)
        self._generator = place(Generator(small, NOISE_WIDTH + shape.classes, width, "bilinear"))
        self._optimiser = Optimiser(self._generator.parameters(), "adam", _LR, betas=(0.5, 0.99))

        self._labels = torch.arange(shape.classes, device=device).repeat_interleave(_PER_CLASS)
        self._codes = LABEL_GAIN * F.one_hot(self._labels, shape.classes)
        self._wanted, self._weights = (part.to(device) for part in _goals(moments, shape.classes))
        self._seen = torch.stack([self._wanted[0], self._wanted[1].square()])

        slots = min(max(1, round(_POOLED_SHARE * self._steps)), _MOST_POOLED) * _PER_CLASS
        image = shape.channels, small.image_size, small.image_size
        self._pool = torch.zeros(shape.classes, slots, *image, device=device)
        self._done = torch.zeros((), dtype=torch.int64, device=device)
        self.state: list[State] = [self._optimiser, self._generator]
        self.state += [self._seen, self._pool, self._done]

    @property
    def slots(self) -> int:
        """The number of images of each class in the pool."""
        return self._pool.shape[1]

    def images(self, labels: Tensor, slots: Tensor) -> Tensor:
        """Return the pool's images of these classes and slots, at the model's size."""
        return resize(self._pool[labels, slots], self._models.architecture.image_size)

    def features(self, label: int) -> list[Tensor]:
        """Return each group of the fixed features of the pool's images of a class, on the CPU."""
        return [group.cpu() for group in self._features(self._pool[label])]

    def fit(self, seed: int) -> None:
        """Train the generator before there is a student, which fills the pool."""
        state, hardware = self.state, self._models.hardware
        repeat(self.step, self._steps, state=state, hardware=hardware, seed=seed, label="generator")

    def step(self, gain: Callable[[Tensor], Tensor] | None = None) -> None:
        """Take one step toward the moments and up the `gain` of the images, and pool those."""
        models, device = self._models, self._pool.device
        decay = (2 * (1 - self._done / self._steps)).clamp(0, 1)
        self._optimiser.lr.copy_(_FINAL_LR + (_LR - _FINAL_LR) * decay)
        noise = torch.randn(len(self._labels), NOISE_WIDTH, device=device)
        raw = self._generator(torch.cat([noise, self._codes], dim=1))
        # Scaled beyond its range, tanh can give a background of pure black or white.
        small = raw.tanh().mul(1.05).clamp(-1, 1)
        loss, images = self._moment_loss(small), resize(small, models.architecture.image_size)
        logits = models.run_backbone(models.teacher, jitter(images, _JITTER)).logits(models.general)
        misses = F.cross_entropy(logits, self._labels, reduction="none")
        loss = loss + (self._weights[2, self._labels] * misses).mean()
        self._optimiser.step(loss - gain(images) if gain else loss)

        slots = (self._done * _PER_CLASS + torch.arange(_PER_CLASS, device=device)) % self.slots
        self._pool.index_copy_(1, slots, small.detach().unflatten(0, (-1, _PER_CLASS)))
        self._done += 1

    def _moment_loss(self, images: Tensor) -> Tensor:
        """Return how far each class's smoothed moments lie from the wanted ones, in spreads."""
        values = torch.cat(self._features(images), dim=1).unflatten(0, (-1, _PER_CLASS))
        mean = values.mean(dim=1)
        variance = (values - mean[:, None]).square().sum(dim=1) / (_PER_CLASS - 1)
        batch = torch.stack([mean, variance])
        self._seen.lerp_(batch.detach(), 1 - _SMOOTHING)
        mean, variance = self._seen + batch - batch.detach()
        errors = torch.stack([mean, (variance + 1e-6).sqrt()]) - self._wanted
        losses, widths = [], self._features.widths
        spreads = self._wanted[1].split(widths, 1)
        for error, spread in zip(errors.split(widths, 2), spreads, strict=True):
            # Features of little spread count for more, or the images would be noisy in them.
            scale = spread.square().mean(dim=0).sqrt() + 0.3 * spread.square().mean().sqrt() + 1e-3
            losses.append((error / scale).norm(dim=2) / (spread / scale).norm(dim=1).clamp(min=1))
        return (torch.stack(losses) * self._weights[:2]).sum(dim=1).mean()


def _goals(moments: Moments, classes: int) -> tuple[Tensor, Tensor]:
    """Return the wanted mean and spread (2, classes, features), and the weights (3, classes).

    A class without moments gets the mean of the others'.
    """
    overall = moments.mean.mean(dim=0), moments.spread.mean(dim=0)
    wanted = torch.stack(overall)[:, None].repeat(1, classes, 1)
    wanted[:, moments.classes] = torch.stack([moments.mean, moments.spread])
    weights = torch.tensor(_WEIGHTS_WITHOUT_MOMENTS)[:, None].repeat(1, classes)
    weights[:, moments.classes] = torch.tensor(_WEIGHTS)[:, None]
    return wanted, weights


def choose_slots(
    generator: MomentGenerator, counts: Tensor, moments: Sequence[Moments | None]
) -> list[Tensor]:
    """Return the pool's slots for each client's samples, in the order of their classes.

    `counts` and `moments` have a row for each client. A client without moments of a class gets the
    pool's own mean.
    """
    chosen: list[list[Tensor]] = [[] for _ in moments]
    for label, column in enumerate(counts.long().T.tolist()):
        groups = generator.features(label)
        scale = torch.cat([g.var(dim=0).sum().sqrt().expand(g.shape[1]) for g in groups]) + 1e-6
        centre = (features := torch.cat(groups, dim=1)).mean(dim=0)
        points = (features - centre) / scale
        products = points @ points.T
        for slots, count, client in zip(chosen, column, moments, strict=True):
            if not 0 < count <= _MOST_OF_POOL * len(points):
                slots.append(torch.randint(len(points), (count,)))
                continue
            means = [*client.mean[client.classes == label]] if client else []
            wanted = (means[0] - centre) / scale if means else torch.zeros_like(centre)
            along = points @ wanted
            slots.append(herd(products - along - along[:, None] + wanted @ wanted, count))
    return [torch.cat(slots) for slots in chosen]


def herd(products: Tensor, count: int) -> Tensor:
    """Return `count` distinct points whose sum is near zero, given the products of all pairs.

    It exchanges one point at a time. Points of the usual length are preferred, since the shortest
    would vary too little.
    """
    chosen, lengths = torch.randperm(len(products))[:count], products.diag()
    unusual, along_sum = (lengths - lengths.mean()).abs() / 4, products[chosen].sum(dim=0)
    for position in [*range(count)] * _SWEEPS:
        along_sum -= products[chosen[position]]
        others = torch.cat([chosen[:position], chosen[position + 1 :]])
        chosen[position] = (along_sum + unusual).index_fill(0, others, torch.inf).argmin()
        along_sum += products[chosen[position]]
    return chosen
