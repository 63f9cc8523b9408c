"""Chooses each stand-in's images from the generator's pool, so that they have its client's mean.

A few images drawn at random miss that mean by far, which costs the rehearsal accuracy.
This is herding (Welling, 2009), by exchanging one image at a time.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fu_flower.zerofu.distillation.moment_generator import MomentGenerator
from fu_flower.zerofu.moments import Moments

_SWEEPS = 2
_MOST_OF_POOL = 1 / 3
"""A stand-in that needs more of a class's pool than this gets a random draw."""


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
        for slots, count, own in zip(chosen, column, moments, strict=True):
            if not 0 < count <= _MOST_OF_POOL * len(points):
                slots.append(torch.randint(len(points), (count,)))
                continue
            means = [*own.mean[own.classes == label]] if own else []
            wanted = (means[0] - centre) / scale if means else torch.zeros_like(centre)
            along = points @ wanted
            slots.append(herd(products - along - along[:, None] + wanted @ wanted, count))
    return [torch.cat(slots) for slots in chosen]


def herd(products: Tensor, count: int) -> Tensor:
    """Return `count` distinct points whose sum is near zero, given the products of all pairs.

    Points of the usual length are preferred, since the shortest would vary too little.
    """
    chosen, lengths = torch.randperm(len(products))[:count], products.diag()
    unusual, along_sum = (lengths - lengths.mean()).abs() / 4, products[chosen].sum(dim=0)
    for position in [*range(count)] * _SWEEPS:
        along_sum -= products[chosen[position]]
        others = torch.cat([chosen[:position], chosen[position + 1 :]])
        chosen[position] = (along_sum + unusual).index_fill(0, others, torch.inf).argmin()
        along_sum += products[chosen[position]]
    return chosen
