"""The pool of generated samples on which the `rehearsal` recipe trains, and each stand-in's share.

A few samples drawn at random miss a client's mean by far, which costs the rehearsal accuracy, so
they are chosen by herding (Welling, 2009).
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from fu_flower.engine import Batch
from fu_flower.zerofu.moments import Moments

_MOST_CACHED = 2**27
"""The most numbers that a pool keeps of the kept layers' output."""
_CHUNK = 128
_SWEEPS = 2
_MOST_OF_POOL = 1 / 3
"""A stand-in that needs more of a class's pool than this gets a random draw."""


class Pool:
    """Holds samples of each class, and gives them as the layers that train take them.

    Args:
        samples: The samples, by class and slot.
        stem: The frozen layers before those. If its output fits in memory, it runs only once.
    """

    @torch.no_grad()
    def __init__(self, samples: Tensor, stem: Callable[[Tensor], Tensor]) -> None:
        self.slots = samples.shape[1]
        self._rows, self._stem = samples.flatten(0, 1), stem
        if stem(self._rows[:1]).numel() * len(self._rows) <= _MOST_CACHED:
            self._rows = torch.cat([stem(chunk) for chunk in self._rows.split(_CHUNK)])
            self._stem = torch.nn.Identity()

    @torch.no_grad()
    def __call__(self, batch: Batch) -> Tensor:
        """Return the samples at `label` and `slot`, each mixed with another by its `mixing`."""
        own = self._rows[batch["label"] * self.slots + batch["slot"]]
        other = self._rows[batch["other_label"] * self.slots + batch["other_slot"]]
        return self._stem(own.lerp(other, batch["mixing"].view(-1, *[1] * (own.ndim - 1))))


def choose_slots(
    features_of: Callable[[int], list[Tensor]], counts: Tensor, moments: Sequence[Moments | None]
) -> list[Tensor]:
    """Return the pool's slots for each client's samples, in the order of their classes.

    `features_of` returns each group of the fixed features of a class's samples. `counts` and
    `moments` have a row for each client. One without moments of a class gets the pool's own mean.
    """
    chosen: list[list[Tensor]] = [[] for _ in moments]
    for label, column in enumerate(counts.long().T.tolist()):
        groups = [group.cpu() for group in features_of(label)]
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
