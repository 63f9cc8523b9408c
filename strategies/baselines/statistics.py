"""Asking clients for the mean of a vector over all their samples."""

from collections.abc import Mapping
from typing import Any

import torch
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.engine import UpdateSum
from fu_flower.store.model import Model
from fu_flower.store.records import Client
from fu_flower.strategies.method import Method
from fu_flower.utils.errors import RunFailed


def pooled_mean(
    method: Method,
    grid: Grid,
    handler: str,
    clients: Mapping[str, Client],
    model: Model,
    seed: int,
    length: int | None = None,
    **config: Any,
) -> Tensor:
    """Return the mean of the clients' vectors, weighted by their samples.

    The handler is one that `clients.baselines.statistics.mean_reply` answers for. A vector has the
    model's length, unless `length` gives another.
    """
    config["examples"] = sum(client.examples for client in clients.values())
    outcome = method.query(grid, handler, clients, model, seed, lambda asked: config)
    total = UpdateSum({"mean": torch.zeros(length or method.vectors.length)})
    for asked, reply in outcome.require_all():
        try:
            total.merge(reply.tensors["sum"])
        except (KeyError, ValueError):
            raise RunFailed(f"The reply of {', '.join(asked)} is not for this model.") from None
    return total.apply()["mean"]
