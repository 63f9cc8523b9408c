"""ZeroFU: a client's side of Algorithm 1, and the student that the paper distils on each client."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from fu_flower.clients.node import Node
from fu_flower.clients.training import train_locally
from fu_flower.engine import Batch
from fu_flower.engine.weights import group
from fu_flower.federation.protocol import Distil, Reply, Train, Update
from fu_flower.tasks.pixels import to_input
from fu_flower.utils.hashing import derive_seed
from fu_flower.zerofu.distillation import distil
from fu_flower.zerofu.network import Conditioned


@dataclass(frozen=True)
class PersonalisedLoss:
    """Eq. 14: cross-entropy, the class-embedding loss, and an L2 term with one λ for both parts."""

    embedding_loss: bool
    l2: float

    def __call__(self, network: Conditioned, batch: Batch) -> Tensor:
        features = network.features(to_input(batch["image"]), batch["shares"])
        loss = F.cross_entropy(network.classify(features), batch["label"])
        if self.embedding_loss:
            cosines = F.normalize(features.general) @ F.normalize(network.embeddings).T
            loss = loss + F.cross_entropy(cosines, batch["label"])
        if self.l2:
            penalised = (network.embeddings, *network.condition.parameters())
            loss = loss + self.l2 * sum(weight.square().sum() for weight in penalised)
        return loss


def train(node: Node, instruction: Train) -> Update:
    """Train each client under its own label distribution."""
    settings = instruction.settings.zerofu
    return train_locally(node, instruction, PersonalisedLoss(settings.embedding_loss, settings.l2))


def own_student(node: Node, instruction: Distil) -> Reply:
    """Run Algorithm 2 for each client alone. No data is opened."""
    students = [
        distil(
            instruction.architecture,
            instruction.tensors,
            torch.tensor([instruction.labels[client]]),
            torch.tensor(instruction.leaver_labels),
            instruction.settings.zerofu,
            node.hardware,
            derive_seed(instruction.seed, client),
        )
        for client in instruction.clients
    ]
    return Reply(tensors=group(students))
