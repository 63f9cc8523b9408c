"""The student that the ZeroFU paper distils on each client."""

import torch

from fu_flower.clients.node import Node
from fu_flower.engine.weights import group
from fu_flower.federation.protocol import Distil, Reply
from fu_flower.utils.hashing import derive_seed
from fu_flower.zerofu.distillation import distil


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
