"""Asking clients for the mean of a vector over all their samples."""

from collections.abc import Mapping
from typing import Any

import torch
from flwr.serverapp import Grid
from torch import Tensor

from fu_flower.engine import UpdateSum
from fu_flower.store.model import Model
from fu_flower.store.records import Participant
from fu_flower.strategies.context import Handler
from fu_flower.strategies.method import Method


def pooled_mean(
    method: Method,
    grid: Grid,
    handler: Handler,
    clients: Mapping[str, Participant],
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
    mean = UpdateSum({"mean": torch.zeros(length or method.vectors.length)})
    outcome = method.query(
        grid, handler, clients, model, seed, lambda _: config, {"mean": mean.total}
    )
    outcome.require_all()
    mean.total = outcome.total["mean"]
    return mean.apply()["mean"]
