"""Local training, for any loss."""

import math
from collections.abc import Callable

from fu_flower.clients.features import inputs
from fu_flower.clients.node import Node
from fu_flower.clients.score import received, validate
from fu_flower.engine import Batch, LocalTrainer, Loss, Schedule, UpdateSum, Workload
from fu_flower.engine.configuration import schedule_for
from fu_flower.federation.protocol import Train, Update
from fu_flower.models import Vectors, build, cross_entropy
from fu_flower.utils.errors import describe
from fu_flower.utils.hashing import derive_seed


def train(node: Node, instruction: Train) -> Update:
    """Train each client on cross-entropy. With an encoder, that is FedSycle's Eq. 5."""
    return train_locally(node, instruction, cross_entropy)


def train_locally(
    node: Node,
    instruction: Train,
    loss: Loss,
    constants: Batch | None = None,
    *,
    columns: Callable[[str, Batch], Batch] | None = None,
    schedule: Schedule | None = None,
) -> Update:
    """Train the question's clients side by side, and return the weighted sum of their changes.

    Each batch also holds `constants`, and its rows of what `columns` makes of a client's samples.
    Pass an equal `loss` each round, since the node keeps one trainer for it.
    """
    architecture = instruction.architecture
    steps = schedule or schedule_for(instruction.settings, instruction.epochs)
    trainer = node.trainer(
        (architecture, loss, steps),
        lambda: LocalTrainer(build(architecture), loss, steps, node.hardware),
    )

    def task(client: str) -> Workload:
        samples, own = inputs(node, client, "train", architecture), dict(constants or {})
        if columns:
            samples = {**samples, **columns(client, samples)}
        if architecture.conditioned:
            own["shares"] = node.label_shares(client, architecture.classes)
        return Workload(client, samples, derive_seed(instruction.seed, client), own)

    tasks = [task(client) for client in instruction.clients]
    reply, updates = Update(), UpdateSum(instruction.tensors, node.hardware.device)
    for trained in trainer.run(instruction.tensors, tasks, instruction.lr):
        client = trained.workload.name
        if trained.error is not None:
            reply.failures[client] = describe(trained.error)
        elif math.isfinite(trained.loss) and updates.add(
            trained.weights, instruction.shares[client]
        ):
            reply.losses[client] = trained.loss
            if instruction.each:
                vectors = node.keep(("vectors", architecture), lambda: Vectors(architecture))
                reply.extras[f"of {client}"] = vectors.flatten(trained.weights)
        else:
            reply.failures[client] = (
                "its update is not finite or has diverged; try a lower train.lr, or the method's lr"
            )
    network = received(node, instruction)
    for client in reply.losses:
        reply.validation[client] = validate(node, network, client, architecture)
    reply.tensors = {"sum": updates.total}
    return reply
