"""NegGrad+: the ascent on the data to forget."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower.clients.baselines.statistics import mean_reply
from fu_flower.clients.node import Node
from fu_flower.clients.score import is_correct
from fu_flower.clients.training import train_locally
from fu_flower.engine import Batch
from fu_flower.federation.protocol import Query, QueryReply, Train, Update
from fu_flower.models import Classifier

_BEYOND_CHANCE = 3.0
"""A sample's ascent ends once its loss is this far above that of a guess. −CE has no bound."""


def ascend(node: Node, instruction: Train) -> Update:
    """Ascend the cross-entropy, with the run's optimiser and clipping."""
    return train_locally(node, instruction, _bounded_ascent)


def accuracy(node: Node, instruction: Query) -> QueryReply:
    """Return the accuracy on the data to forget."""

    @torch.no_grad()
    def correct(network: Classifier, batch: Batch) -> Tensor:
        return is_correct(network.logits(batch), batch["label"]).float().mean(0, keepdim=True)

    return mean_reply(node, instruction, correct, instruction.settings.train.batch_size)


def _bounded_ascent(network: Classifier, batch: Batch) -> Tensor:
    logits = network.logits(batch)
    losses = F.cross_entropy(logits, batch["label"], reduction="none")
    return -losses.clamp(max=math.log(logits.shape[1]) + _BEYOND_CHANCE).mean()
