"""Local training, for any loss."""

import math
from collections.abc import Callable

from fu_flower.clients.features import inputs
from fu_flower.clients.node import Node
from fu_flower.clients.score import received, validate
from fu_flower.engine import Batch, Loss, Schedule, Task, Trainer, UpdateSum
from fu_flower.errors import describe
from fu_flower.hashing import derive_seed
from fu_flower.models import build, cross_entropy
from fu_flower.protocol import Train, Update


def train(node: Node, question: Train) -> Update:
    """Train each client on cross-entropy. With an encoder, that is FedSycle's Eq. 5."""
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
        Task(c, inputs(node, c, "train", architecture), derive_seed(question.seed, c), constants(c))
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
        answer.validation[client] = validate(node, network, client, architecture)
    answer.tensors = {"sum": updates.total}
    return answer
