"""How the learning rate changes from round to round."""

import math
from collections.abc import Callable

from fu_flower.settings.schema import TrainSettings

_SCHEDULES: dict[str, Callable[[float, float], float]] = {
    "constant": lambda done, final: 1.0,
    "cosine": lambda done, final: final + (1 - final) * (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done, final: final + (1 - final) * (1 - done),
    "step": lambda done, final: final ** (((done >= 0.5) + (done >= 0.75)) / 2),
}
"""The factor on the rate, given the share of the schedule that is done and the final factor."""


def rate_factor(train: TrainSettings, server_round: int, length: int) -> float:
    """Return the factor on `train.lr` in a round, under a schedule of `length` rounds.

    The rate rises through the warm-up, falls over the other rounds, and then stays at its end.
    After each of `train.restarts` it falls again until the next (Loshchilov and Hutter, 2017). Its
    first round is then one step down already, so that a short cycle leaves a settled model.
    """
    if begun := [n for n in train.restarts if length <= n < server_round]:
        start, later = max(begun), (n for n in train.restarts if n >= server_round)
        end = min(later, default=max(train.rounds, server_round))
        done = (server_round - start) / (end - start + 1)
        peak = dict(zip(train.restarts, train.restart_rates, strict=False)).get(start, 1.0)
        return peak * _SCHEDULES[train.schedule](done, train.final_lr / peak)
    warmup = min(train.warmup, length - 1)
    if server_round <= warmup:
        return server_round / (warmup + 1)
    done = min(1.0, (server_round - 1 - warmup) / (length - warmup))
    return _SCHEDULES[train.schedule](done, train.final_lr)
