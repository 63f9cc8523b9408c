"""FedOSD: the leaver's local training."""

import torch
from torch import Tensor

from fu_flower.clients.node import Node
from fu_flower.clients.training import train_locally
from fu_flower.engine import Batch
from fu_flower.federation.protocol import Train, Update
from fu_flower.models import Classifier


def unlearning_cross_entropy(network: Classifier, batch: Batch) -> Tensor:
    """Return −log(1 − p/2) for the true class's p. Unlike −CE it is bounded, so cannot explode."""
    true = network.logits(batch).softmax(dim=1).gather(1, batch["label"][:, None])
    return -torch.log1p(-true / 2).mean()


def train(node: Node, instruction: Train) -> Update:
    """Descend the bounded loss."""
    return train_locally(node, instruction, unlearning_cross_entropy)
