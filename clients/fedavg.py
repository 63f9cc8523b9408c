"""Local training, for any loss."""

import math
from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from fu_flower.clients.node import Node
from fu_flower.clients.score import received, tally
from fu_flower.engine import Batch, Loss, Schedule, Task, Trainer, UpdateSum
from fu_flower.errors import describe
from fu_flower.hashing import derive_seed
from fu_flower.models import Classifier, build
from fu_flower.protocol import Train, Update


def cross_entropy(network: Classifier, batch: Batch) -> Tensor:
    """The loss of plain federated averaging."""
    return F.cross_entropy(network.logits(batch), batch["label"])


def train(node: Node, question: Train) -> Update:
    """Train each client on cross-entropy."""
    return train_locally(node, question, cross_entropy)


def train_locally(
    node: Node, question: Train, loss: Loss, constants: Callable[[str], Batch] = lambda client: {}
) -> Update:
    """Train the question's clients side by side, and return the weighted sum of their changes.

    Pass an equal `loss` each round, since the node keeps one trainer for it.
    """
    settings, architecture = question.settings.train, question.architecture
    schedule = Schedule(question.epochs, settings.batch_size, momentum=settings.momentum)
    trainer = node.keep(
        ("trainer", architecture, loss, schedule),
        lambda: Trainer(build(architecture), loss, schedule, node.hardware),
    )
    tasks = [
        Task(c, node.samples(c, "train"), derive_seed(question.seed, c), constants(c))
        for c in question.clients
    ]
    answer, updates = Update(), UpdateSum(question.tensors, node.hardware.device)
    network = received(node, question)
    for trained in trainer.run(question.tensors, tasks, question.lr):
        client = trained.task.name
        if trained.error is not None:
            answer.failures[client] = describe(trained.error)
        elif not (
            math.isfinite(trained.loss) and updates.add(trained.weights, question.shares[client])
        ):
            answer.failures[client] = (
                "its update is not finite or has diverged; try a lower train.lr"
            )
        else:
            answer.losses[client] = trained.loss
    for client in answer.losses:
        answer.validation[client] = tally(node, network, client, node.samples(client, "validation"))
    answer.tensors = {"sum": updates.total}
    return answer
